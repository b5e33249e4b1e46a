import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake
from scipy.stats import norm

from fraud_models.config.models import PAPER_ARMS
from fraud_models.data.tables.populations import choice_rows, evaluation_rows, is_unbiased
from fraud_models.data.tables.rows import Rows, read_columns
from fraud_models.errors import InputError
from fraud_models.learners.soft_labels.rows import Imputing
from fraud_models.learners.work import Work
from fraud_models.lifecycle.plan import Plan, train_here
from fraud_models.report.publish import publish_report
from spark_jobs import fit, write
from tests.support import QUICK, ROLES, configure, simulated, stored_rows

TEST_FROM = pd.Timestamp(QUICK["split"]["test_from"], tz="UTC")
SAME_AS_FINISHED = ROLES | {"amount": "amount", "segment": "channel"}


@pytest.fixture
def prepare(build, tmp_path):
    def prepare(frame, data, **settings):
        frame.to_parquet(tmp_path / "traffic.parquet")
        config = configure(tmp_path, data, **settings)
        return config, build(config)

    return prepare


@pytest.fixture
def frame(traffic):
    return traffic.drop_columns("true_fraud").to_pandas()


def weighted_fraud_rate(tables):
    rows = read_columns(tables, Rows("labelled", "train", weighted=True))
    return np.average(rows["label"], weights=rows["weight"])


def test_deltalake_reads_every_row_in_its_table_and_split(finished, frame):
    stored, source = stored_rows(finished.config), frame.set_index("txn").sort_index()
    assert stored.index.tolist() == source.index.tolist()
    np.testing.assert_array_equal(stored.label, source.is_fraud)
    np.testing.assert_array_equal(
        stored.table, np.select([source.is_fraud.isna(), source.in_cg], ["unlabelled", "cg"], "no_cg")
    )
    periods = [source.ts >= TEST_FROM, source.ts >= QUICK["split"]["valid_from"]]
    np.testing.assert_array_equal(stored.split, np.select(periods, ["test", "valid"], "train"))
    assert not {"ts", "in_cg", "was_blocked", "customer", "incumbent_score"} & set(
        finished.tables.transform.names
    )
    train = stored.split == "train"
    ranks = (source.amount[train].rank() - 0.5) / train.sum()
    np.testing.assert_allclose(norm.cdf(stored.amount[train]), ranks, atol=0.001)


def test_weights_give_the_known_fraud_rate(prepare):
    # 1,000,000 training rows: 10,000 blocked with 5,000 frauds, 990,000 allowed with 2,000, and a 2% CG.
    sizes = [5_000, 5_000, 2_000, 988_000]
    blocked, fraud = np.repeat([True, True, False, False], sizes), np.repeat([1.0, 0, 1, 0], sizes)
    in_cg = np.arange(1_000_000) % 50 == 0
    train = pd.DataFrame(
        {"blocked": blocked, "cg": in_cg, "y": np.where(blocked & ~in_cg, np.nan, fraud), "day": 0}
    )
    later = pd.DataFrame({"blocked": False, "cg": True, "y": [0.0, 1, 0, 1], "day": [1, 1, 2, 2]})
    rows = pd.concat([train, later], ignore_index=True).assign(n=np.arange(1_000_004), x=1.0)
    roles = {
        "label": "y",
        "id": "n",
        "time": "day",
        "time_format": "days",
        "control_group": "cg",
        "blocked": "blocked",
    }
    _, tables = prepare(rows, roles, split={"valid_from": "1970-01-02", "test_from": "1970-01-03"})
    assert weighted_fraud_rate(tables) == pytest.approx(0.007, rel=1e-9)
    assert tables.manifest["selection"]["total"] == pytest.approx(1_000_000)


def test_without_the_decision_weights_recover_the_true_fraud_rate(prepare):
    rows = simulated(n_rows=200_000, n_features=12, fraud_rate=0.02, block_rate=0.03, cg_rate=0.1).to_pandas()
    roles = ROLES | {"blocked": None, "exclude": ["was_blocked", "true_fraud"]}
    _, tables = prepare(rows, roles, split=QUICK["split"])
    truth = rows.true_fraud[rows.ts < QUICK["split"]["valid_from"]].mean()
    assert tables.manifest["selection"]["method"] == "features"
    assert tables.manifest["selection"]["fraud_rate"] < 0.7 * truth
    assert weighted_fraud_rate(tables) == pytest.approx(truth, rel=0.1)


def test_validation_weights_follow_a_changed_rate_and_partial_labels_leave_the_choice_to_the_cg(
    prepare, finished, frame
):
    draw = np.random.default_rng(0).random((2, len(frame)))
    frame["in_cg"] &= (frame.ts < QUICK["split"]["valid_from"]) | (draw[0] < 0.5)
    known = frame.in_cg | (~frame.was_blocked & ((frame.is_fraud == 1) | (draw[1] < 0.1)))
    config, tables = prepare(frame.assign(is_fraud=frame.is_fraud.where(known)), ROLES, split=QUICK["split"])
    valid = stored_rows(config).query("split == 'valid'")
    assert valid.weight.sum() == pytest.approx(len(valid), rel=0.05)
    assert (choice_rows(finished.tables).name, choice_rows(tables).name) == ("labelled", "cg")
    assert any("depend on its outcome" in check["message"] for check in tables.manifest["checks"])


def trained_artefacts(plan):
    stages = [work.stage(plan.tables) for work in plan.work(Work)] + [plan.tables.stage]
    bundle = json.loads(Path(plan.config.workdir, "model/manifest.json").read_text())
    return [
        {name: checksum for name, checksum in manifest["files"].items() if name != "test_scores.npy"}
        for manifest in [stage.manifest for stage in stages] + [bundle]
    ]


def test_scrambling_the_test_period_changes_no_trained_artefact(prepare, finished, frame):
    late, rng = frame.ts >= TEST_FROM, np.random.default_rng(0)
    for column in frame.columns.difference(["txn", "ts"]):
        frame.loc[late, column] = rng.permutation(frame.loc[late, column])
    frame.loc[late, "amount"] *= 1000
    frame.loc[late, "channel"] = "new"
    plan = Plan.of(*prepare(frame.drop(frame.index[late][::7]), SAME_AS_FINISHED, **QUICK))
    train_here(plan)
    results = publish_report(plan)

    before = json.loads(Path(finished.config.workdir, "results.json").read_text())
    assert trained_artefacts(plan) == trained_artefacts(finished)
    assert (results["recommended"], results["selection"]) == (before["recommended"], before["selection"])
    assert results["models"][0]["test_ap"] < before["models"][0]["test_ap"] / 2


def test_an_untidy_unsorted_csv_gives_the_same_tables_in_the_same_order(
    build, finished, frame, tmp_path, monkeypatch
):
    monkeypatch.setattr(write, "CELLS_PER_FILE", 20_000)
    frame["is_fraud"] = frame.is_fraud.map({1: " Yes", 0: "no"})
    frame["ts"] = frame.ts.dt.tz_convert("Asia/Tokyo")
    frame.sample(frac=1, random_state=0).to_csv(
        tmp_path / "t.csv", sep=";", na_rep="NA", encoding="utf-8-sig"
    )
    config = configure(tmp_path, SAME_AS_FINISHED | {"source": "t.csv"}, **QUICK)
    tables = build(config)
    pd.testing.assert_frame_equal(stored_rows(config), stored_rows(finished.config))
    assert len(tables.files("no_cg", "train")) > 1
    assert read_columns(tables, Rows("all", "train")) == read_columns(finished.tables, Rows("all", "train"))
    assert sorted(path.name for path in (tmp_path / "run/tables").iterdir() if path.is_dir()) == [
        "cg",
        "no_cg",
        "unlabelled",
    ]


def test_a_fully_labelled_delta_table_with_no_id_and_odd_names_is_all_control_group(build, tmp_path):
    rng = np.random.default_rng(0)
    label = rng.integers(0, 2, 600)
    columns = {
        "label": rng.integers(0, 3, 600),
        "a.b, `c`": rng.choice(["x", "y"], 600),
        "Größe": 1.0,
        "leak": label,
    }
    write_deltalake(tmp_path / "delta", pd.DataFrame(columns | {"is fraud?": label}))
    config = configure(tmp_path, {"source": "delta", "label": "is fraud?", "known_in_advance": "leak"})
    tables, stored = build(config), stored_rows(config)
    assert stored.index.is_unique
    assert (set(stored.table), set(stored.weight), stored.label.sum()) == ({"cg"}, {1.0}, label.sum())
    assert stored.split.value_counts(normalize=True)["train"] == pytest.approx(0.6, abs=0.07)
    assert "leak" in tables.transform.names
    arms = Plan.of(config.model_copy(update={"models": PAPER_ARMS}), tables)
    assert len({fit.work for fit in arms.fits}) == 3  # the seeds
    assert Plan.of(config, tables).work(Imputing) == {}


def test_with_no_control_group_none_is_invented(prepare, frame):
    roles = {"label": "is_fraud", "id": "customer", "duplicate_ids": "keep", "entity": "customer"}
    config, tables = prepare(frame.drop(columns=["in_cg", "was_blocked"]), roles, **QUICK | {"split": {}})
    stored = stored_rows(config)
    assert (set(stored.table), len(stored)) == ({"no_cg", "unlabelled"}, len(frame))
    assert stored.groupby("id").split.nunique().max() == 1
    plan = Plan.of(config, tables)
    assert (is_unbiased(tables), plan.baseline) == (False, "lgbm-imputed")
    train_here(plan)
    results = publish_report(plan)
    assert "labelled traffic only" in results["verdict"][-1]
    assert not next(check for check in results["checks"] if check["check"] == "Ids are distinct")["passed"]
    assert list(results["left_out"]) == ["ts"]


def test_a_logged_probability_weighs_training_and_evaluation(prepare, traffic):
    rows = traffic.to_pandas()
    rows["p"] = np.where(rows.was_blocked, 0.25, np.where(rows.amount > rows.amount.median(), 0.9, 0.5))
    rows["is_fraud"] = rows.pop("true_fraud").where(np.random.default_rng(0).random(len(rows)) < rows.p)
    rows["wait"] = pd.to_timedelta(np.arange(len(rows)) % 5, "s")
    rows["ts"] = rows.ts.astype("datetime64[ns, UTC]")
    config, tables = prepare(rows, {"label": "is_fraud", "id": "txn", "time": "ts", "label_probability": "p"})
    labelled = stored_rows(config).dropna(subset="label")
    np.testing.assert_allclose(labelled.weight, 1 / rows.set_index("txn").p[labelled.index])
    assert labelled.split.value_counts(normalize=True)["test"] == pytest.approx(0.2, abs=0.02)
    assert tables.transform.numerical[-1].knots == [0, 1, 2, 3, 4]  # a duration, in seconds
    assert evaluation_rows(tables, "test") == Rows("labelled", "test", weighted=True)


def test_outcomes_are_joined_as_of_a_date_and_a_late_one_changes_nothing(prepare, frame, tmp_path):
    as_of, days = datetime(2024, 3, 25, tzinfo=UTC), np.random.default_rng(0).integers(0, 12, len(frame))
    frame["txn"] = 12_345_678 + np.arange(len(frame))
    outcomes = frame[["txn", "is_fraud"]].assign(at=frame.ts + pd.to_timedelta(days, "D")).dropna()
    first_thought = outcomes[outcomes.is_fraud == 1].assign(
        is_fraud=0.0, at=lambda o: o["at"] - timedelta(hours=1)
    )
    late = outcomes.assign(is_fraud=1 - outcomes.is_fraud, at=as_of + timedelta(seconds=1))
    roles = ROLES | {
        "outcomes": {"source": "o.parquet", "known_at": "at"},
        "as_of": "2024-03-25",
        "label_delay": "5d",
    }
    runs = []
    for known in ([outcomes, first_thought], [late, outcomes, first_thought]):
        pq.write_table(
            pa.Table.from_pandas(pd.concat(known).astype({"txn": float}), preserve_index=False),
            tmp_path / "o.parquet",
        )
        config, tables = prepare(frame, roles, split=QUICK["split"] | {"gap": "2d"})
        runs.append(stored_rows(config))
    pd.testing.assert_frame_equal(*runs)

    source = frame.set_index("txn").loc[runs[0].index]
    arrived = (
        pd.concat([outcomes, first_thought])
        .query("at <= @as_of")
        .sort_values("at")
        .groupby("txn")
        .is_fraud.last()
    )
    np.testing.assert_array_equal(
        runs[0].label, arrived.reindex(source.index).where(source.ts <= as_of - timedelta(5))
    )
    assert len(source) + tables.manifest["rows_in_gaps"] == (frame.ts <= as_of).sum()
    assert not source.ts.between(TEST_FROM - timedelta(2), TEST_FROM, inclusive="left").any()


def last_row(frame, column, value):
    return frame.assign(**{column: [*frame[column].astype("string")[:-1], value]})


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: last_row(f, "is_fraud", "maybe"), r"'is_fraud' holds 'maybe'.*data\.positive"),
        (lambda f: last_row(f, "in_cg", "perhaps"), "'in_cg' holds 'perhaps'"),
        (lambda f: last_row(f, "ts", "11/7/2017"), r"'11/7/2017'.*data\.time_format"),
        (
            lambda f: last_row(f, "txn", f.txn[0]),
            r"'txn' has 1 duplicate ids, such as '.+'.*data\.duplicate_ids",
        ),
        (lambda f: last_row(f, "amount", "free"), "'amount' holds numbers, but 'free'"),
        (lambda f: f.assign(is_fraud=f.is_fraud.where(f.ts < TEST_FROM, 0)), "test split has no fraud"),
        (lambda f: f.assign(was_blocked=f.was_blocked & ~f.in_cg), "would have been"),
        (lambda f: f.assign(in_cg=False), "no labelled row"),
        (lambda f: f.drop(columns="in_cg"), "data.control_group names the column 'in_cg'"),
        (lambda f: f[:0], "no rows"),
    ],
)
def test_bad_data_is_refused_before_anything_is_written(prepare, frame, tmp_path, spoil, message):
    with pytest.raises(InputError, match=message):
        prepare(spoil(frame), ROLES, split=QUICK["split"])
    assert not (tmp_path / "run").exists()


def test_the_drivers_sample_stays_within_its_bytes_however_long_the_text(spark, monkeypatch):
    monkeypatch.setattr(fit, "MAX_SAMPLE_BYTES", 1_000_000)
    columns = [
        "id as _key",
        "'train' as split",
        "repeat('x', 5000) as raw_0",
        "array_repeat(id, 500) as raw_1",
    ]
    others = [f"0 as {name}" for name in ("label", "_table", "_blocked", "_mature", "_time")]
    sample = fit.draw_sample(spark.range(5000).selectExpr(*columns, *others), 5000, ["note", "history"])
    assert sample.nbytes == pytest.approx(1_000_000, rel=0.25)
