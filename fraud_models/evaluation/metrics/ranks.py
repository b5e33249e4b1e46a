"""Friedman's and Nemenyi's tests, which compare methods by their ranks within blocks (Demšar, 2006)."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

LEVEL = 0.05


@dataclass(frozen=True)
class RankTest:
    mean_ranks: list[float]  # 1 is best
    statistic: float
    p_value: float  # of Friedman's test, that all methods are alike
    critical_difference: float  # Nemenyi's: mean ranks further apart than this differ


def rank_test(figures: np.ndarray) -> RankTest:
    """`figures` is [blocks, methods], and higher is better."""
    n_blocks, n_methods = figures.shape
    ranks = stats.rankdata(-figures, axis=1)
    centred = ranks - (n_methods + 1) / 2
    # In this form it allows for ties, and unlike scipy's it takes two methods.
    statistic = (n_methods - 1) * np.sum(centred.sum(axis=0) ** 2) / (np.sum(centred**2) or 1)
    return RankTest(
        ranks.mean(axis=0).tolist(),
        float(statistic),
        float(stats.chi2.sf(statistic, n_methods - 1)),
        critical_value(n_methods) * (n_methods * (n_methods + 1) / (6 * n_blocks)) ** 0.5,
    )


def critical_value(n_methods: int) -> float:
    return float(stats.studentized_range.ppf(1 - LEVEL, n_methods, np.inf) / 2**0.5)
