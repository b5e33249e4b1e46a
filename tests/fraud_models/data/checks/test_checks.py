import numpy as np
import pytest

from fraud_models.data.checks.counts import WeightSummary, check_frauds, check_weights
from fraud_models.data.checks.features import check_leaks, check_random_cg

N = 20_000


def leaks(values, label):
    return check_leaks({"suspect": values}, label, np.ones(N), np.arange(N))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def label(rng):
    return (rng.random(N) < 0.01).astype(float)


def test_a_feature_that_gives_the_label_away_is_named(rng, label):
    known_for_most = label * (rng.random(N) < 0.7)
    for values in (
        label + rng.normal(0, 0.1, N),
        known_for_most.astype(int),
        np.where(known_for_most, 1.0, np.nan),
    ):
        finding = leaks(values, label)
        assert not finding.passed
        assert "'suspect'" in finding.message


def test_a_strong_feature_or_one_with_many_categories_is_no_leak(rng, label):
    assert leaks(2 * label + rng.normal(size=N), label).passed
    assert leaks(rng.integers(0, 1000, N), label).passed


@pytest.mark.parametrize("seed", range(10))
def test_a_random_control_group_passes(seed):
    rng = np.random.default_rng(seed)
    features = {f"x{i}": rng.normal(size=N) for i in range(10)} | {"c": rng.geometric(0.3, N)}
    assert check_random_cg(features, rng.random(N) < rng.uniform(0.005, 0.9)).passed


def test_a_control_group_that_avoids_the_riskiest_rows_fails(rng):
    risk = rng.normal(size=N)
    finding = check_random_cg(
        {"noise": rng.normal(size=N), "risk": risk}, (rng.random(N) < 0.1) & (risk < 1.6)
    )
    assert not finding.passed
    assert "in risk." in finding.message


def test_weight_summary_by_hand():
    summary = WeightSummary.of([(np.array([1.0, 0]), np.array([3.0, 1])), (np.array([1.0]), np.array([1.0]))])
    assert summary == WeightSummary(5, 3, 2, 16 / 10, 2 / 3, 4 / 5)


def test_weights_that_miss_the_row_count_or_rest_on_a_few_rows_fail():
    assert check_weights(WeightSummary(10_000, 20, 300, 100, 0.01, 0.02), 10_000).passed
    assert not check_weights(WeightSummary(7_000, 20, 300, 100, 0.01, 0.02), 10_000).passed
    assert not check_weights(WeightSummary(10_000, 20, 300, 12, 0.01, 0.02), 10_000).passed


def test_weights_that_contradict_the_control_group_fail():
    summary = WeightSummary(10_000, 20, 300, 100, 0.01, 0.1)
    assert [check_weights(summary, 10_000, 1000, frauds).passed for frauds in (10, 95)] == [False, True]


def test_too_few_frauds_fail():
    assert [check_frauds(500, n).passed for n in (199, 200)] == [False, True]
