from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from fraud_models.config.schema import Study
from fraud_models.data.batch import Batch
from fraud_models.data.tables.rows import batches
from fraud_models.data.tables.shuffle import thinned
from fraud_models.learners.blend import Blending, blend_weights
from fraud_models.learners.work import Task, read_scores
from fraud_models.lifecycle.plan import Fit, Plan, train_here
from fraud_models.lifecycle.trained import Trained
from fraud_models.storage.location import Location

HALVES = np.array([0.5, 0.5])


def test_the_weights_are_scikit_learns_slopes_and_never_negative():
    rng = np.random.default_rng(0)
    margins, weight = rng.normal(size=(30_000, 2)), rng.choice([1.0, 3.0], 30_000)
    label = rng.random(30_000) < expit(margins @ [1.5, 0.5] - 1)
    slopes = LogisticRegression(alpha=0).fit(margins, label, weight).coef_[0]
    assert blend_weights(margins, label, weight, HALVES) == pytest.approx(slopes / slopes.sum(), abs=0.005)
    assert blend_weights(margins * [1, -1], label, weight, HALVES).tolist() == [1, 0]


def test_few_frauds_move_the_weights_far_less_than_they_move_a_plain_regressions():
    ours, plain = [], []
    for rng in map(np.random.default_rng, range(40)):
        truth = 1.5 * rng.normal(size=500) - 4
        label, margins = rng.random(500) < expit(truth), truth[:, None] + 0.4 * rng.normal(size=(500, 2))
        slopes = LogisticRegression(alpha=0).fit(margins, label).coef_[0]
        ours.append(blend_weights(margins, label, np.ones(500), HALVES)[0])
        plain.append(slopes[0] / slopes.sum())
    assert np.std(ours) < 0.6 * np.std(plain)


def test_one_blend_takes_every_model_and_seed_and_its_scores_are_theirs_weighted(finished):
    (work,), tables = finished.work(Blending), finished.tables
    assert work.needs() == [fit.work for fit in finished.fits if fit.model != "blend"]
    stage = work.stage(tables)
    kept = stage.manifest["settings"]
    expected = sum(
        kept[m.name]["weight"]
        * np.mean([read_scores(seed.stage(tables), "test") for seed in m.seeds], axis=0)
        for m in work.members
        if m.name in kept
    )
    np.testing.assert_allclose(read_scores(stage, "test"), expected, atol=1e-4)
    assert sum(each["weight"] for each in stage.manifest["members"]) == pytest.approx(1)
    assert len(stage.manifest["members"]) == 2 * len(kept)


def test_a_studys_blend_has_one_seed_at_every_share(finished):
    config = finished.config.model_copy(update={"models": ("blend",), "study": Study(shares=[0.5])})
    fits = Plan.of_study(config, finished.tables).fits
    assert len(set(fits)) == 4
    assert all({work.seed for work in fit.work.needs()} == {fit.work.seed} for fit in fits)


def test_seeds_are_left_out_where_one_row_would_take_too_long(finished, monkeypatch):
    monkeypatch.setattr("fraud_models.learners.blend.MAX_MICROSECONDS", 1)
    (work,) = finished.work(Blending)
    fitted = work.fit(finished.tables, 1)
    assert {len(each["seeds"]) for each in fitted.settings.values()} == {1}
    assert sum(each["weight"] for each in fitted.members) == pytest.approx(1)


def test_a_blend_alone_trains_its_members_and_lists_only_itself(finished):
    plan = Plan.of(finished.config.model_copy(update={"models": ("blend",)}), finished.tables)
    assert plan.models == ["blend"]
    kinds = [work.kind for work in plan.fits[0].work.with_needs()]
    assert list(dict.fromkeys(kinds)) == ["imputing", "search", "boosting", "finetuning", "blending"]


def test_two_lightgbm_members_both_reach_the_bundle(finished, tmp_path):
    config = finished.config.model_copy(update={"blend": ("lgbm-cg", "lgbm-imputed")})
    tables = replace(finished.tables, stages=Location(tmp_path))
    halves = {name: {"weight": 0.5, "seeds": [{}]} for name in config.blend}
    fit = Fit.of("blend", Task(config, tables, 0, valid=None, settings=halves))
    train_here(Plan(config, tables, [fit]))
    model = Trained.of_stage(fit.work.stage(tables), tables.transform)
    assert len(set(model.files.values())) == len(model.members) == 2
    apart = [read_scores(member.stage(tables), "test") for member in fit.work.needs()]
    assert np.abs(apart[0] - apart[1]).max() > 0.5
    rows = Batch.concatenate(list(batches(tables, dict(fit.work.scored)["test"])))
    np.testing.assert_allclose(model.margins(rows), np.mean(apart, axis=0), atol=1e-5)


def test_thinning_keeps_every_fraud_and_the_total_weight():
    rng = np.random.default_rng(0)
    label = np.where(rng.random(50_000) < 0.02, rng.random(50_000), 0).astype(np.float32)
    rows = Batch(
        np.zeros((50_000, 1)), np.zeros((50_000, 0)), label, rng.choice([0, 1, 4], 50_000).astype(np.float32)
    )
    (thin,) = thinned([rows], 0.1, [1])
    assert len(thin) < len(rows) / 5
    assert thin.label @ thin.weight == pytest.approx(rows.label @ rows.weight, rel=1e-5)
    assert thin.weight.sum() == pytest.approx(rows.weight.sum(), rel=0.03)
