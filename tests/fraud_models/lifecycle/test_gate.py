import numpy as np
import pytest

from fraud_models.lifecycle.day_checks import check_collapse
from fraud_models.lifecycle.gate import beats_guessing, not_worse
from fraud_models.lifecycle.loading import DayCounts, partial_days
from fraud_models.lifecycle.trained import Scored


def scored(seed, signal, n_rows=5000):
    label = (np.random.default_rng(0).random(n_rows) < 0.05).astype(np.float32)
    return Scored(np.random.default_rng(seed).normal(size=n_rows) + signal * label, label, np.ones(n_rows))


def counted(n_frauds, n_rows=2000):
    return {f"day {number:03}": (n_rows, frauds) for number, frauds in enumerate(n_frauds)}


def test_only_a_clear_loss_fails():
    def passes(ours, theirs):
        return not_worse("", "Here", ("new", ours), ("old", theirs)).passed

    assert sum(passes(scored(seed, 2), scored(seed + 100, 2)) for seed in range(1, 41)) >= 37
    assert not passes(scored(1, 1), scored(2, 2))
    assert passes(scored(1, 3), scored(2, 2))
    assert passes(scored(1, 0, 200), scored(2, 5, 200))  # ten frauds decide nothing


def test_a_constant_or_random_score_is_no_better_than_guessing():
    noise = scored(1, 0)
    constant = Scored(np.zeros(5000), noise.label, noise.weight)
    assert [beats_guessing(each).passed for each in (constant, noise, scored(1, 0.5))] == [False, False, True]


@pytest.mark.parametrize("mean", [1, 5, 40, 400])
@pytest.mark.parametrize("bursty", [False, True])
def test_honest_days_are_no_collapse(mean, bursty):
    rng = np.random.default_rng(mean)
    n_frauds = rng.poisson(mean * (rng.gamma(4, 1 / 4, 200) if bursty else np.ones(200)))
    alarms = [check_collapse(counted(n_frauds[:end])) for end in range(28, 200)]
    assert sum(map(bool, alarms)) <= bursty


@pytest.mark.parametrize(("mean", "n_days"), [(40, 1), (5, 7)])
def test_a_stall_shows_as_soon_as_enough_frauds_are_missing(mean, n_days):
    usual = list(np.random.default_rng(0).poisson(mean, 30))
    assert "stopped arriving" in check_collapse(counted(usual + [0] * n_days))


def test_a_learned_day_is_replaced_only_by_most_of_it():
    cases = {
        "more": (100, 90, 29),
        "a few fewer": (95, 85, 18),
        "stragglers": (3, 3, 1),
        "unlabelled": (100, 10, 10),
    }
    found = {day: DayCounts(*each) for day, each in (cases | {"no frauds": (100, 90, 1)}).items()}
    stored = dict.fromkeys(found, DayCounts(rows=100, labelled=90, frauds=20))
    assert partial_days(found, stored, "", force=False) == {"stragglers", "unlabelled", "no frauds"}
    assert partial_days(found, stored, "", force=True) == set()
    assert partial_days(found, stored, "z", force=True) == set(found) - {"more"}
