import shutil
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fraud_models import load_bundle
from fraud_models.bundle.manifest import Contents
from fraud_models.config.strategies import STRATEGIES
from fraud_models.data.tables.rows import Rows, count, read_columns
from fraud_models.data.tables.tables import FORMAT, SPLITS, TABLES
from fraud_models.errors import InputError
from fraud_models.lifecycle.day_checks import FeatureChecks, check_skill, check_training
from fraud_models.lifecycle.days import Days
from fraud_models.lifecycle.learning_schedule import LearningSchedule
from fraud_models.lifecycle.plan import train_here
from fraud_models.lifecycle.releases import Releases
from fraud_models.lifecycle.removal.erase import erase
from fraud_models.lifecycle.replay import Replay
from fraud_models.lifecycle.update import update
from fraud_models.storage.delta import open_delta, was_compacted
from fraud_models.storage.layout import BACKTEST, DAILY
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage
from tests.daily_support import NO_ROWS, START, backtest_scores, day, pipeline
from tests.fraud_models.bundle.kept import FOLDER
from tests.support import compact


def assert_scores_as_in_the_backtest(workdir, replayed, rows, name, today, atol=1e-4):
    expected = backtest_scores(replayed.config, name).query("date == @today")
    bundle = load_bundle(Path(workdir) / "model")
    assert bundle.manifest["lineage"]["day"] == str(today)
    assert len(expected) > 100
    np.testing.assert_allclose(
        bundle.score(rows.set_index("txn").loc[expected.index]), expected.score, atol=atol
    )


def files(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def stored_times(workdir):
    return pd.concat(pd.read_parquet(file)._time for file in Path(workdir).rglob("*.parquet"))


@pytest.mark.parametrize("name", [name for name, strategy in STRATEGIES.items() if not strategy.tuned])
def test_every_strategy_resumes_from_its_saved_state_to_the_backtests_scores(
    spark, replayed, rows, tmp_path, name
):
    """The backtest's tables stand in for those that updates would have built."""
    config = pipeline(spark, tmp_path, None, strategy=name).config
    shutil.copytree((replayed.workdir / "backtest/tables").path, tmp_path / "run/daily/tables")
    for today in (day(9), day(10), day(15)):
        Stage(Location(tmp_path / "run/daily/tables")).amend(end=str(today))
        # The gate would refuse some windows of this small table.
        update(config, today, train_here, force=True)
        assert_scores_as_in_the_backtest(config.workdir, replayed, rows, name, today)


@pytest.mark.parametrize(("name", "kept"), [("diverse-transfer", 3), ("window-lgbm", 6)])
def test_daily_updates_equal_the_backtest_with_expired_rows_gone(spark, replayed, rows, tmp_path, name, kept):
    """They pass a day with no fraud and one with no rows, and catch up on missed days."""
    previous = None
    for today in (START, day(10), day(11), day(14)):
        # The source holds no row from the future, and none that the last update had let expire.
        oldest = day(previous.day - kept) if previous else date.min
        source = rows[(rows.ts.dt.date >= oldest) & (rows.ts.dt.date < today)]
        daily = pipeline(spark, tmp_path, source, strategy=name, retention=f"{kept}d")
        daily.update(today, force=today == day(10))  # a day with no fraud looks like a stalled feed
        assert_scores_as_in_the_backtest(daily.config.workdir, replayed, rows, name, today)
        assert (
            day(today.day - kept)
            <= stored_times(daily.config.workdir).min().date()
            <= day(today.day - kept + 1)
        )
        previous = today
    before = files(tmp_path / "run")
    daily.update(day(14), force=False)
    daily.update(day(12), force=False)
    assert files(tmp_path / "run") == before


@pytest.fixture(scope="module")
def updated(spark, rows, tmp_path_factory):
    """Updated for the 12th, over the model of a run."""
    folder = tmp_path_factory.mktemp("updated")
    shutil.copytree(FOLDER / "trees", folder / "run/model")
    pipeline(spark, folder, rows, strategy="window-lgbm").update(day(12), force=True)  # it has other columns
    return folder


@pytest.fixture
def copy(updated, tmp_path):
    return shutil.copytree(updated, tmp_path / "copy")


def published_day(folder):
    return load_bundle(folder / "run/model").manifest["lineage"].get("day")


@pytest.mark.parametrize("erasing", [False, True])
def test_updates_go_on_after_another_tool_has_compacted_the_tables(spark, replayed, rows, copy, erasing):
    daily = pipeline(spark, copy, None, strategy="window-lgbm")
    for table in TABLES:
        compact(copy / "run/daily/tables" / table)
    gone = rows.txn[rows.in_cg & (rows.ts.dt.date == day(1))][: int(erasing)].tolist()
    if erasing:
        erase(daily.config, gone, [])
    daily.update(day(13), force=False)

    # The days from the erased row on are learned again without it, which moves the calibration a little.
    assert_scores_as_in_the_backtest(
        copy / "run", replayed, rows, "window-lgbm", day(13), 0.05 if erasing else 1e-4
    )
    tables = Days.open(daily.config, DAILY).tables
    assert not any(was_compacted(open_delta(tables.stage.folder / table)) for table in TABLES)
    for date_, expected in rows[~rows.txn.isin(gone)].groupby(rows.ts.dt.date):
        if date_ < day(13):
            stored = read_columns(tables, whole_day := Rows("all", str(date_)), ["id"])["id"].to_pylist()
            assert sorted(stored) == sorted(expected.txn)
            assert count(tables, whole_day) == len(expected)


def dying(method, allowed):
    def call(*arguments):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        method(*arguments)

    return call


def test_an_update_that_stops_at_any_write_leaves_a_whole_model_and_can_be_rerun(
    spark, replayed, rows, copy, monkeypatch
):
    daily = pipeline(spark, copy, None, strategy="window-lgbm")
    daily.start("spark_jobs.build_days", [f"--as-of={day(13)}"], "")
    loaded, n_allowed, seen = shutil.copytree(copy / "run", copy / "loaded"), 0, set()
    while True:
        shutil.rmtree(copy / "run")
        shutil.copytree(loaded, copy / "run")
        with monkeypatch.context() as patch:
            allowed = iter(range(n_allowed))
            for method in ("write", "delete"):
                patch.setattr(Location, method, dying(getattr(Location, method), allowed))
            try:
                daily.update(day(13), force=False)
                break
            except KeyboardInterrupt:
                n_allowed += 1
        seen.add(published_day(copy))
        daily.update(day(13), force=False)
        assert_scores_as_in_the_backtest(copy / "run", replayed, rows, "window-lgbm", day(13))
        assert not (copy / "run/model/incoming").exists()
    assert seen == {"2024-01-12", "2024-01-13"}


def test_bad_labels_keep_the_last_model_until_the_source_is_corrected(spark, replayed, rows, copy):
    flipped = rows.assign(is_fraud=rows.is_fraud.mask(rows.ts.dt.date == day(10), 1 - rows.is_fraud))
    before = files(copy / "run/model")
    with pytest.raises(InputError, match=r"of 2024-01-10 is labelled fraud.*daily\.skip"):
        pipeline(spark, copy, flipped, strategy="window-lgbm").update(day(13), force=False)
    assert files(copy / "run/model") == before

    skipping = shutil.copytree(copy, copy.parent / "skipping")
    config = pipeline(spark, skipping, None, strategy="window-lgbm", skip=["2024-01-10"]).config
    update(config, day(13), train_here)
    assert Releases.open(config).current().manifest["lineage"]["learned"][1] == "2024-01-09"

    pipeline(spark, copy, rows, strategy="window-lgbm").update(day(13), force=False)
    assert_scores_as_in_the_backtest(copy / "run", replayed, rows, "window-lgbm", day(13))


def test_the_other_checks_pass_usual_days_and_name_unusual_ones(replayed, tmp_path):
    days = Days.open(replayed.config, BACKTEST)
    days = replace(days, tables=replace(days.tables, stages=Location(tmp_path)))
    replay = Replay(LearningSchedule.fixed("window-lgbm", days), train_here).begin(START)
    while replay.day < day(16):
        new = replay.advance()
        assert (check_skill(new), check_training(new, replay), FeatureChecks(days).of(new.day)) == (None,) * 3
    shuffled = replace(new.scored, label=np.random.default_rng(0).permutation(new.scored.label))
    assert "look random" in check_skill(replace(new, scored=shuffled))
    replay.model = replace(replay.model, members=[replay.model.members[0] | {"weight": -1.0}])
    assert "took the AP" in check_training(new, replay)
    days.tables.manifest["missing"][0] = -0.6
    assert "'amount' is missing" in FeatureChecks(days).of(new.day)


def test_a_rollback_returns_to_the_earlier_model_and_outlasts_a_retry(spark, replayed, rows, copy):
    daily = pipeline(spark, copy, None, strategy="window-lgbm")
    daily.update(day(13), force=False)
    daily.roll_back()
    daily.update(day(13), force=False)
    assert published_day(copy) == "2024-01-12"
    daily.update(day(14), force=False)
    assert_scores_as_in_the_backtest(copy / "run", replayed, rows, "window-lgbm", day(14))
    daily.roll_back()
    daily.roll_back()
    assert Contents.read(Location(copy / "run/model")) == Contents.read(Location(FOLDER / "trees"))
    with pytest.raises(InputError, match="no earlier model"):
        daily.roll_back()


def test_a_source_that_is_late_gives_no_label_before_its_time(spark, replayed, rows, copy):
    late = pipeline(spark, copy, rows[rows.ts.dt.date < day(13)], strategy="window-lgbm")
    late.update(day(15), force=False)
    assert published_day(copy) == "2024-01-13"
    late.roll_back()
    late.update(day(15), force=False)
    assert published_day(copy) == "2024-01-12"

    # The day that was withdrawn has left the source, whose columns and roles have changed a little too.
    rest = rows[rows.ts.dt.date > day(10)].assign(new=1)
    pipeline(spark, copy, rest, {"segment": "channel"}, strategy="window-lgbm").update(day(16), force=False)
    assert_scores_as_in_the_backtest(copy / "run", replayed, rows, "window-lgbm", day(16))


def test_a_day_without_labels_or_a_feature_is_refused_even_in_a_catch_up(spark, rows, copy):
    dates = rows.ts.dt.date
    broken = rows.assign(
        is_fraud=rows.is_fraud.mask(dates == day(10)), amount=rows.amount.mask(dates == day(13))
    )
    with pytest.raises(InputError, match="No row of 2024-01-10 has a label"):
        pipeline(spark, copy, broken, strategy="window-lgbm").update(day(16), force=False)
    with pytest.raises(InputError, match="'amount' is missing in 100% of the rows of 2024-01-13"):
        pipeline(spark, copy, None, strategy="window-lgbm", skip=["2024-01-10"]).update(day(16), force=False)
    pipeline(spark, copy, None, strategy="window-lgbm").update(day(16), force=True)
    assert published_day(copy) == "2024-01-16"


def test_a_column_that_sticks_at_one_value_is_refused_unless_that_is_its_nature(spark, rows, tmp_path):
    dates, step = rows.ts.dt.date, np.arange(len(rows))
    rows = rows.assign(weekend=rows.ts.dt.weekday > 4, counter=step, channel=rows.channel.astype(str))
    renamed = rows.assign(channel=rows.channel.mask(dates == day(12), "new " + rows.channel))
    opened = partial(pipeline, spark, tmp_path, strategy="window-lgbm")
    opened(renamed.assign(amount=rows.amount.mask(dates == day(15), 0))).update(day(15), force=False)
    with pytest.raises(InputError, match="'amount' has one value in 100% of the rows of 2024-01-15"):
        opened(None).update(day(16), force=False)
    opened(None, skip=["2024-01-15"]).update(day(17), force=False)
    assert published_day(tmp_path) == "2024-01-17"


def test_with_only_a_time_and_no_delay_an_empty_day_changes_nothing(spark, rows, tmp_path):
    bare = dict.fromkeys(["id", "entity", "control_group", "blocked"]) | {"label_delay": "0", "exclude": []}
    source = rows[["ts", "is_fraud", "amount", "channel"]]
    daily = pipeline(spark, tmp_path, source, bare, retention="1d")
    for today in (NO_ROWS, day(9), day(10)):
        daily.update(today, force=False)
        assert load_bundle(tmp_path / "run/model").manifest["calibrated_for"] == "labelled traffic"
    assert published_day(tmp_path) == "2024-01-10"


def test_an_update_says_so_while_its_model_is_not_calibrated(spark, rows, tmp_path, capsys):
    daily = pipeline(spark, tmp_path, rows, strategy="static")
    for today, calibrated in ((START, False), (day(12), True)):
        daily.update(today, force=False)
        assert ("Too few frauds have been scored" in capsys.readouterr().out) != calibrated


def test_the_state_of_format_1_carries_on(spark, rows, tmp_path):
    shutil.copytree(FOLDER.parent / "daily_format_1/daily", tmp_path / "run/daily")
    pipeline(spark, tmp_path, rows).update(day(12), force=False)  # which names no strategy
    assert load_bundle(tmp_path / "run/model").name == "incremental-transfer"
    expected = pd.read_csv(FOLDER.parent / "daily_format_1/scores.csv", index_col="txn").score
    scores = load_bundle(tmp_path / "run/model").score(rows.set_index("txn").loc[expected.index])
    # A later release may learn a little differently, but not from scratch.
    np.testing.assert_allclose(scores, expected, atol=0.05)


def test_the_tables_and_the_trees_state_of_0_3_0_carry_on(spark, rows, tmp_path):
    shutil.copytree(FOLDER.parent / "release_0_3_0", tmp_path / "run")
    source = rows.drop(columns=["amount", "ip_risk", "merchant"]).iloc[::5]
    daily = pipeline(spark, tmp_path, source, retention="6d")
    daily.update(day(12), force=False)
    manifest = load_bundle(tmp_path / "run/model").manifest
    assert (manifest["name"], manifest["lineage"]["learned"]) == ("window-lgbm", ["2024-01-06", "2024-01-09"])

    shutil.rmtree(tmp_path / "run/tables")  # which the retention has thinned
    shutil.copytree(FOLDER.parent / "release_0_3_0/tables", tmp_path / "run/tables")
    single_stages = pipeline(spark, tmp_path, None, {"source": "/data/traffic.parquet"}, {"refit": False})
    assert count(single_stages.plan().tables, Rows("all", SPLITS)) == len(source)
    single_stages.run(["tune", "report"])
    assert load_bundle(tmp_path / "run/model").name == "lgbm-imputed"


def test_changed_settings_a_future_day_and_a_short_retention_are_refused(spark, copy):
    with pytest.raises(InputError, match=r"daily\.strategy has changed"):
        pipeline(spark, copy, None, strategy="static").update(day(13), force=False)
    with pytest.raises(InputError, match="'amount', which is no longer a feature"):
        pipeline(spark, copy, None, {"exclude": ["amount"]}, strategy="window-lgbm").update(
            day(13), force=False
        )
    with pytest.raises(InputError, match="has not begun"):
        pipeline(spark, copy, None, strategy="window-lgbm").update(date(2999, 1, 1), force=False)
    with pytest.raises(InputError, match=r"reads the last 6 days.*daily\.retention"):
        pipeline(spark, copy, None, strategy="window-lgbm", retention="5d")
    assert Days.open(pipeline(spark, copy, None).config, DAILY).end == day(12)


def test_daily_tables_of_a_later_format_are_refused_and_left_alone(spark, copy):
    Stage(Location(copy / "run/daily/tables")).amend(format=FORMAT + 1)
    before = files(copy / "run/daily")
    with pytest.raises(InputError, match="later release"):
        pipeline(spark, copy, None, strategy="window-lgbm", retention="6d").update(day(17), force=False)
    assert files(copy / "run/daily") == before
