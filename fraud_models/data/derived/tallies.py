"""Sums over the rows of each category: how common it is, its fraud rate, and the usual size of its numbers.

The first two encode columns with more categories than a vocabulary holds. A training row never sees itself. It sees
the rows of other folds or, where there is a time, what was known before it. Later rows, and a bundle, see all
of the training rows.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from fraud_models.data.derived.usual import Usual, is_counted
from fraud_models.data.features.fit import MAX_CATEGORIES

N_FOLDS = 10
MAX_PAIRS, MAX_PAIR_ENTRIES = 32, 1_000_000  # a bundle holds up to one entry for each pair and sampled row
_PRIOR_ROWS = 2  # a rate is drawn towards that of all traffic as if by so many rows
_UNITS = 16  # of a weight. Sums are whole numbers, so that they are the same in any order
_USUAL_TITLE = "numbers against the usual for their category"


def wide_groups(n_distinct: dict[str, int], n_rows: int) -> list[list[str]]:
    """From the number of values in each categorical column. A pair has a wide column, and the widest come first."""
    widest = sorted(n_distinct, key=lambda name: -n_distinct[name])
    repeating = [name for name in widest if 1 < n_distinct[name] < 0.95 * n_rows]
    wide = [name for name in repeating if n_distinct[name] > MAX_CATEGORIES]
    pairs = [list(pair) for pair in combinations(repeating, 2) if pair[0] in wide]
    pairs.sort(key=lambda pair: repeating.index(pair[1]))
    return [[name] for name in wide] + pairs[: min(MAX_PAIRS, MAX_PAIR_ENTRIES // n_rows)]


@dataclass(frozen=True)
class Tallying:
    """What is tallied. It reads a row as whole-numbered cells: a category's hash, or a number's steps.

    Each tally has three sums for each of its values: the rows, a weight, and a total. For a group, the last two are
    of the labels and of the frauds. For a category and a number, they are the known numbers and their steps.
    """

    groups: list[list[str]]  # the columns, and pairs of columns, that are encoded by share and fraud rate
    fraud_rate: float | None  # None if nothing says when labels arrive, so that only counts are used
    # The weights of allowed and of blocked rows, which no later day changes.
    by_decision: Sequence[float] = (1, 1)
    usual: list[Usual] = field(default_factory=list)
    units: dict[str, float] = field(default_factory=dict)  # of the numbers in `usual`
    # The columns that daily tables had before more were joined.
    earlier: list[str] = field(default_factory=list)

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Tallying":
        return replace(Tallying(**saved), usual=[Usual(**each) for each in saved.get("usual", ())])

    @cached_property
    def tallied(self) -> list[list[str]]:
        return self.groups + [[each.category, number] for each in self.usual for number in each.numbers]

    @cached_property
    def categories(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.tallied for name in each if name not in self.units))

    @cached_property
    def columns(self) -> list[str]:
        """Those of a row's cells."""
        return self.categories + sorted(self.units)

    @property
    def stored_columns(self) -> list[str]:
        """Where daily tables keep the cells."""
        order = self.earlier + [name for name in self.columns if name not in self.earlier]
        return [f"_category_{order.index(name)}" for name in self.columns]

    def joined(self, other: "Tallying") -> "Tallying":
        """With the other's tallies too. What is stored already keeps its place and its meaning."""
        if set(other.names) <= set(self.names):
            return self
        usual = {each.category: each for each in self.usual}
        usual |= {each.category: usual.get(each.category, each).joined(each) for each in other.usual}
        return replace(
            self,
            groups=self.groups + [group for group in other.groups if group not in self.groups],
            usual=list(usual.values()),
            units=other.units | self.units,
            earlier=list(dict.fromkeys(self.earlier + self.columns)),
        )

    def names_of(self, group: list[str]) -> list[str]:
        what = f"this {' and '.join(group)}"
        return [
            f"share of payments with {what}",
            *[f"fraud rate with {what}"] * (self.fraud_rate is not None),
        ]

    @cached_property
    def usual_names(self) -> list[str]:
        return [name for each in self.usual for name in each.names]

    @cached_property
    def names(self) -> list[str]:
        return [name for group in self.groups for name in self.names_of(group)] + self.usual_names

    @property
    def titled(self) -> dict[str, list[str]]:
        """The features of each single column, those of all pairs together, and all that are set against the usual."""
        found = {_USUAL_TITLE: self.usual_names} if self.usual else {}
        for group in self.groups:
            title = f"shares and rates by {group[0] if len(group) == 1 else 'pairs of columns'}"
            found.setdefault(title, []).extend(self.names_of(group))
        return found

    def without(self, names: set[str]) -> "Tallying | None":
        left = replace(
            self, groups=[each for each in self.groups if not names.issuperset(self.names_of(each))]
        )
        if not names.isdisjoint(self.usual_names):
            left = replace(left, usual=[], units={})
        return left if left.tallied else None

    def values(self, cells: np.ndarray) -> np.ndarray:
        """One hash for each row and tally."""
        factors, offsets = self._mixing
        return cells.view(np.uint64) @ factors + offsets

    def steps(self, cells: np.ndarray) -> np.ndarray:
        """Of each tally after the groups."""
        return cells[:, [self.columns.index(number) for _, number in self.tallied[len(self.groups) :]]]

    def features(self, cells: np.ndarray, sums: np.ndarray, n_rows: np.ndarray | int) -> np.ndarray:
        """[rows, names], from the sums [rows, tallies, 3] over the `n_rows` that each row may see."""
        n, weight, total = np.moveaxis(sums[:, : len(self.groups)], 2, 0)
        encoded = [n / np.maximum(n_rows, 1)]
        if self.fraud_rate is not None:
            prior = _PRIOR_ROWS * _UNITS
            encoded.append((total + prior * self.fraud_rate) / (weight + float(prior)))
        found = [np.stack(encoded, axis=2).reshape(len(sums), len(encoded) * len(self.groups))]
        steps, sums = self.steps(cells), sums[:, len(self.groups) :]
        for usual in self.usual:
            own = slice(len(usual.numbers))
            found.append(usual.features(steps[:, own], sums[:, own, 1], sums[:, own, 2]))
            steps, sums = steps[:, own.stop :], sums[:, own.stop :]
        return np.concatenate(found, axis=1)

    @cached_property
    def _mixing(self) -> tuple[np.ndarray, np.ndarray]:
        def odd_number(*words: object) -> int:
            return xxh3_64_intdigest(repr(words).encode()) | 1

        factors = [
            [odd_number(each, name) * (name in each and name not in self.units) for each in self.tallied]
            for name in self.columns
        ]
        return np.array(factors, np.uint64), np.array(list(map(odd_number, self.tallied)), np.uint64)


@dataclass(frozen=True)
class Tallies:
    """The sums over all training rows, as a bundle holds them."""

    tallying: Tallying
    values: np.ndarray  # sorted
    sums: np.ndarray

    @staticmethod
    def from_bytes(tallying: Tallying, content: bytes) -> "Tallies":
        entries = np.load(io.BytesIO(content), allow_pickle=False)
        return Tallies(tallying, entries["value"].copy(), entries["sums"].astype(np.int64))

    def to_bytes(self) -> bytes:
        entries = np.empty(
            len(self.values), [("value", "<u8"), ("sums", np.min_scalar_type(self.sums.max()), 3)]
        )
        entries["value"], entries["sums"] = self.values, self.sums
        np.save(file := io.BytesIO(), entries, allow_pickle=False)
        return file.getvalue()

    def features(self, cells: np.ndarray) -> np.ndarray:
        places, found = _find(self.values, self.tallying.values(cells))
        return self.tallying.features(cells, self.sums[places] * found[..., None], self._n_rows)

    @cached_property
    def _n_rows(self) -> int:
        return int(self.sums[:, 0].sum()) // len(self.tallying.tallied)


@dataclass(frozen=True)
class Ledger:
    """The same sums, kept apart by fold or by moment, for encoding the training rows themselves."""

    tallying: Tallying
    values: np.ndarray
    moments: np.ndarray | None  # sorted; a part is a place among them, or else a fold
    entries: np.ndarray  # sorted: a value's place times the number of parts, plus a part
    running: np.ndarray  # [entries + 1, 3]
    running_rows: np.ndarray  # by part

    @staticmethod
    def of(
        tallying: Tallying,
        cells: np.ndarray,
        label: np.ndarray,
        weight: np.ndarray,
        *,
        entity: np.ndarray,
        time: np.ndarray | None,
        known_at: np.ndarray,
    ) -> "Ledger":
        """`label` is NaN where it is unknown. With a `time`, a label counts from `known_at` on."""
        known = ~np.isnan(label)
        if time is None:
            moments, parts, n_parts = None, np.append(entity, entity[known]) % N_FOLDS, N_FOLDS
        else:
            moments, parts = np.unique(np.append(time, known_at[known]), return_inverse=True)
            n_parts = len(moments)
        values, places = np.unique(tallying.values(cells), return_inverse=True)
        n_rows, n_groups, steps = len(label), len(tallying.groups), tallying.steps(cells)
        of_rows, units = np.zeros((*places.shape, 3), np.int64), np.rint(weight[known] * _UNITS)
        of_rows[..., 0] = 1
        of_rows[:, n_groups:, 1:] = np.stack([np.ones_like(steps), steps], 2) * is_counted(steps)[..., None]
        of_labels = np.column_stack([0 * units, units, units * label[known]]).astype(np.int64)
        sums = np.concatenate([of_rows.reshape(-1, 3), of_labels.repeat(n_groups, axis=0)])
        entries = np.append(
            places * n_parts + parts[:n_rows, None], places[known, :n_groups] * n_parts + parts[n_rows:, None]
        )
        order = np.argsort(entries)
        last = np.append(entries[order][1:] != entries[order][:-1], True)
        running = np.cumsum(sums[order], axis=0)[last]
        by_part = np.bincount(parts[:n_rows], minlength=n_parts)
        return Ledger(
            tallying,
            values,
            moments,
            entries[order][last],
            np.pad(running, ((1, 0), (0, 0))),
            np.append(0, by_part.cumsum()),
        )

    def features(
        self, cells: np.ndarray, *, time: np.ndarray, entity: np.ndarray, learned: np.ndarray
    ) -> np.ndarray:
        """`learned` marks the rows that may be among the tallied ones."""
        places, found = _find(self.values, self.tallying.values(cells))
        if self.moments is not None:  # all parts from `start` up to `end` are hidden
            start, end = self.moments.searchsorted(time), np.full(len(time), self._n_parts)
        else:
            start, end = entity % N_FOLDS, entity % N_FOLDS + learned
        start, end = start[:, None], end[:, None]
        sums = self._between(places, 0, start) + self._between(places, end, self._n_parts)
        n_rows = self.running_rows[-1] - self.running_rows[end] + self.running_rows[start]
        return self.tallying.features(cells, sums * found[..., None], n_rows)

    def closed(self) -> Tallies:
        return Tallies(
            self.tallying, self.values, self._between(np.arange(len(self.values)), 0, self._n_parts)
        )

    @property
    def _n_parts(self) -> int:
        return len(self.running_rows) - 1

    def _between(self, places: np.ndarray, start: np.ndarray | int, end: np.ndarray | int) -> np.ndarray:
        first, stop = (self.entries.searchsorted(places * self._n_parts + part) for part in (start, end))
        return self.running[stop] - self.running[first]


def _find(values: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    places = np.minimum(values.searchsorted(wanted), len(values) - 1)
    return places, values[places] == wanted
