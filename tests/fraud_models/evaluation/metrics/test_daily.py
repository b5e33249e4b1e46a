import numpy as np
import pytest

from fraud_models.evaluation.metrics.daily import card_precision_at_k, precision_at_k


def test_card_precision_worked_by_hand():
    rows = [
        # Card a is caught through its genuine row. Card c is compromised, but ranks third.
        ("2024-01-01", "a", 0, 0.9),
        ("2024-01-01", "a", 1, 0.1),
        ("2024-01-01", "b", 0, 0.8),
        ("2024-01-01", "c", 1, 0.7),
        # Card a is gone. Card b was cleared and c was missed, so both can still be caught.
        ("2024-01-02", "a", 0, 0.9),
        ("2024-01-02", "b", 1, 0.5),
        ("2024-01-02", "c", 1, 0.4),
        # No card is left.
        ("2024-01-03", "a", 1, 0.9),
    ]
    columns = map(np.array, zip(*rows, strict=True))
    assert card_precision_at_k(*columns, k=2) == pytest.approx((1 / 2 + 2 / 2 + 0) / 3)


@pytest.mark.parametrize("seed", range(10))
def test_card_precision_equals_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    day, card, label = rng.integers(6, size=300), rng.integers(40, size=300), rng.random(300) < 0.1
    score, k = np.round(rng.normal(size=300) + label, 1), int(rng.choice([1, 5, 100]))
    found, precisions = set(), []
    for today in sorted(set(day)):
        rows_of = {c: (day == today) & (card == c) for c in set(card[day == today]) - found}
        ranking = sorted((-score[rows].max(), c) for c, rows in rows_of.items())
        caught = {c for _, c in ranking[:k] if label[rows_of[c]].any()}
        precisions.append(len(caught) / k)
        found |= caught
    assert card_precision_at_k(day, card, label, score, k) == pytest.approx(np.mean(precisions))


@pytest.mark.parametrize(("n_rows", "k", "message"), [(0, 1, "length above 0"), (3, 0, "k must be")])
def test_no_rows_and_no_investigations_are_refused(n_rows, k, message):
    with pytest.raises(ValueError, match=message):
        card_precision_at_k(*np.ones((4, n_rows)), k=k)


def test_precision_at_k_counts_weights_and_shares_ties():
    label, score = np.array([1, 0, 1, 0, 1]), np.array([0.9, 0.8, 0.5, 0.5, 0.1])
    assert precision_at_k(label, score, 2) == 1 / 2
    assert precision_at_k(label, score, 3) == pytest.approx(1.5 / 3)
    assert precision_at_k(label, score, 10) == 3 / 10
    assert precision_at_k(label, score, 4, np.array([3.0, 5, 1, 1, 1])) == 3 / 4
