import shutil
from dataclasses import replace

import pytest
import torch

from fraud_models.config.load import load_config
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.tables.tables import Tables, tables_are_current
from fraud_models.errors import InputError
from fraud_models.learners.networks.learners import Finetuning, Pretraining
from fraud_models.learners.networks.trainer import NetworkTrainer
from fraud_models.learners.trees.learner import Search
from fraud_models.learners.work import Work
from fraud_models.lifecycle.plan import Plan
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage
from tests.support import QUICK, ROLES, configure, tabfraud


def changed(plan, **settings):
    return type(plan.config).model_validate(plan.config.model_dump(exclude_unset=True) | settings)


def test_the_paper_preset_is_table_2(finished):
    config = changed(finished, preset="paper", seeds=None, pretrain={}, finetune={})
    plan = Plan.of(config, finished.tables)
    assert [tuple(fit.work.recipe().values()) for fit in plan.fits if fit.work.seed == 0] == [
        ("LightGBM", None, "CG"),
        ("LightGBM", None, "CG + no-CG"),
        ("LightGBM", None, "CG + no-CG, weighted"),
        ("FT-base", None, "CG"),
        ("FT-base", "SSL on CG + no-CG frauds", "CG"),
        ("FT-base", "DML on CG + no-CG frauds", "CG"),
        ("FT-large", None, "CG"),
        ("FT-large", "SSL on CG + no-CG", "CG"),
        ("FT-large", "DML on CG + no-CG", "CG"),
    ]
    assert (len(plan.fits), len(plan.work(Pretraining))) == (90, 40)
    assert {work.valid.name for work in (*plan.work(Search), *plan.work(Finetuning))} == {"cg"}


def test_only_the_work_that_a_change_touches_is_redone(finished):
    assert finished.pending(Work) == {}
    longer = Plan.of(changed(finished, finetune={"epochs": 4}), finished.tables)
    assert {work.kind for work in longer.pending(Work)} == {"finetuning", "blending"}


@pytest.mark.parametrize("setting", ["seed=1", "preset=paper", "data.exclude=[amount]", "split.gap=1d"])
def test_tables_built_with_other_settings_are_refused(finished, setting):
    config_file = f"{finished.config.workdir}.yaml"
    assert Tables.open(load_config(config_file, [])) == finished.tables
    with pytest.raises(InputError, match="other settings"):
        Tables.open(load_config(config_file, [setting]))


def test_one_changed_value_is_noticed_and_reuses_no_model(traffic, build, tmp_path):
    rows = traffic.drop_columns("true_fraud").to_pandas()
    config = configure(tmp_path, ROLES, **QUICK)
    rows.to_parquet(tmp_path / "traffic.parquet")
    before = Plan.of(config, build(config))
    assert "has changed" not in tabfraud("report", tmp_path / "run.yaml").stdout

    rows.loc[0, "amount"] += 1
    rows.to_parquet(tmp_path / "traffic.parquet")
    assert "The source has changed" in tabfraud("report", tmp_path / "run.yaml").stdout
    assert not tables_are_current(config, Inputs.open(config).versions)
    after = Plan.of(config, build(config))
    assert after.tables.manifest["counts"] == before.tables.manifest["counts"]
    old, new = ({work.stage(plan.tables).folder for work in plan.work(Work)} for plan in (before, after))
    assert len(old) == len(new) == len(old | new) / 2 > 0


def test_in_a_study_validation_and_metric_learning_shrink_too(finished):
    config = changed(
        finished, models=["lgbm-cg", "ft-small-ssl", "ft-small-dml"], study={"shares": [0.5]}, seeds=1
    )
    trees, ssl, dml = (fit.work for fit in Plan.of_study(config, finished.tables).fits if fit.cg_share == 0.5)
    assert trees.train.subset.share == 0.5
    assert {rows.subset for rows in (trees.search.valid, ssl.train, ssl.valid, dml.start.train)} == {
        trees.train.subset
    }
    assert ssl.start.train.subset is None


def test_training_resumes_from_its_last_epoch_to_the_same_model(finished, tmp_path):
    shutil.copytree(finished.tables.stage.folder.path, tmp_path / "tables")
    tables = replace(finished.tables, stage=Stage(Location(tmp_path / "tables")))
    last = list(finished.work(Finetuning))[-1]
    last.imputing.do(tables, 1)
    works, epochs = {last.start: "net", last: "net"}, []

    def crash_once(metrics):
        epochs.append((metrics["objective"], metrics["epoch"]))
        if len(epochs) == 2:
            raise KeyboardInterrupt

    torch.set_num_threads(1)
    trainer = NetworkTrainer(tables, torch.device("cpu"), on_epoch=crash_once)
    with pytest.raises(KeyboardInterrupt):
        trainer.train_all(works)
    trainer.train_all(works)
    assert epochs == [("guided", 0), ("supervised", 0), ("supervised", 1), ("supervised", 2)]
    assert last.stage(tables).manifest == last.stage(finished.tables).manifest
