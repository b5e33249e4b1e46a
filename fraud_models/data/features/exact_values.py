"""What a number's exact value says about fraud, where that is more than its bin says.

A price or a tariff recurs to the cent, and two neighbouring ones may have nothing in common. An embedding or a leaf
for each value would learn its few rows by heart. So a value is described by three terms of its rows instead: how far
their labels lie from those of their bin, how many have a label, and how many lack one. A training row is never among
the rows that describe its own value.

A soft label counts as none. Its teacher has read the labels of the same value, and would pass a row's own back to it.
"""

import io
import math
from collections import ChainMap
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations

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
_HASH_FACTOR, _HASH_MODULUS = 7919, 1_000_003
_SHIFTS = 64.0 * np.arange(MAX_NUMBERS)  # far more apart than a number's normal scores
_KEY_FACTORS = np.array([MAX_NUMBERS * MAX_VALUES + 1, 1])
_PRIOR_ROWS = 5
# Of the rows whose value recurs, those that find it in another fold. Chance leaves nine tenths.
_MIN_FOUND = 0.75
_N_BINS, _BINS_PER_UNIT = 56, 7
_NOTHING = partial(np.empty, 0, int)


def telling_numbers(rows: Batch, later: Batch | None, apart_from: Collection[int] = ()) -> list[int]:
    """The numbers whose exact values tell most, of those that clearly tell something that still holds `later`."""
    rows, later, gains = rows[_has_label(rows)], later and later[_has_label(later)], {}
    for column, values in enumerate(rows.numbers.T):
        if column in apart_from:
            continue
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
    best = sorted((column for column in gains if gains[column] > MIN_GAIN), key=lambda column: -gains[column])
    return sorted(best[:MAX_NUMBERS])


@dataclass(frozen=True)
class ValueTable:
    """The terms of the values of E numbers, and then of P pairs of them. By default it has none, and is false."""

    columns: np.ndarray = field(default_factory=_NOTHING)  # the numbers' places in a row
    # Where each value starts and ends, with the E numbers laid along one line.
    edges: np.ndarray = field(default_factory=_NOTHING)
    pairs: np.ndarray = field(default_factory=_NOTHING)  # [P, 2], places among `columns`
    pair_edges: np.ndarray = field(default_factory=_NOTHING)  # the same for the keys of pairs of values
    # N_TERMS for each value and each pair of values, after a row of zeros for what no row had.
    terms: np.ndarray = field(default_factory=_NOTHING)
    # N_FOLDS rows for each of those, each from the other folds. A bundle does without them.
    terms_by_fold: np.ndarray = field(default_factory=_NOTHING)

    @staticmethod
    def of(rows: Batch, columns: list[int], *, paired: bool = False) -> "ValueTable":
        """With `paired`, the numbers with the most values are also described two at a time."""
        if not columns:
            return NO_VALUES
        values = [_commonest(rows.numbers[:, column], MAX_VALUES) for column in columns]
        line = np.concatenate([own.astype(float) + _SHIFTS[i] for i, own in enumerate(values)])
        finest = sorted(range(len(columns)), key=lambda i: -len(values[i]))[: MAX_PAIRED * paired]
        pairs = np.array(list(combinations(finest, 2)), int).reshape(-1, 2)
        table = ValueTable(np.array(columns), _edges(line - TOLERANCE, 2 * TOLERANCE), pairs)
        single = table._single_places(rows.numbers)
        keys = table._pair_keys(single)[single[:, pairs].all(2)]
        table = replace(table, pair_edges=_edges(_commonest(keys, MAX_PAIR_VALUES), 1))

        is_known, places = _has_label(rows), table._places(rows.numbers)
        known = replace(rows, label=np.nan_to_num(rows.label), weight=rows.weight * is_known)
        residuals = np.column_stack([_residuals(known, first, known) for first, *_ in table.described])
        weights = (each.repeat(places.shape[1]) for each in (known.weight, rows.weight * ~is_known))
        cells = (places * N_FOLDS + _folds(rows.numbers, rows.categories)[:, None]).ravel()
        n_places = 1 + len(line) + len(table.pair_edges) // 2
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
    def from_bytes(*parts: bytes) -> "ValueTable":
        """From the first of the parts that `to_bytes` gives, or from both."""
        return ValueTable(**ChainMap(*(np.load(io.BytesIO(part), allow_pickle=False) for part in parts)))

    def to_bytes(self) -> tuple[bytes, bytes]:
        """What new rows need, and the terms by fold."""
        arrays, files = dict(vars(self)), (io.BytesIO(), io.BytesIO())
        np.savez_compressed(files[1], terms_by_fold=arrays.pop("terms_by_fold"))
        np.savez_compressed(files[0], **arrays)
        return files[0].getvalue(), files[1].getvalue()

    def __bool__(self) -> bool:
        return len(self.columns) > 0

    @property
    def described(self) -> list[list[int]]:
        """The place in a row of each number, and those of each pair."""
        return self.columns[:, None].tolist() + self.columns[self.pairs].tolist()

    @property
    def width(self) -> int:
        return N_TERMS * (len(self.columns) + len(self.pairs))

    def extend(self, numbers: np.ndarray, categories: np.ndarray, *, own: bool) -> np.ndarray:
        """[B, M + width]: the numbers, and then their terms. The table's `own` rows do without their fold."""
        if not self:
            return numbers
        table, places = self.terms, self._places(numbers)
        if own:
            table, places = self.terms_by_fold, places * N_FOLDS + _folds(numbers, categories)[:, None]
        return np.concatenate([numbers, table.take(places, 0).reshape(len(numbers), self.width)], axis=1)

    def extended(self, rows: Batch, *, own: bool) -> Batch:
        return replace(rows, numbers=self.extend(rows.numbers, rows.categories, own=own))

    def _places(self, numbers: np.ndarray) -> np.ndarray:
        """[B, E + P]: rows of `terms`."""
        single = self._single_places(numbers)
        if not len(self.pairs):
            return single
        double = _interval(self.pair_edges, self._pair_keys(single), first=1 + len(self.edges) // 2)
        return np.concatenate([single, double], axis=1)

    def _single_places(self, numbers: np.ndarray) -> np.ndarray:
        line = numbers.take(self.columns, 1) + _SHIFTS[: len(self.columns)]
        return _interval(self.edges, line, first=1)

    def _pair_keys(self, places: np.ndarray) -> np.ndarray:
        return places.take(self.pairs, 1) @ _KEY_FACTORS


NO_VALUES = ValueTable()


def _edges(starts: np.ndarray, length: float) -> np.ndarray:
    """Each of the rising starts, followed by its interval's end, which is never beyond the next start."""
    ends = starts + length
    ends[:-1] = np.minimum(ends[:-1], starts[1:])
    return np.column_stack([starts, ends]).ravel()


def _interval(edges: np.ndarray, points: np.ndarray, *, first: int) -> np.ndarray:
    """The number of the interval that each point lies in, or else 0."""
    n_before, inside = np.divmod(edges.searchsorted(points, "right"), 2)
    return (n_before + first) * inside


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
    return cells @ (np.arange(1, cells.shape[1] + 1) * _HASH_FACTOR) % _HASH_MODULUS % N_FOLDS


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
