"""The transfer step of the second paper's appendix B: each feature is matched to its first distribution."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from fraud_models.data.batch import Batch
from fraud_models.data.features.transform import FeatureTransform

MIN_VALUES = 100  # fewer show more noise than distribution
MIN_KNOTS = 20  # a feature with fewer distinct values is not continuous


def empirical_cdf(sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values, and the share of the sample at or below each.

    A departure: tied values take the middle of their ranks. At the top of them, a slight rise in the share of
    zeros would turn every zero into something else.
    """
    values, counts = np.unique(sample, return_counts=True)
    return values, (np.cumsum(counts) - (counts - 1) / 2) / len(sample)


def match(values: np.ndarray, source: np.ndarray, target: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Moves `values` from their rank in the sample `source` to that rank in `target`, an empirical CDF."""
    target_values, target_ranks = target
    return np.interp(np.interp(values, *empirical_cdf(source)), target_ranks, target_values)


@dataclass(frozen=True)
class Transfer:
    """New scores for a transform's knots. A bundle therefore needs no step beyond its transform."""

    first: FeatureTransform
    scores: list[list[float]]

    @staticmethod
    def identity(first: FeatureTransform) -> "Transfer":
        return Transfer(first, [feature.scores for feature in first.numerical])

    def refitted(self, traffic: Batch) -> "Transfer":
        """From later traffic, as `first` encodes it. A feature with too few values there keeps its mapping."""
        scores = list(self.scores)
        for i, (feature, column) in enumerate(zip(self.first.numerical, traffic.numbers.T, strict=True)):
            known, knots = column[~np.isnan(column)], np.array(feature.scores, np.float32)
            if len(known) >= MIN_VALUES and len(knots) >= MIN_KNOTS:
                # A score is the normal quantile of a rank, so the transform holds the first distribution.
                scores[i] = match(knots, known, (knots, ndtr(knots.astype(float)))).tolist()
        return Transfer(self.first, scores)

    @cached_property
    def transform(self) -> FeatureTransform:
        """From raw values to transferred ones."""
        pairs = zip(self.first.numerical, self.scores, strict=True)
        return replace(self.first, numerical=[replace(feature, scores=scores) for feature, scores in pairs])
