"""Which features a model derives, and under which names. Tables and bundles both hold it."""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from fraud_models.data.derived.tallies import Tallying
from fraud_models.data.derived.times import CALENDAR, calendar, distance_name
from fraud_models.data.derived.usual import steps_of
from fraud_models.data.features.clock import DAY, read_times
from fraud_models.data.features.hashing import Hasher
from fraud_models.data.features.parsing import Notation, is_text
from fraud_models.data.history.measures import COUNT, STEADY
from fraud_models.data.history.settings import History, Lookup
from fraud_models.data.history.span import Span

DERIVED_FILE, TALLIES_FILE = "derived.json", "tallies.npy"


@dataclass(frozen=True)
class Derivation:
    history: History | None = None
    span: Span | None = None
    # Columns whose distance to the payment's time is a feature.
    times: list[str] = field(default_factory=list)
    tallying: Tallying | None = None
    declined: list[str] = field(default_factory=list)  # the features that validation left out, plain ones too
    declined_groups: list[str] = field(default_factory=list)

    @staticmethod
    def from_json(saved: dict[str, Any] | None) -> "Derivation":
        if not saved:
            return Derivation()
        return Derivation(
            saved["history"] and History.from_json(saved["history"]),
            saved["span"] and Span(**saved["span"]),
            saved["times"],
            saved["tallying"] and Tallying.from_json(saved["tallying"]),
            saved["declined"],
            saved["declined_groups"],
        )

    def to_json(self) -> dict[str, Any] | None:
        return asdict(self) if self != Derivation() else None

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        """The derived features, in the groups that validation keeps or leaves out whole."""
        groups: dict[str, list[str]] = {}
        if history := self.history:
            groups |= {
                f"the past of {history.described(each)}": [*history.names(each)] for each in history.lookups
            }
            groups["the hour and the weekday"] = list(CALENDAR)
        groups |= {distance_name(column): [distance_name(column)] for column in self.times}
        return groups | (self.tallying.titled if self.tallying else {})

    @cached_property
    def names(self) -> set[str]:
        return {name for names in self.groups.values() for name in names}

    @property
    def unsteady(self) -> dict[str, tuple[str, ...]]:
        """The features that change even if traffic does not, each with what a check for drift may still compare."""
        found: dict[str, tuple[str, ...]] = dict.fromkeys(self.names - {*map(distance_name, self.times)}, ())
        # A wide column's vocabulary fits the rows that it was taken from better than any others.
        found |= {group[0]: ("missing",) for group in (self.tallying.groups if self.tallying else ())}
        if history := self.history:
            steady = {name.format(key=history.described(each)) for name in STEADY for each in history.lookups}
            found = {name: kinds for name, kinds in found.items() if name not in steady}
            found |= dict.fromkeys(history.keys, ("missing",))
        return found

    @cached_property
    def often_missing(self) -> set[str]:
        """Those that a quiet hour, or a day without outcomes, leaves empty. A count is so only if its key is."""
        names = (name for lookup in self.lookups(self.names) for name in self._names_of(lookup))
        of_new_categories = self.tallying.usual_names if self.tallying else ()
        return {*(name for name in names if not name.startswith(COUNT)), *of_new_categories}

    def lookups(self, used: Collection[str]) -> list[Lookup]:
        """Those that these features need."""
        every = self.history.lookups if self.history else []
        return [lookup for lookup in every if any(name in used for name in self._names_of(lookup))]

    def declining(self, names: Collection[str]) -> "Derivation":
        times = [column for column in self.times if distance_name(column) not in names]
        tallying = self.tallying and self.tallying.without(set(names))
        groups = [title for title, members in self.groups.items() if any(name in names for name in members)]
        every = {*names, *(name for title in groups for name in self.groups[title])}
        return replace(self, times=times, tallying=tallying, declined=sorted(every), declined_groups=groups)

    def joined(self, other: "Derivation") -> "Derivation":
        """With the times and tallies that a later run has chosen. None is given up, since stored rows have them."""
        ours, theirs = self.tallying, other.tallying
        tallying = ours.joined(theirs) if ours and theirs else ours or theirs
        return replace(self, times=list(dict.fromkeys(self.times + other.times)), tallying=tallying)

    def suits(self, history: History | None, features: Collection[str]) -> bool:
        """Whether this choice can be kept for a table with these features and this history."""
        keys = [
            each and (each.keys, each.counterparties, each.uses_labels) for each in (self.history, history)
        ]
        return keys[0] == keys[1] and all(name in features for name in self.sources)

    @property
    def sources(self) -> list[str]:
        """The columns that it reads, besides those of history."""
        return self.times + (self.tallying.columns if self.tallying else [])

    def notes(self, used: Collection[str]) -> list[str]:
        """For the user, at the command and in the report."""
        kept = [title for title, names in self.groups.items() if any(name in used for name in names)]
        notes = [f"Derived features: {'; '.join(kept)}."] * bool(kept)
        if self.declined_groups:
            notes.append(f"Validation left out: {'; '.join(self.declined_groups)}.")
        if (self.history and not self.history.uses_labels) or (
            self.tallying and self.tallying.groups and self.tallying.fraud_rate is None
        ):
            notes.append(
                "No derived feature uses labels, since nothing says when they arrive. Set data.label_delay: past "
                "frauds are usually the strongest signal."
            )
        return notes

    def of_history(self, lookup: Lookup, measures: np.ndarray) -> dict[str, np.ndarray]:
        """From [rows, measures]."""
        return {name: measures[:, place] for name, place in self._names_of(lookup).items()}

    def of_times(self, raw: pa.RecordBatch, time: np.ndarray) -> dict[str, np.ndarray]:
        assert self.history
        found, notation = calendar(time), self.history.notation
        for name in self.times:
            column = notation.text(raw[name]) if is_text(raw[name].type) else raw[name]
            found[distance_name(name)] = (time - read_times(column, self.history.time_format, name)) / DAY
        return found

    def tallied_cells(self, raw: pa.RecordBatch, notation: Notation) -> np.ndarray:
        """[rows, tallied columns]"""
        assert self.tallying
        units, hasher = self.tallying.units, Hasher(notation)
        return np.column_stack(
            [
                steps_of(notation.numbers(raw[name], name), units[name])
                if name in units
                else hasher.column(raw[name], name)
                for name in self.tallying.columns
            ]
        )

    def _names_of(self, lookup: Lookup) -> dict[str, int]:
        return self.history.names(lookup) if self.history else {}


def with_columns(raw: pa.RecordBatch, added: dict[str, np.ndarray]) -> pa.RecordBatch:
    columns = dict(zip(raw.schema.names, raw.columns, strict=True))
    return pa.record_batch(columns | {name: pa.array(values, pa.float32()) for name, values in added.items()})
