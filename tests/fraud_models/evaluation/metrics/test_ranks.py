import numpy as np
import pytest
from scipy import stats

from fraud_models.evaluation.metrics.ranks import critical_value, rank_test


@pytest.mark.parametrize("seed", range(10))
def test_friedman_equals_scipy_with_ties(seed):
    rng = np.random.default_rng(seed)
    figures = rng.normal(size=(rng.integers(5, 20), rng.integers(3, 6))).round(seed % 3)
    ours, theirs = rank_test(figures), stats.friedmanchisquare(*figures.T)
    assert (ours.statistic, ours.p_value) == pytest.approx((theirs.statistic, theirs.pvalue))


def test_nemenyi_has_the_published_critical_values():
    # Demšar (2006), table 5a, and his example of 4 classifiers on 14 data sets.
    assert [critical_value(k) for k in (2, 3, 4, 5)] == pytest.approx([1.960, 2.343, 2.569, 2.728], abs=1e-3)
    assert rank_test(np.random.default_rng(0).random((14, 4))).critical_difference == pytest.approx(
        1.25, abs=5e-3
    )


def test_the_best_has_rank_one_and_equals_do_not_differ():
    assert rank_test(np.tile([0.1, 0.9], (6, 1))).mean_ranks == [2, 1]
    assert rank_test(np.ones((6, 3))).p_value == 1
