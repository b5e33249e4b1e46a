import numpy as np
import pytest
from scipy.optimize import minimize

from fraud_models.evaluation.decisions.exploration import chances, scale_for


@pytest.mark.parametrize("seed", range(5))
def test_the_budget_is_spent_as_an_optimiser_would_spend_it(seed):
    loss = np.random.default_rng(seed).lognormal(0, 1.5, 12)
    budget = 0.2 * loss.sum()
    ours = chances(loss, scale_for(budget, loss, loss, 0.1), 0.1)
    spent = {"type": "eq", "fun": lambda chance: chance @ loss - budget}
    best = minimize(
        lambda chance: np.sum(1 / chance), np.full(12, 0.2), bounds=[(0.1, 0.5)] * 12, constraints=spent
    )
    assert ours @ loss == pytest.approx(budget)
    np.testing.assert_allclose(ours, best.x, atol=0.01)
