import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from fraud_models.evaluation.metrics.influence import ap_influence


@pytest.mark.parametrize("seed", range(5))
def test_it_is_the_slope_of_scikit_learns_ap_also_with_ties(seed):
    rng = np.random.default_rng(seed)
    label, weight = np.arange(40) % 4 == 0, rng.uniform(0.5, 20, 40)
    score = (label + rng.normal(size=40)).round(1)
    ap = [
        average_precision_score(label, score, sample_weight=weight + step) for step in [0, *1e-6 * np.eye(40)]
    ]
    np.testing.assert_allclose(
        ap_influence(label, score, weight), (np.array(ap[1:]) - ap[0]) / 1e-6, atol=1e-7
    )
