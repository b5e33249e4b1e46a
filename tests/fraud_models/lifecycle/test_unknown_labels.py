"""Blocked rows whose labels are hidden, under a model that misjudges them in a known way."""

import numpy as np
import pytest
from scipy.special import expit

from fraud_models.data.batch import Batch
from fraud_models.lifecycle.unknown_labels import guess_labels


def guessed(seed, n_rows=6000, labelled=0.2, blocked_fraud=True):
    """The guess for the blocked rows that the model has not learned, their amounts and labels, and the model's view."""
    rng = np.random.default_rng(seed)
    risk, size = rng.normal(size=(2, n_rows))
    hidden, learned, amount = (
        rng.random(n_rows) < 0.5,
        np.arange(n_rows) < 0.6 * n_rows,
        np.exp(3 + 0.7 * size),
    )
    # The production system knows something that the model does not, above all of large payments.
    fraud = rng.random(n_rows) < expit(risk - 2.5 + hidden * (1 + 0.6 * size))
    fraud &= blocked_fraud | ~hidden
    label = np.where(hidden & (rng.random(n_rows) >= labelled), np.nan, fraud)
    rows = Batch(np.column_stack([risk, size]), np.empty((n_rows, 0), int), label, np.ones(n_rows))
    probability = np.where(learned, fraud, expit(risk - 2.5))  # it knows its own rows by heart
    guess = guess_labels(
        rows, probability=probability, learned=learned, hidden=hidden, amount=amount, seed=seed
    )
    later = hidden & ~learned
    return guess[later], amount[later], fraud[later], probability[later]


def test_the_labelled_blocked_rows_correct_the_cost_and_its_range_holds_the_truth():
    errors, uncorrected, covered = [], [], []
    for seed in range(10):
        guess, amount, fraud, probability = guessed(seed)
        low, high = guess.range_of(amount)
        errors.append(amount @ guess.chance / (amount @ fraud) - 1)
        uncorrected.append(amount @ probability / (amount @ fraud) - 1)
        covered.append(low < amount @ fraud < high < 2 * low)
    assert np.mean(uncorrected) < -0.5
    assert abs(np.mean(errors)) < 0.1
    assert sum(covered) >= 9


def test_with_no_labelled_blocked_row_the_model_stands_and_the_range_reaches_the_worst_case():
    guess, amount, _, probability = guessed(0, labelled=0)
    np.testing.assert_allclose(guess.chance, probability)
    assert guess.range_of(amount)[1] == pytest.approx(amount.sum())


@pytest.mark.parametrize("labelled", [0.001, 0.2])
def test_labels_with_no_fraud_among_them_lower_the_cost(labelled):
    guess, amount, _, probability = guessed(0, labelled=labelled, blocked_fraud=False)
    low, high = guess.range_of(amount)
    assert 0 < low < amount @ guess.chance < min(high, amount @ probability)


def test_known_labels_stand():
    guess, _, fraud, _ = guessed(0, labelled=1)
    np.testing.assert_array_equal(guess.chance, fraud)
    assert not guess.errors.any()
