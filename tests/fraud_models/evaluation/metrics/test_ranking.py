import numpy as np
import pytest
from sklearn import metrics

from fraud_models.evaluation.metrics.ranking import (
    average_precision,
    calibrated_average_precision,
    precision_recall_curve,
    roc_auc,
)


def random_rows(seed):
    """Small or large, with rare or common fraud, few or many ties, and no, some or zero weights."""
    rng = np.random.default_rng(seed)
    n_rows = rng.choice([3, 20, 2000])
    label = (rng.random(n_rows) < rng.choice([0.01, 0.5])).astype(np.int8)
    label[:2] = 0, 1
    score = np.round(rng.normal(size=n_rows) + label, rng.choice([0, 1, 8]))
    weight = rng.lognormal(size=n_rows)
    weight[2:] *= rng.random(n_rows - 2) > 0.2
    return label, score, weight if seed % 2 else None


@pytest.mark.parametrize("seed", range(30))
def test_metrics_equal_scikit_learn(seed):
    label, score, weight = random_rows(seed)
    ours = [metric(label, score, weight) for metric in (average_precision, roc_auc)]
    assert ours == pytest.approx(
        [
            metrics.average_precision_score(label, score, sample_weight=weight),
            metrics.roc_auc_score(label, score, sample_weight=weight),
        ],
        abs=1e-10,
    )


@pytest.mark.parametrize("metric", [average_precision, roc_auc])
@pytest.mark.parametrize("seed", range(5))
def test_a_weight_counts_as_that_many_rows_in_any_order(metric, seed):
    label, score, _ = random_rows(seed)
    rng = np.random.default_rng(seed)
    copies = rng.integers(1, 4, len(label))
    rows = rng.permutation(np.repeat(np.arange(len(label)), copies))
    assert metric(label, score, copies) == pytest.approx(metric(label[rows], score[rows]))


def test_average_precision_worked_by_hand():
    # One fraud in the first row, two in the first three (a tie), three in all five.
    label, score = np.array([1, 1, 0, 0, 1]), np.array([np.inf, 2, 2, 1, -np.inf])
    assert average_precision(label, score) == pytest.approx((1 + 2 / 3 + 3 / 5) / 3)


def test_a_constant_score_has_the_fraud_rate_as_its_average_precision():
    assert average_precision(np.arange(50) < 5, np.zeros(50, dtype=np.float32)) == pytest.approx(0.1)


@pytest.mark.parametrize("seed", range(12))
def test_the_thinned_curve_lies_on_the_full_one(seed):
    label, score, weight = random_rows(seed)
    recall, precision = precision_recall_curve(label, score, weight, n_points=20)
    full_precision, full_recall, _ = metrics.precision_recall_curve(label, score, sample_weight=weight)
    distance = np.hypot(recall[:, None] - full_recall, precision[:, None] - full_precision)
    assert distance.min(axis=1).max() < 1e-10
    assert len(recall) <= 20
    assert np.all(np.diff(recall) > 0)
    assert recall[-1] == 1


@pytest.mark.parametrize(
    ("label", "score", "weight", "message"),
    [
        ([0, 0], [1, 2], None, "at least one fraud"),
        ([], [], None, "at least one fraud"),
        ([1, 0], [1, 2], [0, 1], "at least one fraud"),
        ([1, np.nan], [1, 2], None, "0 or 1, got nan"),
        ([1, -1], [1, 2], None, "0 or 1, got -1"),
        ([1, 0], [1, np.nan], None, "must not be NaN"),
        ([1, 0], [1], None, "one length"),
        ([1, 0], [1, 2], [1, -2], "not negative, got -2"),
        ([1, 0], [1, 2], [1], "label's shape"),
    ],
)
def test_rows_that_have_no_average_precision_are_refused(label, score, weight, message):
    with pytest.raises(ValueError, match=message):
        average_precision(label, score, weight)


def test_roc_auc_refuses_one_class():
    with pytest.raises(ValueError, match="one class"):
        roc_auc(np.ones(3), np.arange(3))


@pytest.mark.parametrize("seed", range(10))
def test_calibrated_ap_is_scikit_learns_with_reweighted_genuine_rows(seed):
    rng = np.random.default_rng(seed)
    label, weight, reference = rng.random(400) < 0.2, rng.choice([1.0, 20.0], 400), rng.uniform(0.001, 0.5)
    score, rate = (rng.normal(size=400) + label).round(1), np.average(label, weights=weight)
    reweighted = np.where(label, weight, weight * rate * (1 - reference) / (reference * (1 - rate)))
    expected = metrics.average_precision_score(label, score, sample_weight=reweighted)
    assert calibrated_average_precision(label, score, reference, weight) == pytest.approx(expected)
    assert calibrated_average_precision(label, score * 0, reference) == pytest.approx(reference)
