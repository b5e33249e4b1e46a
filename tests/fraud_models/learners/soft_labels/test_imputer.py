import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from fraud_models.learners.soft_labels.imputer import _PRIOR, Examples, Imputer, _regress


def traffic(seed, decided, n_rows=30_000):
    """Frauds are blocked far more often than genuine rows with the same features, so Bayes gives the answer."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 3))
    risk, suspicion = expit(1.5 * x[:, 0] - 2), expit(x[:, 1] - 2.5)
    fraud = rng.random(n_rows) < risk
    blocked, in_cg = rng.random(n_rows) < np.where(fraud, 0.7, suspicion), rng.random(n_rows) < 0.1
    label = np.where(blocked & ~in_cg, np.nan, fraud)
    ones = np.ones(n_rows)
    examples = Examples(
        x, rng.integers(-(2**62), 2**62, n_rows), label, blocked if decided else in_cg, ones, ones
    )
    return examples, expit(logit(risk) + np.log(0.7 / suspicion)), risk


@pytest.mark.parametrize("decided", [True, False])
def test_soft_labels_approach_the_known_answer_with_or_without_the_decision(decided):
    biases = []
    for seed in (0, 2, 4):
        (train, truth, risk), (valid, *_) = traffic(seed, decided), traffic(seed + 1, decided, n_rows=8000)
        imputer = Imputer.fit(train, valid, decided=decided, n_numbers=3, seed=0, n_threads=1)
        hidden = np.isnan(train.label)
        error = imputer.probability(train.features[hidden], train.key[hidden]) - truth[hidden]
        # Even a perfect model of all traffic would be twice as far off.
        assert np.abs(error).mean() < np.abs(risk - truth)[hidden].mean() / 2
        biases.append(error.mean())
    assert abs(np.mean(biases)) < 0.05


def test_with_many_rows_the_regression_is_scikit_learns_and_with_one_it_keeps_the_teacher():
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(20_000), rng.normal(size=(20_000, 3))])
    label = rng.random(20_000) < expit(design @ [0.5, 0.3, -1, 0.7])
    ones = np.ones(20_000)
    reference = LogisticRegression(C=np.inf, fit_intercept=False).fit(design, label).coef_[0]
    assert _regress(design, label, ones, ones, ones / 2) == pytest.approx(reference, abs=0.01)
    assert _regress(design[:1], label[:1], ones[:1], ones[:1], ones[:1] / 2)[1:] == pytest.approx(
        _PRIOR[1:], abs=0.25
    )
