import numpy as np
import pytest
from scipy.stats import binomtest

from fraud_models.evaluation.decisions.outcomes import Resampler, at_same_volumes, outcome_ratios
from fraud_models.evaluation.decisions.policy import ALLOW, BLOCK, REVIEW, Prices


def test_a_small_case_worked_on_paper():
    decision = np.array([BLOCK, BLOCK, REVIEW, REVIEW, ALLOW, ALLOW])
    label, amount = np.array([1, 0, 1, 0, 1, 0]), np.array([100.0, 50, 20, 10, 200, 5])
    resampler = Resampler(np.arange(6), np.array([2.0, 1, 1, 1, 1, 4]), seed=0)
    ratios = outcome_ratios(decision, label, amount, Prices(3, 10, 0.1, 15, 30))
    assert {name: resampler.figure(*ratio)["value"] for name, ratio in ratios.items()} == pytest.approx(
        {
            "reviewed": 0.2,
            "blocked": 0.3,
            "frauds_caught": 3 / 4,
            "review_precision": 1 / 2,
            "block_precision": 2 / 3,
            "genuine_blocked": 1 / 6,
            "fraud_amount_caught": 100 * 220,
            "fraud_amount_missed": 100 * 200,
            "genuine_amount_blocked": 100 * 50,
            "cost": 100 * (15 + 3 + 3 + 215),
            "cost_of_allowing_all": 100 * (2 * 115 + 35 + 215),
        }
    )


def test_an_interval_is_as_wide_as_the_entities_make_it():
    values = np.random.default_rng(0).normal(size=5000)
    every = np.ones(50_000)
    low, high = Resampler(np.arange(5000).repeat(10), every, seed=0).figure(values.repeat(10), every)[
        "interval"
    ]
    assert high - low == pytest.approx(2 * 1.96 / np.sqrt(5000), rel=0.1)


def test_a_perfect_share_of_few_rows_is_not_certain():
    resampler, few = Resampler(np.arange(100), np.ones(100), seed=0), np.arange(100) < 14
    expected = binomtest(14, 14).proportion_ci(method="wilson")
    assert resampler.figure(few, few)["interval"] == pytest.approx(list(expected), abs=1e-4)
    assert resampler.figure(few & ~few, few & ~few) is None


def test_even_a_coarse_score_gets_the_same_volumes():
    valid, test = np.random.default_rng(0).integers(3, size=(2, 40_000))
    decision = at_same_volumes(valid, test, reviewed=0.1, blocked=0.05)
    assert np.bincount(decision) / len(test) == pytest.approx([0.85, 0.1, 0.05], abs=0.005)
    assert (test[decision != ALLOW] == 2).all()
