"""What every entry of the registry must do."""

import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from fraud_models import load_bundle
from fraud_models.config.models import MODELS, Model
from fraud_models.config.training import Pretraining, Search, Training
from fraud_models.data.batch import Batch
from fraud_models.data.tables.rows import batches
from fraud_models.learners.work import Task, Work, read_scores
from fraud_models.lifecycle.plan import Fit, Plan, train_here
from fraud_models.lifecycle.trained import Trained
from fraud_models.storage.location import Location
from tests.daily_support import day, pipeline, traffic

TOY = Model("tests.toy_learner.Linear", imputed=True)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(MODELS, "toy", TOY)


@pytest.mark.parametrize("name", [*MODELS, "toy"])
def test_it_is_tuned_trains_again_from_its_settings_and_exports_its_own_scores(
    finished, tmp_path, monkeypatch, name
):
    # The protocol is the same at every size, and the large networks take minutes.
    monkeypatch.setitem(MODELS, name, replace(MODELS[name], size="small") if "ft-" in name else MODELS[name])
    quick = {
        "search": Search(trials=5, max_trees=30),
        "pretrain": Pretraining(epochs=1, rows="cg_plus_frauds"),
        "finetune": Training(epochs=2, learning_rate=0.005),
    }
    config, tables = (
        finished.config.model_copy(update=quick),
        replace(finished.tables, stages=Location(tmp_path)),
    )

    def trained(**task):
        plan = Plan(config, tables, [Fit.of(name, Task(config, tables, 0, **task))])
        train_here(plan)
        assert plan.pending(Work) == {}
        (fit,) = plan.fits
        stage, rows = (
            fit.work.stage(tables),
            Batch.concatenate(list(batches(tables, dict(fit.work.scored)["test"]))),
        )
        margins = Trained.of_stage(stage, tables.transform).margins(rows)
        np.testing.assert_allclose(margins, read_scores(stage, "test"), atol=1e-3)
        assert roc_auc_score(rows.label, margins) > 0.7
        assert set(fit.work.recipe()) == {"backbone", "pretraining", "training"}
        return fit.work, stage.manifest["settings"]

    tuned, settings = trained()
    again, _ = trained(train=("train", "valid"), valid=None, settings=json.loads(json.dumps(settings)))
    assert again.stage(tables) != tuned.stage(tables)
    assert (again.train.period, [name for name, _ in again.scored]) == (("train", "valid"), ["test"])
    assert not any(work.kind == "search" for work in again.with_needs())


def test_a_new_learner_goes_through_a_run_a_blend_an_update_and_scoring(spark, tmp_path):
    rows, settings = traffic(), {"models": ["toy", "blend"], "blend": ["toy", "lgbm-imputed"]}
    known, later = rows[rows.ts.dt.date < day(15)], rows[rows.ts.dt.date >= day(16)]
    daily = pipeline(spark, tmp_path, known, None, settings)
    daily.run()
    for name, n_members in (("toy", 1), ("blend", 2)):
        daily.export(name, daily.workdir / "model")
        pipeline(spark, tmp_path, rows, None, settings).update(day(15 + n_members), force=False)
        bundle = load_bundle(tmp_path / "run/model")
        assert (bundle.name, bundle.manifest["lineage"]["day"]) == (name, str(day(15 + n_members)))
        assert len(bundle.manifest["members"]) == n_members
        assert roc_auc_score(later.true_fraud, bundle.score(later)) > 0.6
