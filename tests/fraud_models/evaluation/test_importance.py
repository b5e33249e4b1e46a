import lightgbm as lgb
import numpy as np
import pytest
from scipy.special import expit

from fraud_models.evaluation.importance import importances


@pytest.mark.parametrize("seed", range(3))
def test_known_causes_come_first_with_their_directions_and_noise_last(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(30_000, 7)).astype(np.float32)
    label = rng.random(30_000) < expit(1.5 * rows[:, 0] - rows[:, 1] + np.abs(rows[:, 2]) - 5)
    rows[rng.random(rows.shape) < 0.05] = np.nan
    settings = {"objective": "binary", "num_leaves": 8, "num_threads": 1, "verbosity": -1}
    booster = lgb.train(settings, lgb.Dataset(rows[:20_000], label[:20_000]), 60)
    found = importances(
        lambda x: booster.predict(x, raw_score=True), rows[20_000:], label[20_000:], np.ones(10_000), 0
    )
    assert [(each.feature, each.direction) for each in found[:3]] == [(0, 1), (1, -1), (2, 0)]
    assert found[3].loss < 0.2 * found[2].loss
