import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from fraud_models.learners.soft_labels.imputer import _PRIOR, Examples, Imputer, _regress
from tests.fraud_models.learners.test_exact_values import PRICE, priced


def traffic(seed, decided, n_rows=30_000):
    """Frauds are blocked far more often than genuine rows with the same features, so Bayes gives the answer."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n_rows, 3)).astype(np.float32)
    risk, suspicion = expit(1.5 * x[:, 0] - 2), expit(x[:, 1] - 2.5)
    fraud = rng.random(n_rows) < risk
    blocked, in_cg = rng.random(n_rows) < np.where(fraud, 0.7, suspicion), rng.random(n_rows) < 0.1
    label = np.where(blocked & ~in_cg, np.nan, fraud)
    ones = np.ones(n_rows)
    examples = Examples(
        x,
        np.zeros((n_rows, 0), np.int32),
        rng.integers(-(2**62), 2**62, n_rows),
        np.arange(n_rows),
        label,
        blocked if decided else in_cg,
        ones,
        ones,
    )
    return examples, expit(logit(risk) + np.log(0.7 / suspicion)), risk


@pytest.mark.parametrize("decided", [True, False])
def test_soft_labels_approach_the_known_answer_with_or_without_the_decision(decided):
    biases = []
    for seed in (0, 2, 4):
        (train, truth, risk), (valid, *_) = traffic(seed, decided), traffic(seed + 1, decided, n_rows=8000)
        imputer = Imputer.fit(train, valid, decided=decided, seed=0, n_threads=1)
        hidden = np.isnan(train.label)
        error = imputer.probability(train[hidden]) - truth[hidden]
        # Even a perfect model of all traffic would be twice as far off.
        assert np.abs(error).mean() < np.abs(risk - truth)[hidden].mean() / 2
        biases.append(error.mean())
    assert abs(np.mean(biases)) < 0.05


def test_a_blocked_row_gets_the_risk_of_its_exact_price_and_never_its_own_label():
    def examples(n_rows, seed):
        rows, rng, ones = priced(n_rows, seed), np.random.default_rng(seed), np.ones(n_rows)
        blocked = rng.random(n_rows) < expit(rows.numbers[:, 0] - 1)
        label = np.where(blocked & (rng.random(n_rows) > 0.2), np.nan, rows.label)
        key, time = rng.integers(2**62, size=n_rows), np.arange(n_rows)
        return Examples(rows.numbers, rows.categories, key, time, label, blocked, ones, ones), rows.label

    (train, truth), (valid, _) = examples(6000, 0), examples(2000, 1)
    imputer = Imputer.fit(train, valid, decided=True, seed=0, n_threads=1)
    hidden, known = (
        roc_auc_score(truth[rows], imputer.probability(train[rows]))
        for rows in (np.isnan(train.label), train.flagged & ~np.isnan(train.label))
    )
    assert imputer.values.columns.tolist() == [PRICE]
    assert hidden > 0.77
    assert known < hidden + 0.05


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
