"""What a number's exact value says about fraud, where that is more than its bin says.

A price or a tariff recurs to the cent, and two neighbouring ones may have nothing in common. An embedding or a leaf
for each value would learn its few rows by heart. So a value is described by three terms of its rows instead: how far
their labels lie from those of their bin, how many have a label, and how many lack one. A training row is never among
the rows that describe its own value.

A soft label counts as none. Its teacher has read the labels of the same value, and would pass a row's own back to it.
"""

import io
import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from fraud_models.data.batch import Batch

MAX_NUMBERS, MAX_VALUES = 8, 128**2
MAX_PAIRED, MAX_PAIR_VALUES = 3, 100_000  # numbers, and values over all their pairs
MIN_EVIDENCE = 5.0  # in standard errors, that rows of one value resemble each other
MIN_GAIN = 0.002  # the share of the labels' variance within bins that a value's other rows explain
# Of the residuals on what their values predict. It is lower where a value only marks a passing state of one card.
MIN_SLOPE = 0.75
TERMS = ("excess", "labelled", "unlabelled")
N_FOLDS, N_TERMS = 10, len(TERMS)
TOLERANCE = 2e-6  # a number that was recoded from other tables has been rounded twice
HASH_FACTOR, HASH_MODULUS = 7919, 1_000_003
_PRIOR_ROWS = 5
_MIN_FOUND = (
    0.75  # of the rows whose value recurs, those that find it in another fold. Chance leaves nine tenths
)
_N_BINS, _BINS_PER_UNIT = 56, 7


def telling_numbers(rows: Batch, later: Batch | None, apart_from: Collection[int] = ()) -> list[int]:
    """The numbers whose exact values tell most, of those that clearly tell something that still holds `later`."""
    rows, later, gains = rows[_has_label(rows)], later and later[_has_label(later)], {}
    for column, values in enumerate(rows.numbers.T):
        known = ~np.isnan(values)
        residual, weight = _residuals(rows, column, rows)[known], rows.weight[known]
        distinct, value = np.unique(values[known], return_inverse=True)
        sums, squares, fourths = (np.bincount(value, residual**power) for power in (1, 2, 4))
        # The products of the residuals of two rows with one value have a mean of zero, if the value tells nothing.
        products, variances = (
            (sums**2 - squares) / (squares + 1),
            2 * (squares**2 - fourths) / (squares + 1) ** 2,
        )
        if products.sum() <= MIN_EVIDENCE * math.sqrt(max(variances.sum(), 1e-9)):
            continue
        weights = np.bincount(value, weight) + _PRIOR_ROWS
        expected = (sums[value] - residual) / (weights[value] - weight)
        if later:
            place = distinct.searchsorted(later.numbers[:, column]).clip(max=len(distinct) - 1)
            expected = (sums / weights)[place] * (distinct[place] == later.numbers[:, column])
            residual, weight = _residuals(later, column, rows), later.weight
        slope = residual @ expected / max(weight @ expected**2, 1e-9)
        if slope > MIN_SLOPE:
            gains[column] = slope * (residual @ expected) / np.sum(residual**2 / weight)
    best = sorted(
        (column for column in gains if gains[column] > MIN_GAIN and column not in apart_from),
        key=lambda column: -gains[column],
    )
    return sorted(best[:MAX_NUMBERS])


@dataclass(frozen=True)
class ValueTable:
    """The terms of each value of E numbers, and then of P pairs of them. Row 0 holds zeros, for what no row had."""

    columns: np.ndarray  # the numbers' places in a row
    starts: np.ndarray  # [E, K * K], rising and padded with infinity: each value less the tolerance
    pairs: np.ndarray  # [P, 2], places among `columns`
    pair_keys: np.ndarray  # rising: the pairs of values that have terms
    terms: np.ndarray = field(default_factory=lambda: np.empty(0))  # [1 + E * K * K + pair keys, N_TERMS]
    # N_FOLDS rows for each of those, each from the other folds. A bundle does without them.
    terms_by_fold: np.ndarray = field(default_factory=lambda: np.empty(0))

    @staticmethod
    def of(rows: Batch, columns: list[int], *, paired: bool = False) -> "ValueTable":
        """With `paired`, the numbers with the most values are also described two at a time."""
        values = [_commonest(rows.numbers[:, column], MAX_VALUES) for column in columns]
        side = math.isqrt(max(1, *map(len, values)) - 1) + 1
        starts = np.full((len(columns), side**2), np.inf, np.float32)
        for padded, own in zip(starts, values, strict=True):
            padded[: len(own)] = own - np.float32(TOLERANCE)
        finest = sorted(range(len(columns)), key=lambda i: -len(values[i]))[: MAX_PAIRED * paired]
        pairs = np.array(list(combinations(finest, 2)), int).reshape(-1, 2)
        table = ValueTable(np.array(columns), starts, pairs, np.empty(0, int))
        keys = table._pair_keys(table._single_places(rows.numbers))
        table = replace(table, pair_keys=_commonest(keys[keys > 0], MAX_PAIR_VALUES))

        is_known, places = _has_label(rows), table._places(rows.numbers)
        known = replace(rows, label=np.nan_to_num(rows.label), weight=rows.weight * is_known)
        residuals = np.column_stack([_residuals(known, first, known) for first, *_ in table.described])
        weights = (each.repeat(places.shape[1]) for each in (known.weight, rows.weight * ~is_known))
        cells, n_places = (
            (places * N_FOLDS + _folds(rows.numbers, rows.categories)[:, None]).ravel(),
            1 + starts.size + len(table.pair_keys),
        )
        sums = np.column_stack(
            [
                np.bincount(cells, each.ravel(), n_places * N_FOLDS)
                for each in (residuals / (residuals.std(0) + 1e-9), *weights)
            ]
        ).reshape(-1, N_FOLDS, N_TERMS)
        sums[0] = sums[places[:, _hidden_in_copies(places, cells)]] = 0
        others = (sums.sum(1, keepdims=True) - sums).reshape(-1, N_TERMS)
        return replace(table, terms=_terms(sums.sum(1)), terms_by_fold=_terms(others))

    @staticmethod
    def from_bytes(content: bytes) -> "ValueTable":
        return ValueTable(**np.load(io.BytesIO(content), allow_pickle=False))

    def to_bytes(self, *, by_fold: bool = False) -> bytes:
        saved: dict[str, Any] = {
            name: each for name, each in vars(self).items() if by_fold or name != "terms_by_fold"
        }
        np.savez_compressed(file := io.BytesIO(), **saved)
        return file.getvalue()

    @property
    def described(self) -> list[list[int]]:
        """The place in a row of each number, and those of each pair."""
        return self.columns[:, None].tolist() + self.columns[self.pairs].tolist()

    @property
    def width(self) -> int:
        return N_TERMS * (len(self.columns) + len(self.pairs))

    def extend(self, numbers: np.ndarray) -> np.ndarray:
        """[B, M + width]: the numbers of rows that it has not counted, and then their terms."""
        terms = self.terms[self._places(numbers)]
        return np.concatenate([numbers, terms.reshape(len(numbers), self.width)], axis=1)

    def extend_own(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        """The same for training rows."""
        terms = self.terms_by_fold[self._places(numbers) * N_FOLDS + _folds(numbers, categories)[:, None]]
        return np.concatenate([numbers, terms.reshape(len(numbers), self.width)], axis=1)

    def _places(self, numbers: np.ndarray) -> np.ndarray:
        """[B, E + P]: rows of `terms`."""
        single = self._single_places(numbers)
        keys = self._pair_keys(single)
        first, end = (self.pair_keys.searchsorted(keys, side) for side in ("left", "right"))
        return np.concatenate([single, (self.starts.size + end) * (end > first)], axis=1)

    @np.errstate(invalid="ignore")
    def _single_places(self, numbers: np.ndarray) -> np.ndarray:
        values, starts = numbers[:, self.columns], self.starts
        reached = [own.searchsorted(each, "right") for own, each in zip(starts, values.T, strict=True)]
        place = np.maximum(np.column_stack(reached) - 1, 0) + np.arange(len(starts)) * starts.shape[1]
        beyond = values - starts.ravel()[place]
        return (place + 1) * ((beyond >= 0) & (beyond <= 2 * TOLERANCE))

    def _pair_keys(self, places: np.ndarray) -> np.ndarray:
        """0 if either value is unknown."""
        one, other = places[:, self.pairs[:, 0]], places[:, self.pairs[:, 1]]
        return (one * (self.starts.size + 1) + other) * (one * other > 0)


def _hidden_in_copies(places: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """For each number and pair, whether its values mostly recur in rows that are equal in every feature.

    Such rows share a fold. Later rows would then find their values far more often than training rows do, and a model
    would misread their terms.
    """
    n_rows, n_in_fold = np.bincount(places.ravel())[places], np.bincount(cells)[cells].reshape(places.shape)
    n_recurring, n_found = (np.sum((places > 0) & (n_rows > n), axis=0) for n in (1, n_in_fold))
    return n_found < _MIN_FOUND * n_recurring


def _has_label(rows: Batch) -> np.ndarray:
    return (rows.label == 0) | (rows.label == 1)


def _folds(numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """By a hash of the row's cells, so that its copies share its fold."""
    cells = np.column_stack([np.nan_to_num(numbers).view(np.int32), categories]).astype(np.int64)
    return cells @ (np.arange(1, cells.shape[1] + 1) * HASH_FACTOR) % HASH_MODULUS % N_FOLDS


def _residuals(rows: Batch, column: int, among: Batch) -> np.ndarray:
    """Each row's weight, times its label's distance from the mean of its bin `among` other rows."""
    own, others = (
        np.nan_to_num((each.numbers[:, column] * _BINS_PER_UNIT + _N_BINS / 2).clip(1, _N_BINS - 1)).astype(
            int
        )
        for each in (rows, among)
    )
    frauds, weight = (
        np.bincount(others, each, _N_BINS) for each in (among.weight * among.label, among.weight)
    )
    return rows.weight * (rows.label - ((frauds + frauds.sum() / weight.sum()) / (weight + 1))[own])


def _commonest(values: np.ndarray, most: int) -> np.ndarray:
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return np.sort(distinct[np.argsort(-counts, kind="stable")[:most]])


def _terms(sums: np.ndarray) -> np.ndarray:
    _, known, unknown = sums.T
    return (sums / (np.column_stack([known, known, known + unknown]) + 1)).astype(np.float32)
