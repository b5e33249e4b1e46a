"""Encodes columns with more categories than a vocabulary holds: by how common each value is, and by its fraud rate.

A training row never sees its own label. It sees the rows of other folds or, where there is a time, what was known
before it. Later rows, and a bundle, see all of the training rows.
"""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from xxhash import xxh3_64_intdigest

from fraud_models.data.features.fit import MAX_CATEGORIES

N_FOLDS = 10
MAX_PAIRS, MAX_PAIR_ENTRIES = 32, 1_000_000  # a bundle holds up to one entry for each pair and sampled row
_PRIOR_ROWS = 2  # a rate is drawn towards that of all traffic as if by so many rows
_UNITS = 16  # of a weight. Sums are whole numbers, so that they are the same in any order
_ENTRY = np.dtype([("value", "<u8"), ("sums", "<u4", 3)])  # rows, and the weights of labels and of frauds


def category_column(position: int) -> str:
    """The column of a tallied column's hashes, in daily tables."""
    return f"_category_{position}"


@dataclass(frozen=True)
class Tallying:
    """Which columns, and which pairs of columns, are encoded."""

    groups: list[list[str]]
    fraud_rate: float | None  # None if nothing says when labels arrive, so that only counts are used
    by_decision: Sequence[float] = (
        1,
        1,
    )  # the weights of allowed and of blocked rows, which no later day changes

    @staticmethod
    def of(n_distinct: dict[str, int], n_rows: int, fraud_rate: float | None) -> "Tallying | None":
        """From the number of values in each categorical column. A pair has a wide column, and the widest come first."""
        widest = sorted(n_distinct, key=lambda name: -n_distinct[name])
        repeating = [name for name in widest if 1 < n_distinct[name] < 0.95 * n_rows]
        wide = [name for name in repeating if n_distinct[name] > MAX_CATEGORIES]
        pairs = [list(pair) for pair in combinations(repeating, 2) if pair[0] in wide]
        pairs = sorted(pairs, key=lambda pair: repeating.index(pair[1]))[
            : min(MAX_PAIRS, MAX_PAIR_ENTRIES // n_rows)
        ]
        return Tallying([[name] for name in wide] + pairs, fraud_rate) if wide else None

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for group in self.groups for name in group))

    def names_of(self, group: list[str]) -> list[str]:
        what = f"this {' and '.join(group)}"
        return [
            f"share of payments with {what}",
            *[f"fraud rate with {what}"] * (self.fraud_rate is not None),
        ]

    @cached_property
    def names(self) -> list[str]:
        return [name for group in self.groups for name in self.names_of(group)]

    @property
    def titled(self) -> dict[str, list[str]]:
        """The features of each single column, and those of all pairs together."""
        found: dict[str, list[str]] = {}
        for group in self.groups:
            title = f"shares and rates by {group[0] if len(group) == 1 else 'pairs of columns'}"
            found.setdefault(title, []).extend(self.names_of(group))
        return found

    def without(self, names: set[str]) -> "Tallying | None":
        groups = [group for group in self.groups if not names.issuperset(self.names_of(group))]
        return replace(self, groups=groups) if groups else None

    def values(self, hashes: np.ndarray) -> np.ndarray:
        """One hash for each row and group, from those of `columns`."""
        factors, offsets = self._mixing
        return hashes.view(np.uint64) @ factors + offsets

    def features(self, sums: np.ndarray, n_rows: np.ndarray | int) -> np.ndarray:
        """[rows, names], from the sums [rows, groups, 3] over the `n_rows` that each row may see."""
        found = [sums[..., 0] / np.maximum(n_rows, 1)]
        if self.fraud_rate is not None:
            prior = _PRIOR_ROWS * _UNITS
            found.append((sums[..., 2] + prior * self.fraud_rate) / (sums[..., 1] + float(prior)))
        return np.stack(found, axis=2).reshape(len(sums), len(self.names))

    @cached_property
    def _mixing(self) -> tuple[np.ndarray, np.ndarray]:
        def odd_number(*words: object) -> int:
            return xxh3_64_intdigest(repr(words).encode()) | 1

        factors = [
            [odd_number(group, name) * (name in group) for group in self.groups] for name in self.columns
        ]
        return np.array(factors, np.uint64), np.array(list(map(odd_number, self.groups)), np.uint64)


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
        entries = np.empty(len(self.values), _ENTRY)
        entries["value"], entries["sums"] = self.values, self.sums.clip(max=2**32 - 1)
        np.save(file := io.BytesIO(), entries, allow_pickle=False)
        return file.getvalue()

    def features(self, hashes: np.ndarray) -> np.ndarray:
        places, found = _find(self.values, self.tallying.values(hashes))
        return self.tallying.features(self.sums[places] * found[..., None], self._n_rows)

    @cached_property
    def _n_rows(self) -> int:
        return int(self.sums[:, 0].sum()) // len(self.tallying.groups)


@dataclass(frozen=True)
class Ledger:
    """The same sums, kept apart by fold or by moment, for encoding the training rows themselves."""

    tallying: Tallying
    values: np.ndarray
    moments: np.ndarray | None  # sorted; a part is a place among them, or else a fold
    cells: np.ndarray  # sorted: a value's place times the number of parts, plus a part
    running: np.ndarray  # [cells + 1, 3]
    running_rows: np.ndarray  # by part

    @staticmethod
    def of(
        tallying: Tallying,
        hashes: np.ndarray,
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
        values, places = np.unique(tallying.values(hashes), return_inverse=True)
        cells = (np.concatenate([places, places[known]]) * n_parts + parts[:, None]).ravel()
        sums, units = np.zeros((len(parts), 3), np.int64), np.rint(weight[known] * _UNITS)
        sums[: len(label), 0] = 1
        sums[len(label) :, 1:] = np.column_stack([units, units * label[known]])
        order = np.argsort(cells)
        last = np.append(cells[order][1:] != cells[order][:-1], True)
        running = np.cumsum(sums[order // len(tallying.groups)], axis=0)[last]
        by_part = np.bincount(parts[: len(label)], minlength=n_parts)
        return Ledger(
            tallying,
            values,
            moments,
            cells[order][last],
            np.pad(running, ((1, 0), (0, 0))),
            np.append(0, by_part.cumsum()),
        )

    def features(
        self, hashes: np.ndarray, *, time: np.ndarray, entity: np.ndarray, learned: np.ndarray
    ) -> np.ndarray:
        """`learned` marks the rows that may be among the tallied ones."""
        places, found = _find(self.values, self.tallying.values(hashes))
        if self.moments is not None:  # all parts from `start` up to `end` are hidden
            start, end = self.moments.searchsorted(time), np.full(len(time), self._n_parts)
        else:
            start, end = entity % N_FOLDS, entity % N_FOLDS + learned
        start, end = start[:, None], end[:, None]
        sums = self._between(places, 0, start) + self._between(places, end, self._n_parts)
        n_rows = self.running_rows[-1] - self.running_rows[end] + self.running_rows[start]
        return self.tallying.features(sums * found[..., None], n_rows)

    def closed(self) -> Tallies:
        return Tallies(
            self.tallying, self.values, self._between(np.arange(len(self.values)), 0, self._n_parts)
        )

    @property
    def _n_parts(self) -> int:
        return len(self.running_rows) - 1

    def _between(self, places: np.ndarray, start: np.ndarray | int, end: np.ndarray | int) -> np.ndarray:
        first, stop = (self.cells.searchsorted(places * self._n_parts + part) for part in (start, end))
        return self.running[stop] - self.running[first]


def _find(values: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    places = np.minimum(values.searchsorted(wanted), len(values) - 1)
    return places, values[places] == wanted
