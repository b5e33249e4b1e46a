"""What traffic looks like, as counts. It holds no raw value and no row."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from fraud_models.features.transform import FIRST_CODE, MISSING_CODE, FeatureTransform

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
