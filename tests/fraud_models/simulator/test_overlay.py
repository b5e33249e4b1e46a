import lightgbm as lgb
import numpy as np
import pytest

from fraud_models.errors import InputError
from fraud_models.simulator.overlay import lay_bias

SETTINGS = {"block_rate": 0.2, "cg_rate": 0.05, "hidden_signal": 0.0, "seed": 0}


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    number, code = rng.normal(size=10_000), rng.integers(6, size=10_000)
    label = (number + 2 * (code % 2) + rng.normal(size=10_000) > 2.5).astype(np.int8)
    number[rng.random(10_000) < 0.1] = np.nan
    return np.column_stack([number, code]).astype(np.float32), label


def test_the_score_is_the_margin_of_a_lightgbm_fitted_on_the_first_tenth(table):
    features, label = table
    reference = lgb.LGBMClassifier(
        n_estimators=100, learning_rate=0.05, num_leaves=15, min_child_samples=64, n_jobs=1, verbosity=-1
    ).fit(features[:1000], label[:1000], categorical_feature=[1])
    overlay = lay_bias(features, [1], label, **SETTINGS)
    assert overlay.first_row == 1000
    np.testing.assert_allclose(overlay.score, reference.booster_.predict(features[1000:], raw_score=True))


def test_the_top_scores_are_blocked_and_lose_their_label_outside_the_control_group(table):
    features, label = table
    overlay = lay_bias(features, [1], label, **SETTINGS)
    assert (overlay.blocked.sum(), overlay.in_cg.sum()) == (1800, 450)
    assert overlay.score[overlay.blocked].min() >= overlay.score[~overlay.blocked].max()
    assert overlay.in_cg[overlay.blocked].mean() == pytest.approx(0.05, abs=0.015)
    np.testing.assert_array_equal(~overlay.labelled, overlay.blocked & ~overlay.in_cg)


def test_the_hidden_signal_is_k_times_the_label_plus_standard_normal_noise(table):
    features, label = table
    plain = lay_bias(features, [1], label, **SETTINGS)
    informed = lay_bias(features, [1], label, **SETTINGS | {"hidden_signal": 1.5})
    noise = (informed.score - plain.score) / 1.5 - label[1000:]
    for value in (0, 1):
        part = noise[label[1000:] == value]
        assert (part.mean(), part.std()) == pytest.approx((0, 1), abs=0.06)
    np.testing.assert_array_equal(informed.in_cg, plain.in_cg)


def test_the_seed_alone_decides_what_is_random(table):
    features, label = table
    first, again, other = (
        lay_bias(features, [1], label, **SETTINGS | {"hidden_signal": 1, "seed": seed}) for seed in (3, 3, 4)
    )
    np.testing.assert_equal(vars(first), vars(again))
    assert not np.array_equal(first.in_cg, other.in_cg)
    assert not np.array_equal(first.blocked, other.blocked)


def test_tied_scores_are_blocked_evenly_over_time(table):
    features, label = table
    overlay = lay_bias(np.zeros_like(features), [], label, **SETTINGS)
    assert overlay.blocked.reshape(3, -1).mean(axis=1) == pytest.approx([0.2] * 3, abs=0.03)


@pytest.mark.parametrize(
    ("value", "message"), [(0, "hold no fraud"), (1, "hold no genuine row"), (np.nan, "fully labelled")]
)
def test_labels_that_cannot_train_an_incumbent_are_refused(table, value, message):
    features, label = table
    with pytest.raises(InputError, match=message):
        lay_bias(features, [1], np.where(np.arange(10_000) < 1000, value, label), **SETTINGS)


def test_a_rate_given_as_a_percentage_is_refused(table):
    features, label = table
    with pytest.raises(InputError, match=r"block_rate must be .* got 20"):
        lay_bias(features, [1], label, **SETTINGS | {"block_rate": 20})
