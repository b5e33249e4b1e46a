import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score

from fraud_models.evaluation.decisions.calibration import fit_calibration


def test_weights_undo_the_thinning_of_genuine_rows():
    rng = np.random.default_rng(0)
    truth = rng.normal(-5, 2, 400_000)
    label = rng.random(len(truth)) < expit(truth)
    margins = np.where(truth > -2, 3 * (truth + 2), 1.5 * (truth + 2)) + 4  # bent, overconfident and too high
    kept = label | (rng.random(len(truth)) < 0.1)
    probability = fit_calibration(margins[kept], label[kept], np.where(label[kept], 1, 10.0))(margins)
    assert probability.mean() == pytest.approx(label.mean(), rel=0.03)
    assert np.abs(probability - expit(truth)).mean() < 0.05 * label.mean()
    assert average_precision_score(label, probability) == average_precision_score(label, margins)


@pytest.mark.parametrize("case", ["reversed", "separable", "constant", "one fraud"])
def test_the_map_rises_strictly_and_meets_the_fraud_rate_whatever_the_rows(case):
    rng = np.random.default_rng(0)
    noise, weight = rng.normal(size=500), rng.uniform(1, 20, 500)
    label = np.arange(500) < (1 if case == "one fraud" else 40)
    margins = {"reversed": noise - 3 * label, "separable": noise + 9 * label, "constant": 0 * noise}.get(
        case, noise
    )
    calibration = fit_calibration(margins, label, weight)
    assert (np.diff(calibration(np.linspace(-12, 12, 2000))) > 0).all()
    assert calibration(margins) @ weight == pytest.approx(label @ weight, rel=1e-3)
