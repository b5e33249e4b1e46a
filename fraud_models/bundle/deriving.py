"""Adds a bundle's derived features to the raw rows that it scores."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from fraud_models.data.derived.derivation import Derivation, with_columns
from fraud_models.data.derived.tallies import Tallies
from fraud_models.data.derived.times import calendar, distance_name
from fraud_models.data.derived.usual import steps_of
from fraud_models.data.features.clock import DAY, read_time
from fraud_models.data.features.hashing import NO_HASH, Hasher
from fraud_models.data.features.transform import FeatureTransform, require_columns
from fraud_models.data.history.measures import MEASURES
from fraud_models.data.history.settings import Lookup, Payments
from fraud_models.errors import StoreError


class Past(Protocol):
    """A live store, or a history table."""

    def measure(self, lookups: Sequence[Lookup], payments: Payments) -> np.ndarray:
        """[payments, lookups, measures], for at least one of each."""


@dataclass(frozen=True)
class Deriving:
    derivation: Derivation
    transform: FeatureTransform
    tallies: Tallies | None
    past: Past | None

    @cached_property
    def columns(self) -> list[str]:
        """The raw columns that the features need."""
        derivation, history = self.derivation, self.derivation.history
        plain = self.transform.without(derivation.names).names
        return list(dict.fromkeys(plain + derivation.sources + (history.columns if history else [])))

    @cached_property
    def lookups(self) -> list[Lookup]:
        """With none, validation has left all history out, and the model reads no past."""
        return self.derivation.lookups(set(self.transform.names))

    def check_store(self) -> None:
        """Raises a StoreError if the model reads a store that cannot answer."""
        if self.lookups and (header := getattr(self.past, "header", None)):
            header()

    def batch(self, raw: pa.RecordBatch) -> pa.RecordBatch:
        derivation, added = self.derivation, dict[str, np.ndarray]()
        if derivation.history:
            payments = derivation.history.payments(raw)
            added |= derivation.of_times(raw, payments.time)
            for lookup, measures in zip(self.lookups, self._measured(payments).swapaxes(0, 1), strict=True):
                added |= derivation.of_history(lookup, measures)
        if self.tallies:
            tallied = self.tallies.features(derivation.tallied_cells(raw, self.transform.notation))
            added |= dict(zip(self.tallies.tallying.names, tallied.T, strict=True))
        return with_columns(raw, added) if added else raw

    def row(self, row: Mapping[str, Any]) -> Mapping[str, Any]:
        """What `batch` gives for one row, without Arrow."""
        if not self.derivation.names:
            return row
        if not row.keys() >= self._needed:
            require_columns(self.columns, row)
        found, history = dict(row), self.derivation.history
        if history:
            time, amount, keys = history.payment(row)
            found |= calendar(time)
            for name in self.derivation.times:
                is_missing = isinstance(row[name], str) and self._hasher.value(row[name], name) == NO_HASH
                other = math.nan if is_missing else read_time(row[name], history.time_format, name)
                found[distance_name(name)] = (time - other) / DAY
            names, places = self._places
            found.update(
                zip(
                    names,
                    self._measured(Payments([time], [amount], [keys])).take(places).tolist(),
                    strict=True,
                )
            )
        if self.tallies:
            tallying = self.tallies.tallying
            cells = [self._hasher.value(row[name], name) for name in tallying.categories]
            if numbers := tallying.columns[len(cells) :]:
                units = np.array([tallying.units[name] for name in numbers])
                cells += steps_of(self.transform.row_numbers(row, numbers), units).tolist()
            found.update(
                zip(tallying.names, self.tallies.features(np.array([cells]))[0].tolist(), strict=True)
            )
        return found

    def _measured(self, payments: Payments) -> np.ndarray:
        if not (self.lookups and len(payments.time)):
            return np.empty((len(payments.time), len(self.lookups), len(MEASURES)))
        if not self.past:
            raise StoreError("This model needs history. Open it with `load_bundle`, which finds its store.")
        return self.past.measure(self.lookups, payments)

    @cached_property
    def _places(self) -> tuple[list[str], np.ndarray]:
        """The names of the history features, and their places among one row's measures."""
        assert self.derivation.history
        found = {
            name: i * len(MEASURES) + place
            for i, lookup in enumerate(self.lookups)
            for name, place in self.derivation.history.names(lookup).items()
        }
        return list(found), np.array(list(found.values()), np.intp)

    @cached_property
    def _hasher(self) -> Hasher:
        return Hasher(self.transform.notation)

    @cached_property
    def _needed(self) -> frozenset[str]:
        return frozenset(self.columns)
