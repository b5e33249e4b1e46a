"""A run, its refit, and the updates that keep its winner current, through the weeks that real feeds have."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from fraud_models import load_bundle
from fraud_models.bundle.bundle import Bundle
from fraud_models.data.tables.rows import Rows, count, read_columns
from fraud_models.errors import InputError
from fraud_models.lifecycle.days import Days
from fraud_models.lifecycle.refit import Candidate
from fraud_models.lifecycle.releases import Releases
from fraud_models.storage.layout import DAILY
from tests.daily_support import day, pipeline

DATA = dict.fromkeys(["control_group", "blocked", "entity"]) | {"exclude": [], "label_delay": "0"}


def payments(n_rows=36_000):
    """30 days. From the 17th, one shop's payments are all fraud; from the 21st, another's, and a vendor scores."""
    rng = np.random.default_rng(1)
    ts, fraud = pd.date_range("2024-01-01", "2024-01-30 23:59", n_rows, tz="UTC"), rng.random(n_rows) < 0.04
    draw, number = rng.random(n_rows), ts.day.to_numpy()
    shop = np.select([(draw < 0.04) & (number >= 17), (draw > 0.97) & (number >= 21)], ["late", "later"], "")
    return pd.DataFrame(
        {
            "txn": np.arange(n_rows),
            "ts": ts.floor("s"),
            "a": rng.normal(size=n_rows) + 1.5 * fraud,
            "b": rng.normal(size=n_rows) + fraud,
            "vendor": np.where(number >= 21, rng.normal(size=n_rows) + 2 * fraud, np.nan),
            "shop": np.where(shop == "", rng.choice(list("pqrs"), n_rows), shop),
            "is_fraud": (fraud | (shop != "")).astype(int),
        }
    )


ROWS = payments()
DAYS = ROWS.ts.dt.day
LATER = ROWS[DAYS >= 28]


def opened(spark, folder, rows=None, data=None, settings=None, **daily):
    return pipeline(spark, folder, rows, DATA | (data or {}), settings, **daily)


def model(folder):
    return load_bundle(folder / "run/model")


def ap(bundle, rows=LATER):
    return average_precision_score(rows.is_fraud, bundle.score(rows))


def stored(daily, number):
    return count(Days.open(daily.config, DAILY).tables, Rows("all", str(day(number))))


@pytest.fixture(scope="module")
def ran(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ran")
    opened(spark, folder, ROWS[DAYS < 20]).run()
    return folder


@pytest.fixture(scope="module")
def updated(spark, ran, tmp_path_factory):
    folder = shutil.copytree(ran, tmp_path_factory.mktemp("updated") / "copy")
    opened(spark, folder).update(day(20), force=False)
    return folder


@pytest.fixture(scope="module")
def undisturbed(spark, updated, tmp_path_factory):
    folder = shutil.copytree(updated, tmp_path_factory.mktemp("undisturbed") / "copy")
    opened(spark, folder, ROWS).update(day(28), force=False)
    return model(folder)


@pytest.fixture
def copy(updated, tmp_path):
    return shutil.copytree(updated, tmp_path / "copy")


def test_the_shipped_model_knows_a_fraud_that_began_in_the_test_period(spark, ran):
    tested, shipped = Bundle(Candidate.of(opened(spark, ran).plan()).tested_bundle), model(ran)
    rows = ROWS[(DAYS >= 20) & (ROWS.shop != "later")]
    late = rows[rows.shop == "late"]
    assert tested.score(late).mean() < 0.2 < 0.5 < shipped.score(late).mean()
    assert ap(shipped, rows) > ap(tested, rows) + 0.15
    assert shipped.score(rows).mean() == pytest.approx(rows.is_fraud.mean(), rel=0.2)


def test_the_report_says_which_rows_the_shipped_model_saw(ran):
    shipped = json.loads((ran / "run/results.json").read_text())["shipped"]
    given = ROWS[DAYS < 20]
    assert (shipped["rows"], shipped["frauds"]) == (len(given), given.is_fraud.sum())
    assert shipped["times"] == [given.ts.min().isoformat(), given.ts.max().isoformat()]
    assert f"{len(given):,} rows" in (ran / "run/report.html").read_text()


def test_a_budget_holds_on_the_new_scale_and_each_release_can_be_undone(spark, ran, tmp_path):
    folder, seals = shutil.copytree(ran, tmp_path / "copy"), [model(ran).manifest]
    rows = ROWS[(DAYS >= 20) & (ROWS.shop != "later")]
    for settings in ({"refit": False}, {"decisions": {"review_budget": 0.05}}):
        daily = opened(spark, folder, None, {"source": str(ran / "traffic.parquet")}, settings)
        daily.run(["report"])
        seals.append(model(folder).manifest)
    assert np.mean(model(folder).decide(rows).decision == "review") == pytest.approx(0.05, rel=0.25)
    assert ["refit" in each["lineage"] for each in seals] == [True, False, True]
    for earlier in reversed(seals[:-1]):
        daily.roll_back()
        assert model(folder).manifest == earlier


def test_a_run_that_learned_nothing_does_not_replace_a_model_that_did(spark, copy):
    before = model(copy).manifest
    daily = opened(spark, copy, ROWS.assign(is_fraud=np.random.default_rng(0).permutation(ROWS.is_fraud)))
    with pytest.raises(InputError, match=r"no better than guessing.*--force"):
        daily.run()
    assert model(copy).manifest == before
    daily.run(force=True)
    assert model(copy).manifest != before


def test_a_column_that_leaks_only_in_the_last_rows_stops_the_refit(spark, tmp_path):
    rows = ROWS.assign(refund=ROWS.is_fraud.where(DAYS >= 27)).drop(columns="vendor")
    with pytest.raises(InputError, match=r"'refund'.*data\.exclude"):
        opened(spark, tmp_path, rows).run(["prepare"])


def test_updates_keep_the_winners_settings_and_learn_new_shops_and_columns(ran, updated, undisturbed):
    first, recipes = (
        model(updated),
        [each.manifest["lineage"]["recipe"] for each in (model(ran), undisturbed)],
    )
    assert (undisturbed.name, recipes[1]) == ("lgbm-imputed", recipes[0])
    assert "vendor" in set(undisturbed.columns) - set(first.columns)
    later = LATER[LATER.shop == "later"]
    assert first.score(later).mean() < 0.7 < 0.9 < undisturbed.score(later).mean()
    assert ap(undisturbed) > ap(first) + 0.05
    assert undisturbed.score(LATER).mean() == pytest.approx(LATER.is_fraud.mean(), rel=0.25)
    old, new = (each.transform.categorical[0].vocabulary for each in (first, undisturbed))
    assert new == [*old, "later"]


def test_a_stalled_feed_is_held_back_and_leaves_no_trace_once_it_is_whole(spark, copy, undisturbed):
    before = model(copy).manifest
    for kept in (0, 10):
        stalled = ROWS.assign(is_fraud=ROWS.is_fraud * ((DAYS < 20) | (ROWS.txn % 100 < kept)))
        with pytest.raises(InputError, match=r"labels of 2024-01-20.* hold \d+ frauds"):
            opened(spark, copy, stalled).update(day(27), force=False)
        assert model(copy).manifest == before
    opened(spark, copy, ROWS).update(day(28), force=False)
    assert ap(model(copy)) == pytest.approx(ap(undisturbed), abs=0.01)


def test_labels_that_are_corrected_after_they_were_learned_are_learned_again(spark, copy, undisturbed):
    opened(spark, copy, ROWS.assign(is_fraud=ROWS.is_fraud * (DAYS < 20))).update(day(27), force=True)
    assert ap(model(copy)) < ap(undisturbed) - 0.2
    opened(spark, copy, ROWS).update(day(28), force=False)
    np.testing.assert_allclose(model(copy).score(LATER), undisturbed.score(LATER), atol=1e-6)


def test_late_rows_make_a_day_whole_and_a_wrong_clock_skips_none(spark, copy):
    daily = opened(spark, copy, ROWS[ROWS.ts < "2024-01-20 03:00Z"])
    daily.update(day(21), force=False)
    assert stored(daily, 20) < (DAYS == 20).sum() / 6
    from_march = ROWS.tail(1).assign(txn=-1, ts=pd.Timestamp("2024-03-01", tz="UTC"))
    opened(spark, copy, pd.concat([ROWS[DAYS < 21], from_march])).update(day(25), force=False)
    assert model(copy).manifest["lineage"]["day"] == "2024-01-21"
    opened(spark, copy, ROWS).update(day(26), force=False)
    assert [stored(daily, n) for n in range(20, 26)] == [(n == DAYS).sum() for n in range(20, 26)]
    assert model(copy).manifest["lineage"]["learned"] == ["2024-01-01", "2024-01-25"]


def test_a_source_that_holds_a_part_of_a_learned_day_loses_no_row(spark, copy, capsys):
    """It begins within the 10th, but for a straggler. The 15th is thin, and the 13th has lost its frauds."""
    rolling = ROWS[
        ((ROWS.ts >= "2024-01-10 01:00Z") & ((DAYS != 15) | (ROWS.txn % 50 == 0))) | (ROWS.txn == 5000)
    ]
    labels = (rolling.is_fraud * (rolling.ts.dt.day != 13)).mask(rolling.txn == 14_000, 1)
    daily = opened(spark, copy, rolling.assign(is_fraud=labels))
    daily.update(day(22), force=False)
    assert "4 day(s), such as 2024-01-15" in capsys.readouterr().out
    days = Days.open(daily.config, DAILY)
    rows = read_columns(days.tables, Rows("all", days.with_rows(day(1), day(30))), ["id"]).to_pandas()
    expected = ROWS[DAYS < 22].set_index("txn").is_fraud.mask(lambda labels: labels.index == 14_000, 1)
    assert rows.astype({"id": int}).set_index("id").label.sort_index().tolist() == expected.tolist()


def test_a_load_that_was_killed_between_its_tables_is_mended(spark, copy, undisturbed, monkeypatch):
    def killed(self, *arguments, **facts):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("spark_jobs.stored_days.StoredDays.commit", killed)
        with pytest.raises(KeyboardInterrupt):
            opened(spark, copy, ROWS).update(day(27), force=False)
    (daily := opened(spark, copy, ROWS[DAYS >= 20])).update(day(28), force=False)
    days = Days.open(daily.config, DAILY)
    ids = read_columns(days.tables, Rows("all", days.with_rows(day(1), day(30))), ["id"])["id"].to_pylist()
    assert sorted(map(int, ids)) == ROWS.txn[DAYS < 28].tolist()
    assert ap(model(copy)) == pytest.approx(ap(undisturbed), abs=0.01)


def test_a_strategy_that_is_clearly_worse_than_the_runs_recipe_is_held_back(spark, ran, tmp_path):
    folder = shutil.copytree(ran, tmp_path / "copy")
    daily = opened(spark, folder, ROWS, strategy="static")
    with pytest.raises(
        InputError, match=r"neither recipe had learned.*\(static\).*\(lgbm-imputed\).*clearly worse"
    ):
        daily.update(day(28), force=False)
    assert model(folder).manifest == model(ran).manifest
    daily.update(day(28), force=True)
    assert [each["passed"] for each in Releases.open(daily.config).stack[-1].findings] == [False, True, True]


def test_a_first_update_checks_its_latest_days_and_its_late_columns(spark, ran, tmp_path):
    folder = shutil.copytree(ran, tmp_path / "copy")
    faults = {
        "stopped arriving": ROWS.assign(is_fraud=ROWS.is_fraud * (DAYS < 20)),
        r"'refund'.*data\.exclude": ROWS.assign(refund=ROWS.is_fraud.where(DAYS >= 26)),
        "needs the earlier days too": ROWS[DAYS >= 24].assign(shop="p"),
    }
    for message, rows in faults.items():
        with pytest.raises(InputError, match=message):
            opened(spark, folder, rows).update(day(29), force=False)
    assert model(folder).manifest == model(ran).manifest


def test_a_later_runs_new_column_stays_and_a_rollback_keeps_the_stored_days(spark, copy):
    rows = ROWS.drop(columns="vendor").assign(
        vendor=np.nan, c=np.random.default_rng(2).normal(size=len(ROWS))
    )
    rows["c"] += 2 * rows.is_fraud
    (daily := opened(spark, copy, rows[DAYS < 21])).run()
    opened(spark, copy, rows).update(day(22), force=False)
    assert ("c" in model(copy).columns, model(copy).manifest["lineage"]["day"]) == (True, "2024-01-22")
    for _ in range(3):
        daily.roll_back()
    assert model(copy).manifest["lineage"]["refit"]
    opened(spark, copy, rows[DAYS >= 22]).update(day(23), force=False)
    assert model(copy).manifest["lineage"]["learned"] == ["2024-01-01", "2024-01-22"]
    with pytest.raises(InputError, match=r"winner reads the last 4 days.*daily\.retention"):
        opened(spark, copy, retention="2d").update(day(24), force=False)


def test_with_retention_and_no_run_only_kept_days_are_learned(spark, tmp_path, capsys):
    daily = opened(spark, tmp_path, ROWS, retention="10d")
    for today in (20, 21):
        daily.update(day(today), force=False)
        manifest = model(tmp_path).manifest
        assert manifest["name"] == "lgbm-imputed"
        assert manifest["lineage"]["learned"] == [str(day(today - 10)), str(day(today - 1))]
    assert "which neither recipe had learned" in capsys.readouterr().out
    assert not (daily.workdir / "daily/stages").files()


def test_a_first_update_asks_when_labels_are_complete(spark, tmp_path):
    daily = opened(spark, tmp_path, ROWS)
    config = json.loads((tmp_path / "run.yaml").read_text())
    del config["data"]["label_delay"]
    (tmp_path / "run.yaml").write_text(json.dumps(config))
    with pytest.raises(InputError, match=r"Set data\.label_delay"):
        type(daily).open(daily.config_file, []).update(day(20), force=False)
