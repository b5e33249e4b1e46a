"""From a raw log through a run, live scoring, updates, erasure and retention."""

import copy
import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.in_process import InProcess
from fraud_models import HistoryWarning, InputError, StoreError, load_bundle
from fraud_models.bundle.bundle import Bundle
from fraud_models.bundle.past import open_past
from fraud_models.data.batch import Batch
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.sources.source import Source
from fraud_models.data.tables.rows import Rows, batches, count, read_columns
from fraud_models.data.tables.tables import Tables
from fraud_models.lifecycle.day_checks import FeatureChecks
from fraud_models.lifecycle.days import Days
from fraud_models.lifecycle.loading import Load
from fraud_models.lifecycle.refit import Candidate
from fraud_models.simulator.payment_log import payment_log
from fraud_models.storage.layout import BACKTEST, DAILY
from fraud_models.storage.location import Location
from spark_jobs.build_days import build_days
from spark_jobs.score import score
from tests.daily_support import SETTINGS, backtest_scores, day, pipeline
from tests.history_support import assert_close, batch, everything_in
from tests.support import configure, tabfraud

DATA = {"history": ["card", "merchant"], "amount": "amount", "entity": "card", "exclude": ["true_fraud"]}


def log():
    """30 days, with an account's opening, a later refund, and a device that is wide but no key."""
    rows, rng = payment_log(15_000, 30).to_pandas(), np.random.default_rng(0)
    age = pd.to_timedelta(rng.uniform(0, np.where(rows.true_fraud, 300, 600)), "D")
    # Thieves have devices of their own, each too rare for a vocabulary.
    device = np.where(rows.true_fraud, rng.integers(100, size=len(rows)), rng.integers(100, 5000, len(rows)))
    return rows.assign(
        opened=(rows.ts - age).dt.strftime("%Y-%m-%d"),
        refunded=(rows.ts + pd.Timedelta(days=3)).where(rows.true_fraud == 1),
        device=[f"device-{n}" for n in device],
    )


ROWS = log()
DAYS = ROWS.ts.dt.day
LATER = ROWS[DAYS >= 25]


def opened(spark, folder, rows=None, data=None, settings=None, **daily):
    return pipeline(spark, folder, rows, DATA | (data or {}), settings, **daily)


def model(folder, **options):
    return load_bundle(folder / "run/model", **options)


def replayed(bundle, rows):
    scores = []
    for row in rows.to_dict("records"):
        scores.append(bundle.score(row))
        bundle.record_payment(row)
        if not np.isnan(row["is_fraud"]):
            bundle.record_outcome(row["txn"], row["is_fraud"])
    return scores


def assert_stored_as_scored(tables, period, bundle, of_history_only=False):
    rows = Rows("all", period)
    raw = ROWS.set_index("txn").loc[read_columns(tables, rows, ["id"])["id"].to_pylist()]
    scored = bundle.transform.apply(bundle.deriving.batch(batch(raw)))[0]
    stored = np.concatenate([each.numbers for each in batches(tables.seen_through(bundle.transform), rows)])
    wanted = [not of_history_only or "device" not in each.name for each in bundle.transform.numerical]
    np.testing.assert_allclose(stored[:, wanted], scored[:, wanted], atol=1e-5)


@pytest.fixture(scope="module")
def ran(spark, tmp_path_factory):
    opened(spark, folder := tmp_path_factory.mktemp("ran"), ROWS[DAYS < 25]).run()
    return folder


@pytest.fixture
def own(ran, tmp_path):
    return shutil.copytree(ran, tmp_path / "copy")


def test_the_model_finds_what_only_history_shows_and_names_it_in_words(ran):
    bundle, results = model(ran, history=ROWS), json.loads((ran / "run/results.json").read_text())
    decided = bundle.decide(LATER, reasons=True)
    assert average_precision_score(LATER.true_fraud, decided.score) > 0.6
    assert any(" with this merchant" in reason for reason in decided.reason_1.dropna())
    assert {"days since opened", "fraud rate with this device"} <= set(bundle.transform.names)
    assert set(bundle.columns) == {"ts", "card", "merchant", "amount", "opened", "device"}
    assert "after the payment" in results["left_out"]["refunded"]
    assert "the past of this card" in (ran / "run/report.html").read_text()
    assert not bundle.drift(LATER).flags
    assert any("with this card" in str(flag) for flag in bundle.drift(LATER.assign(card="new")).flags)


def test_training_the_command_spark_and_a_live_replay_agree(spark, ran, own):
    plan = opened(spark, ran).plan()
    tested = Candidate.of(plan).tested_bundle
    assert_stored_as_scored(
        plan.tables, ("valid", "test"), Bundle(tested, past=open_past(tested, None, ROWS, None))
    )

    ROWS.to_csv(own / "log.csv", index=False)
    LATER.to_parquet(own / "later.parquet", index=False)
    done = tabfraud(
        "score", "run/model", "later.parquet", "-o", "scores.csv", "--history", "log.csv", cwd=own
    )
    assert (done.returncode, done.stderr) == (0, "")
    expected = pd.read_csv(own / "scores.csv").score
    tables = [Source.open(str(own / name)) for name in ("later.parquet", "log.csv")]
    score(spark, model(own)._contents, tables[0], Location(own / "scores"), reasons=False, log=tables[1:])
    assert_close(
        spark.read.format("delta").load(str(own / "scores")).toPandas().sort_values("txn").score, expected
    )
    elsewhere = load_bundle(shutil.copytree(own / "run/model", own / "elsewhere"))
    assert_close(replayed(elsewhere, LATER), expected)


def test_the_store_is_only_read_refuses_old_rows_and_is_never_missed_in_silence(own):
    bundle, soon = model(own), LATER[:5]
    each = [bundle.score(row) for row in soon.to_dict("records")]
    for same in (bundle, copy.deepcopy(bundle), pickle.loads(pickle.dumps(bundle))):
        assert_close(same.score(soon), each)
    assert len(bundle.decide(soon[:0], reasons=True)) == 0
    with pytest.warns(HistoryWarning, match="stale"):
        bundle.score(LATER)
    done = tabfraud("score", "run/model", "traffic.parquet", "-o", "scores.csv", cwd=own)
    assert (done.returncode, "--history TABLE" in done.stderr, (own / "scores.csv").exists()) == (
        2,
        True,
        False,
    )
    next((own / "run/model").glob("history-*.sqlite")).unlink()
    with pytest.raises(StoreError, match="missing"):
        model(own).score(soon)


def test_updates_from_new_days_alone_keep_the_past_and_what_was_recorded_live(spark, own):
    serving = model(own)
    opened(spark, own).update(day(25), force=False)
    replayed(serving, ROWS[DAYS.between(25, 28)])
    daily = opened(spark, own, ROWS[DAYS.between(23, 27)])
    daily.update(day(28), force=False)
    whole = model(own, history=ROWS)
    assert whole.manifest["lineage"]["day"] == str(day(28))
    days = tuple(str(day(number)) for number in range(23, 28))
    assert_stored_as_scored(Tables.open(daily.config, DAILY), days, whole, of_history_only=True)
    assert_close(replayed(model(own), ROWS[DAYS == 29]), whole.score(ROWS[DAYS == 29]))
    assert whole.deriving.tallies._n_rows == (DAYS < 28).sum()

    # The labels that only the withdrawn update had passed no longer count, unless they were recorded live.
    daily.roll_back()
    passed = ROWS.assign(is_fraud=ROWS.is_fraud.where(~DAYS.between(23, 27)))
    assert_close(replayed(model(own), ROWS[DAYS == 30]), model(own, history=passed).score(ROWS[DAYS == 30]))


def test_labels_that_the_gate_refuses_and_a_straggler_harm_neither_the_store_nor_the_tables(spark, own):
    probes = ROWS[DAYS == 26]
    opened(spark, own, retention="60d").update(day(25), force=False)
    broken = ROWS[DAYS < 26].assign(is_fraud=ROWS.is_fraud.where(DAYS < 23, 1))
    with pytest.raises(InputError, match="not published"):
        opened(spark, own, broken, retention="60d").update(day(26), force=False)
    unlabelled = ROWS.assign(is_fraud=ROWS.is_fraud.where(DAYS < 23))
    assert_close(replayed(model(own), probes), model(own, history=unlabelled).score(probes))

    daily = opened(spark, own, pd.concat([ROWS[DAYS == 23][:1], probes]), retention="60d")
    with pytest.raises(InputError, match="not published"):
        daily.update(day(27), force=False)
    assert (
        count(Tables.open(daily.config, DAILY), Rows("all", ("2024-01-23", "2024-01-24")))
        == DAYS.between(23, 24).sum()
    )


def test_the_gate_passes_a_day_without_outcomes_and_stops_one_without_a_key(spark, tmp_path):
    rows = ROWS.assign(card=ROWS.card.where(DAYS != 24))
    daily = opened(
        spark, tmp_path, rows[DAYS < 25], start=str(day(15)), skip=[str(day(n)) for n in (18, 19, 20)]
    )
    build_days(spark, Load.of(daily.config, Inputs.open(daily.config), None))
    days = Days.open(daily.config, BACKTEST)
    assert FeatureChecks(days).of(day(22)) is None
    assert "with this card in about the last hour' is missing in 100%" in FeatureChecks(days).of(day(24))


def test_erasure_leaves_a_store_that_it_cannot_fill_and_says_so(spark, own):
    shutil.rmtree(own / "run/tables")
    shutil.rmtree(own / "run/refit")
    with pytest.raises(InputError, match="but not that store"):
        opened(spark, own).erase({"id": [], "entity": ["card-0000001"]}, {"id": None, "entity": None})
    assert len(model(own).score(LATER[:3])) == 3


def test_erasure_and_retention_reach_a_shared_store(spark, tmp_path, redis_address):
    daily = opened(
        spark, tmp_path, ROWS[DAYS < 25], settings={"history_store": redis_address}, retention="20d"
    )
    daily.update(day(25), force=False)
    assert not list((tmp_path / "run/model").glob("history-*"))
    kept, card = ROWS[DAYS.between(5, 25)], LATER.card.iloc[0]
    replayed(model(tmp_path), ROWS[DAYS == 25])
    trace = f"{model(tmp_path).deriving.derivation.history.hasher.value(card, ''):x}".encode()
    assert trace in everything_in(redis_address)

    daily.erase({"id": [], "entity": [card]}, {"id": None, "entity": None})
    assert trace not in everything_in(redis_address)
    probes = ROWS[DAYS == 25].assign(ts=pd.Timestamp(day(26), tz="UTC"))

    def measured(**options):
        return model(tmp_path, **options).deriving.batch(batch(probes)).to_pandas().filter(like=" with this ")

    assert_close(measured(), measured(history=kept[kept.card != card]))
    opened(
        spark,
        tmp_path,
        ROWS[DAYS.between(23, 25)],
        settings={"history_store": redis_address},
        retention="20d",
    ).update(day(26), force=False)
    assert_close(measured(), measured(history=kept[(kept.card != card) & (kept.ts.dt.day >= 6)]))


def test_a_key_that_is_filled_only_for_frauds_stops_the_run_even_if_it_is_no_feature(spark, tmp_path):
    rows = ROWS.assign(analyst=ROWS.merchant.where(ROWS.true_fraud == 1))
    data = {"history": ["analyst"], "exclude": ["true_fraud", "analyst", "device"]}
    with pytest.raises(InputError, match=r"Whether 'analyst' is empty.*data.history"):
        opened(spark, tmp_path, rows, data, {"refit": False}).run(["prepare"])


def test_a_backtest_learns_from_history_and_later_days_change_none_of_its_scores(spark, tmp_path):
    scores = []
    for last in (22, 24):
        (folder := tmp_path / str(last)).mkdir()
        daily = opened(spark, folder, ROWS[last >= DAYS], start=str(day(20)), strategies=["history-lgbm"])
        daily.backtest()
        scores.append(backtest_scores(daily.config, "history-lgbm"))
    pd.testing.assert_frame_equal(scores[0], scores[1].loc[scores[0].index])
    assert (
        "fraud rate with this merchant in about the last day"
        in Days.open(daily.config, BACKTEST).first_transform.names
    )


def test_without_a_time_wide_columns_are_encoded_out_of_fold_and_the_bundle_needs_no_history(spark, tmp_path):
    rows = ROWS[["txn", "device", "true_fraud"]].assign(
        noise=ROWS.device.sample(frac=1, random_state=0).to_numpy()
    )
    rows.to_parquet(tmp_path / "traffic.parquet")
    config = configure(tmp_path, {"label": "true_fraud", "id": "txn"}, **SETTINGS, refit=False)
    run = InProcess(str(tmp_path / "run.yaml"), (), config, spark=spark)
    run.run()
    bundle, tables = model(tmp_path), Tables.open(config)
    assert "fraud rate with this device" in bundle.transform.names
    assert (bundle.columns, bundle.record_payment({})) == (["device", "noise"], False)
    tested = rows.set_index("txn").loc[read_columns(tables, Rows("all", "test"), ["id"])["id"].to_pylist()]
    stored = Batch.concatenate(list(batches(tables, Rows("all", "test"))))
    expected = bundle.calibration(bundle.model.margins(stored.numbers, stored.categories))
    assert_close(bundle.score(tested), expected)
    assert_close([bundle.score(row) for row in tested[:50].to_dict("records")], expected[:50])
    # A rate that held a row's own label would tell the training rows apart far better than later ones.
    learned = Batch.concatenate(list(batches(tables, Rows("all", "train"))))
    rate = bundle.transform.names.index("fraud rate with this device")
    assert (
        abs(
            roc_auc_score(learned.label, learned.numbers[:, rate])
            - roc_auc_score(stored.label, stored.numbers[:, rate])
        )
        < 0.1
    )
