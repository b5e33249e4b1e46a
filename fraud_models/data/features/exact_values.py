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
from dataclasses import dataclass, replace

import numpy as np

from fraud_models.data.batch import Batch

MAX_NUMBERS, MAX_VALUES = 8, 128**2
MIN_EVIDENCE = 5.0  # in standard errors, that rows of one value resemble each other
MIN_GAIN = 0.002  # the share of the labels' variance within bins that a value's other rows explain
# Of the residuals on what their values predict. It is lower where a value only marks a passing state of one card.
MIN_SLOPE = 0.75
TERMS = ("excess", "labelled", "unlabelled")
N_FOLDS, N_TERMS = 10, len(TERMS)
TOLERANCE = 2e-6  # a number that was recoded from other tables has been rounded twice
HASH_FACTOR, HASH_MODULUS = 7919, 1_000_003
_PRIOR_ROWS = 5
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
    """The terms of each value of E numbers. Its row 0 is for a value that no row had, and holds zeros."""

    columns: np.ndarray  # the numbers' places in a row
    starts: np.ndarray  # [E, K * K], rising and padded with infinity: each value less the tolerance
    terms: np.ndarray  # [1 + E * K * K, N_TERMS]
    terms_by_fold: np.ndarray  # N_FOLDS rows for each of those, each from the other folds. It is not saved

    @staticmethod
    def of(rows: Batch, columns: list[int]) -> "ValueTable":
        values = [_commonest(rows.numbers[:, column]) for column in columns]
        side = math.isqrt(max(1, *map(len, values)) - 1) + 1
        starts = np.full((len(columns), side**2), np.inf, np.float32)
        for padded, own in zip(starts, values, strict=True):
            padded[: len(own)] = own - np.float32(TOLERANCE)

        is_known = _has_label(rows)
        known = replace(rows, label=np.nan_to_num(rows.label), weight=rows.weight * is_known)
        residuals = np.column_stack([_residuals(known, column, known) for column in columns])
        weights = (each.repeat(len(columns)) for each in (known.weight, rows.weight * ~is_known))
        cells = (_places(rows.numbers[:, columns], starts) * N_FOLDS + _folds(rows)[:, None]).ravel()
        sums = np.column_stack(
            [
                np.bincount(cells, each.ravel(), (starts.size + 1) * N_FOLDS)
                for each in (residuals / (residuals.std(0) + 1e-9), *weights)
            ]
        ).reshape(-1, N_FOLDS, N_TERMS)
        sums[0] = 0
        others = (sums.sum(1, keepdims=True) - sums).reshape(-1, N_TERMS)
        return ValueTable(np.array(columns), starts, _terms(sums.sum(1)), _terms(others))

    @staticmethod
    def from_bytes(content: bytes) -> "ValueTable":
        return ValueTable(**np.load(io.BytesIO(content), allow_pickle=False), terms_by_fold=np.empty(0))

    def to_bytes(self) -> bytes:
        np.savez_compressed(file := io.BytesIO(), columns=self.columns, starts=self.starts, terms=self.terms)
        return file.getvalue()

    @property
    def width(self) -> int:
        return N_TERMS * len(self.columns)

    def extend(self, numbers: np.ndarray) -> np.ndarray:
        """[B, M + width]: the numbers of rows that it has not counted, and then their terms."""
        terms = self.terms[_places(numbers[:, self.columns], self.starts)]
        return np.concatenate([numbers, terms.reshape(len(numbers), self.width)], axis=1)

    def extend_own(self, rows: Batch) -> np.ndarray:
        """The same for training rows."""
        places = _places(rows.numbers[:, self.columns], self.starts)
        terms = self.terms_by_fold[places * N_FOLDS + _folds(rows)[:, None]]
        return np.concatenate([rows.numbers, terms.reshape(len(rows), self.width)], axis=1)


def _has_label(rows: Batch) -> np.ndarray:
    return (rows.label == 0) | (rows.label == 1)


def _folds(rows: Batch) -> np.ndarray:
    """By a hash of the row's cells, so that its copies share its fold."""
    cells = np.column_stack([np.nan_to_num(rows.numbers).view(np.int32), rows.categories]).astype(np.int64)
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


@np.errstate(invalid="ignore")
def _places(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    reached = [own.searchsorted(each, "right") for own, each in zip(starts, values.T, strict=True)]
    place = (np.column_stack(reached) - 1).clip(0) + np.arange(len(starts)) * starts.shape[1]
    beyond = values - starts.ravel()[place]
    return (place + 1) * ((beyond >= 0) & (beyond <= 2 * TOLERANCE))


def _commonest(values: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return np.sort(distinct[np.argsort(-counts, kind="stable")[:MAX_VALUES]])


def _terms(sums: np.ndarray) -> np.ndarray:
    _, known, unknown = sums.T
    return (sums / (np.column_stack([known, known, known + unknown]) + 1)).astype(np.float32)
