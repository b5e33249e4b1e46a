import shutil
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fraud_models.data.tables.rows import Rows, Subset, read_columns
from fraud_models.learners.soft_labels.imputer import Imputer
from fraud_models.learners.soft_labels.rows import Imputing
from fraud_models.learners.soft_labels.targets import KNOWN_WEIGHT, impute
from fraud_models.learners.trees.learner import Search
from fraud_models.lifecycle.plan import Plan
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage
from tests.support import QUICK, ROLES, configure


def targets(tables, work, traffic, split="train"):
    """The source's rows, with the label and the weight that the models get."""
    if not work.stage(tables).done:
        impute(tables, work, n_threads=1)
    rows = Rows("all", split, True, work.train.subset, imputed=work.stage(tables).name)
    given = read_columns(tables, rows, ["id"]).to_pandas().set_index("id")
    return traffic.to_pandas().set_index("txn").join(given, how="inner")


def check(rows):
    known = rows.is_fraud.notna()
    assert (rows.label[known] == rows.is_fraud[known]).all()
    assert rows.label[~known].between(0, 1, inclusive="neither").all()
    assert rows.label[~known].mean() == pytest.approx(rows.true_fraud[~known].mean(), abs=0.15)
    assert np.corrcoef(rows.label[~known], rows.true_fraud[~known])[0, 1] > 0.2


@pytest.fixture
def tables(finished, tmp_path):
    shutil.copytree(finished.tables.stage.folder.path, tmp_path / "tables")
    return replace(finished.tables, stage=Stage(Location(tmp_path / "tables")))


@pytest.mark.parametrize("split", ["train", "valid"])
def test_known_labels_stay_and_blocked_traffic_keeps_its_share(finished, traffic, split):
    (work,) = finished.work(Imputing)
    rows = targets(finished.tables, work, traffic, split)
    check(rows)
    assert (rows.weight[~rows.was_blocked] == 1).all()
    assert rows.weight[rows.was_blocked & rows.in_cg].between(2, KNOWN_WEIGHT).all()
    assert rows.weight[rows.was_blocked].sum() == pytest.approx(rows.was_blocked.sum(), rel=0.2)


@pytest.mark.parametrize("flag", ["cg", "probability"])
def test_the_decision_may_be_unknown(finished, tables, traffic, flag):
    (work,) = finished.work(Imputing)
    check(targets(tables, replace(work, flag=flag), traffic))


def test_a_studys_dropped_labels_are_not_used(finished, tables, traffic):
    (work,) = finished.work(Imputing)
    whole = targets(finished.tables, work, traffic)
    half = targets(tables, replace(work, train=replace(work.train, subset=Subset(0.5, 0))), traffic)
    check(half)
    assert half.in_cg.sum() == pytest.approx(whole.in_cg.sum() / 2, rel=0.1)
    assert not np.allclose(half.label[half.is_fraud.isna()], whole.label[whole.is_fraud.isna()])


def test_a_large_table_is_sampled(finished, tables, traffic, monkeypatch):
    max_cells = 3 * 10 * 2000
    monkeypatch.setattr("fraud_models.learners.soft_labels.targets.MAX_CELLS", max_cells)
    monkeypatch.setattr(Imputer, "fit", fit := Mock(wraps=Imputer.fit))
    (work,) = finished.work(Imputing)
    rows = targets(tables, work, traffic)
    check(rows)
    sample, _ = fit.call_args.args
    features = sample.rows.matrix()
    assert features.size <= max_cells < len(rows) * features.shape[1]
    assert np.sum(1 / sample.share) == pytest.approx(len(rows), rel=0.1)
    assert np.sum(sample.label == 1) == np.sum(rows.is_fraud == 1)  # genuine rows are thinned first


def test_an_allowed_row_with_no_label_is_not_guessed(build, traffic, tmp_path):
    frame = traffic.to_pandas()
    frame.loc[~frame.in_cg & (frame.index % 2 == 0), "is_fraud"] = None
    pq.write_table(pa.table(frame.drop(columns="true_fraud")), tmp_path / "traffic.parquet")
    config = configure(tmp_path, ROLES, **QUICK)
    plan = Plan.of(config, build(config))
    rows = targets(plan.tables, *plan.work(Imputing), pa.table(frame))
    assert (rows.weight[~rows.was_blocked & rows.is_fraud.isna()] == 0).all()
    assert rows.weight.sum() == pytest.approx(len(rows), rel=0.03)
    assert {search.space for search in plan.work(Search)} == {"paper", "ours"}
