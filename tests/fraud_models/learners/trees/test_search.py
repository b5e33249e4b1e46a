import tracemalloc
from dataclasses import replace

import lightgbm as lgb
import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import average_precision_score

from fraud_models.data.batch import Batch
from fraud_models.data.tables import shuffle
from fraud_models.data.tables.rows import Rows, batches, count
from fraud_models.learners.trees import space
from fraud_models.learners.trees.binning import bin_rows
from fraud_models.learners.trees.boosting import boost
from fraud_models.learners.trees.learner import Search
from fraud_models.learners.trees.search import SearchRun
from fraud_models.learners.trees.space import draw_settings, lightgbm_parameters
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage
from tests.support import ROLES, configure, simulated

TRAIN, VALID = Rows("labelled", "train", weighted=True), Rows("cg", "valid")


def test_the_space_is_the_papers():
    drawn = [draw_settings(0, trial) for trial in range(2000)]
    assert {s["max_depth"] for s in drawn} == set(range(4, 13))
    assert {s["min_data_in_leaf"] for s in drawn} == {64, 128, 256, 512, 1024, 2048, 4096}
    bounds = {"learning_rate": (0.02, 0.1), "feature_fraction": (0.1, 1), "bagging_fraction": (0.1, 1)}
    for key, (low, high) in (bounds | {"lambda_l1": (0, 1), "lambda_l2": (0, 1)}).items():
        values = [s[key] for s in drawn]
        assert (min(values), max(values)) == pytest.approx((low, high), abs=0.005)


def test_a_streamed_fit_equals_lightgbms_own_training(finished):
    tables, settings = finished.tables, draw_settings(0, 0) | {"min_data_in_leaf": 64}
    ours = boost(bin_rows(tables, TRAIN, VALID, n_threads=1), settings, seed=3, n_threads=1, max_trees=1000)

    train, valid = (Batch.concatenate(list(batches(tables, rows))) for rows in (TRAIN, VALID))
    categorical = list(range(train.numbers.shape[1], train.matrix().shape[1]))
    data = lgb.Dataset(train.matrix(), train.label, weight=train.weight, categorical_feature=categorical)
    theirs = lgb.train(
        lightgbm_parameters(settings, seed=3, n_threads=1) | {"metric": "average_precision"},
        data,
        1000,
        valid_sets=[data.create_valid(valid.matrix(), valid.label)],
        callbacks=[lgb.early_stopping(25, verbose=False)],
    )
    assert ours.best_round + 1 == theirs.best_iteration > ours.n_trees > 1  # some rounds could not split
    assert ours.result["valid_ap"] == pytest.approx(theirs.best_score["valid_0"]["average_precision"])
    margins = ours.margins(valid, n_threads=1)
    np.testing.assert_allclose(
        margins, theirs.predict(valid.matrix(), num_iteration=ours.n_trees, raw_score=True)
    )
    assert ours.result["valid_ap"] == pytest.approx(average_precision_score(valid.label, margins))


def test_binning_never_holds_the_rows_themselves(build, tmp_path, monkeypatch):
    rows = simulated(n_rows=20_000, n_features=100, fraud_rate=0.05, cg_rate=0.3)
    pq.write_table(rows.drop_columns("true_fraud"), tmp_path / "traffic.parquet")
    tables = build(configure(tmp_path, ROLES))
    for size in (
        "data.tables.rows.READ_ROWS",
        "learners.trees.binning._Stream.batch_size",
        "learners.trees.binning.ROWS_FOR_BINS",
    ):
        monkeypatch.setattr(f"fraud_models.{size}", 200)
    monkeypatch.setattr("fraud_models.data.tables.shuffle.BUFFER_CELLS", 20_000)
    n_bytes = 4 * count(tables, TRAIN) * len(tables.transform.columns)

    tracemalloc.start()
    try:
        data = bin_rows(tables, TRAIN, VALID, n_threads=1)
        assert tracemalloc.get_traced_memory()[1] < n_bytes / 2
    finally:
        tracemalloc.stop()
    assert data.train.num_data() == count(tables, TRAIN)


def test_settings_that_cannot_split_lose_and_do_not_fail(finished):
    data = bin_rows(finished.tables, Rows("cg", "train"), VALID, n_threads=1)
    fit = boost(data, draw_settings(0, 0) | {"min_data_in_leaf": 4096}, seed=0, n_threads=1, max_trees=1000)
    assert fit.result["valid_ap"] == pytest.approx(data.valid.get_label().mean())


@pytest.fixture
def tables(finished, tmp_path):
    """Searches on these keep their results apart from the finished run."""
    return replace(finished.tables, stage=Stage(Location(tmp_path / "tables")))


def test_a_stopped_search_repeats_no_trial_and_ties_go_to_the_lower_number(tables):
    search = Search(0, TRAIN, VALID, n_trials=4, prunes=False, max_trees=1000)
    first = SearchRun(search, tables)
    for trial in reversed(first.open_trials()[2:]):
        first.record(trial, {"valid_ap": 0.5, "n_trees": 9})
    second = SearchRun(search, tables)
    assert [trial.number for trial in second.open_trials()] == [0, 1]
    for trial in second.open_trials():
        second.record(trial, {"valid_ap": 0.4, "n_trees": 9})
    assert second.open_trials() == []
    assert second.stage.manifest["best"]["number"] == 2


@pytest.mark.parametrize("seed", range(3))
def test_pruning_keeps_the_best_of_each_rung_whatever_order_trials_finish_in(tables, seed):
    run, rungs = SearchRun(Search(0, TRAIN, VALID, n_trials=100, prunes=True, max_trees=1000), tables), []
    n_fits, rng = run.n_fits_left, np.random.default_rng(seed)
    while trials := run.open_trials():
        rungs.append(trials)
        for index in rng.permutation(len(trials)):
            run.record(trials[index], {"valid_ap": trials[index].number // 2 / 100, "n_trees": 1})
    assert [{trial.number for trial in rung} for rung in rungs] == [
        set(range(100)), {74, *range(76, 100)}, set(range(92, 100)),
    ]  # fmt: skip
    assert (n_fits, run.stage.manifest["best"]["number"]) == (133, 98)
    assert all(1 <= trial.max_trees * trial.settings["learning_rate"] < 1.1 for trial in rungs[0])
    assert {trial.max_trees for trial in rungs[-1]} == {1000}


def test_a_damaged_trial_record_is_run_again_within_the_limit_on_trees(tables):
    search = Search(0, TRAIN, VALID, n_trials=3, prunes=False, max_trees=7)
    first = SearchRun(search, tables)
    for trial in first.open_trials():
        first.record(trial, {"valid_ap": 0.5, "n_trees": 7})
    (first.stage.folder / "trials/0-1.json").write(b"")
    assert [(trial.number, trial.max_trees) for trial in SearchRun(search, tables).open_trials()] == [(1, 7)]


def test_bins_laid_out_by_row_give_the_same_model(finished, monkeypatch):
    data, settings = bin_rows(finished.tables, TRAIN, VALID, n_threads=1), draw_settings(0, 3, "ours")
    by_column = boost(data, settings, seed=0, n_threads=1, max_trees=20)
    monkeypatch.setattr("fraud_models.learners.trees.boosting.ROW_WISE_FROM", 0)
    by_row = boost(data, settings, seed=0, n_threads=1, max_trees=20)
    assert ("[force_row_wise: 1]" in by_row.text(), "[force_row_wise: 1]" in by_column.text()) == (
        True,
        False,
    )
    assert by_row.result == pytest.approx(by_column.result, abs=1e-6)
    assert by_row.n_trees > 5


def test_a_long_table_keeps_every_fraud_and_a_sample_of_genuine_rows_that_stands_for_all(
    finished, monkeypatch
):
    monkeypatch.setitem(space.WHOLE_ROWS, "ours", 2000)
    monkeypatch.setattr(shuffle, "GENUINE_PER_FRAUD", 2)
    tables, rows = finished.tables, Rows("labelled", "train")
    whole, sampled = (
        bin_rows(tables, rows, None, n_threads=1, space=name).train for name in ("paper", "ours")
    )
    label, weight = sampled.get_label(), sampled.get_weight()
    assert sampled.num_data() < whole.num_data() / 2
    assert weight @ label == label.sum() == whole.get_label().sum()
    assert weight.sum() == pytest.approx(whole.num_data(), rel=0.06)

    # Features and labels are sampled apart, so a model of the sample shows whether they still belong together.
    data = bin_rows(tables, rows, None, n_threads=1, space="ours")
    fit = boost(data, {"learning_rate": 0.1, "max_depth": 4}, seed=0, n_threads=1, max_trees=60)
    unseen = Batch.concatenate(list(batches(tables, Rows("labelled", "valid"))))
    assert average_precision_score(unseen.label, fit.margins(unseen, n_threads=1)) > 5 * unseen.label.mean()
