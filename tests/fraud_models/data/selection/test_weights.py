import numpy as np
import pytest

from fraud_models.data.selection.classifier import CrossFitted
from fraud_models.data.selection.weights import Events, Tally, fit_selection


def weights_for(method, x, labelled, in_cg):
    events = Events(x[:, None].astype(np.float32), np.arange(len(x)), np.zeros(len(x), bool))
    total = Tally(len(x), int(in_cg.sum()), int(labelled.sum()))
    selection = fit_selection(
        method, allowed=total, blocked=Tally(), draw=lambda: (events, labelled, in_cg), n_numbers=1, seed=0
    )
    return selection.weights(events)


@pytest.mark.parametrize("method", ["features", "paper"])
def test_a_learnt_rule_gives_allowed_rows_one_and_blocked_rows_the_inverse_rate(method):
    rng = np.random.default_rng(0)
    x, in_cg = rng.integers(0, 10, 30_000), rng.random(30_000) < 0.05
    weights = weights_for(method, x, (x < 9) | in_cg, in_cg)
    np.testing.assert_allclose(weights[x < 9], 1, rtol=0.01)
    assert weights[x == 9].mean() == pytest.approx(20, rel=0.1)
    assert weights.max() <= 1 / in_cg.mean() + 1e-9


def test_without_a_control_group_the_probability_has_a_floor():
    x = np.arange(5000) % 10
    assert weights_for("features", x, x < 9, np.zeros(5000, bool)).max() == pytest.approx(100)


def test_no_row_is_predicted_by_a_model_that_saw_it():
    rng = np.random.default_rng(0)
    features, key = rng.normal(size=(3000, 4)).astype(np.float32), rng.integers(-(2**62), 2**62, 3000)
    # Only the first fold's own rows could tell a model that they are special.
    features[:, 0], target = key % 3 == 0, (key % 3 == 0) | (rng.random(3000) < 0.1)
    predicted = CrossFitted.fit(features, key, target, 4, seed=0).predict(features, key)
    assert predicted[key % 3 == 0].mean() < 0.2
