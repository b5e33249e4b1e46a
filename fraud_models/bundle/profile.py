"""What traffic looks like, as counts. It holds no raw value and no row."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy.special import ndtri

from fraud_models.data.features.transform import (
    FIRST_CODE,
    MISSING_CODE,
    OTHER_CODE,
    FeatureTransform,
    as_float32,
)

# A feature's counts follow the category codes: missing, unseen, then one for each bin or common category.
_EDGES = ndtri(np.arange(1, 10) / 10)  # the training deciles, on the transform's normal scale
_N_CATEGORIES = 15  # rarer ones share one more count


@dataclass(frozen=True)
class Profile:
    counts: list[list[int]]  # for each feature, of training traffic
    typical: list[float | None]  # a transformed row of medians and commonest categories; None is missing
    n_valid: int  # validation rows, and of those:
    n_reviewed: int
    n_blocked: int


def tally(transform: FeatureTransform, numbers: np.ndarray, codes: np.ndarray) -> list[np.ndarray]:
    counts = []
    for column in numbers.T:
        bins = np.where(np.isnan(column), MISSING_CODE, FIRST_CODE + np.digitize(column, _EDGES))
        counts.append(np.bincount(bins, minlength=FIRST_CODE + len(_EDGES) + 1))
    for column, cardinality in zip(codes.T, transform.cardinalities, strict=True):
        last = min(cardinality - 1, FIRST_CODE + _N_CATEGORIES)
        counts.append(np.bincount(np.minimum(column, last), minlength=last + 1))
    return counts


def count_hidden_extremes(transform: FeatureTransform, raw: pa.RecordBatch, counts: list[np.ndarray]) -> None:
    """A number beyond the training range gets the score of that range's end. Where most training rows lay at
    that end, as in a constant column, no bin would show it, so it moves to the count of unseen values."""
    for feature, tallied in zip(transform.numerical, counts, strict=False):
        for end, beyond, outer_bin in ((0, np.less, 0), (-1, np.greater, len(_EDGES))):
            if (own_bin := int(np.digitize(np.float32(feature.scores[end]), _EDGES))) != outer_bin:
                values = as_float32(transform.raw_numbers(raw[feature.name], feature.name))
                n_beyond = int(beyond(values, feature.knots[end]).sum())
                tallied[[FIRST_CODE + own_bin, OTHER_CODE]] += [-n_beyond, n_beyond]


def add_tallies(tallies: Iterable[list[np.ndarray]]) -> list[list[int]]:
    total: list[np.ndarray] = []
    for counts in tallies:
        total = [a + b for a, b in zip(total, counts, strict=True)] if total else counts
    return [counts.tolist() for counts in total]


def typical_row(numbers: np.ndarray, codes: np.ndarray) -> list[float | None]:
    def median(column: np.ndarray) -> float | None:
        known = column[~np.isnan(column)]
        return float(np.quantile(known, 0.5, method="lower")) if 2 * len(known) >= len(column) else None

    return [*map(median, numbers.T), *(float(np.bincount(column).argmax()) for column in codes.T)]
