from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from fraud_models.config.schema import Daily
from fraud_models.config.strategies import STRATEGIES
from fraud_models.config.training import Pretraining
from fraud_models.data.tables.rows import Rows
from fraud_models.data.tables.sample import sample_labelled
from fraud_models.errors import InputError
from fraud_models.learners.networks.learners import ENCODER_FILE
from fraud_models.lifecycle.days import Days
from fraud_models.lifecycle.learning_schedule import LearningSchedule
from fraud_models.lifecycle.plan import train_here
from fraud_models.lifecycle.replay import Replay
from fraud_models.report.backtest import gather_backtest
from fraud_models.report.page import render
from fraud_models.storage.layout import BACKTEST
from fraud_models.storage.location import Location
from tests.daily_support import NO_FRAUD, NO_ROWS, START, backtest_scores, day, pipeline


@pytest.fixture(scope="module")
def results(replayed):
    return (replayed.workdir / "backtest.json").read_json()


def with_daily(config, **changes):
    return config.model_copy(update={"daily": Daily(**config.daily.model_dump() | changes)})


def labelled(days, first, last):
    return sample_labelled(days.tables, Rows("labelled", days.with_rows(first, last), weighted=True), 0)


def test_every_strategy_is_measured_on_each_days_control_group(replayed, results, rows):
    assert [strategy["name"] for strategy in results["strategies"]] == list(STRATEGIES)
    for strategy in results["strategies"]:
        scores = rows.join(backtest_scores(replayed.config, strategy["name"]), on="txn", how="inner")
        assert set(scores.txn) == set(rows[rows.in_cg & rows.ts.dt.date.between(START, day(16))].txn)
        expected = {str(d): average_precision_score(g.true_fraud, g.score) for d, g in scores.groupby("date")}
        figures = {each["date"]: each["ap"] for each in strategy["days"]}
        assert figures.pop(str(NO_ROWS)) is None
        assert figures == pytest.approx(expected)
        assert strategy["mean_ap"] > 3 * rows.true_fraud.mean()
    assert len({strategy["mean_ap"] for strategy in results["strategies"]}) == len(STRATEGIES)


def test_the_top_100_is_scaled_to_the_control_group(replayed, results, rows):
    assert results["k"] == pytest.approx(40, abs=3)
    first = rows.join(backtest_scores(replayed.config, "static"), on="txn", how="inner").query(
        "date == @START"
    )
    cards = first.groupby("customer")[["score", "true_fraud"]].max()
    figures = results["strategies"][0]["days"][0]
    assert figures["precision_at_100"] == pytest.approx(
        first.nlargest(results["k"], "score").true_fraud.mean()
    )
    assert figures["card_precision_at_100"] == pytest.approx(
        cards.nlargest(results["k"], "score").true_fraud.mean()
    )


def test_the_report_has_costs_and_rank_tests_or_says_why_not(replayed, results):
    kept = {strategy["name"]: strategy["days_kept"] for strategy in results["strategies"]}
    assert (kept["incremental"], kept["window-net"], kept["history-lgbm"]) == (3, 6, None)
    assert all(s["seconds"] >= s["first_fit_seconds"] > 0 for s in results["strategies"])
    assert (results["tests"]["ap"]["blocks"], len(results["tests"]["ap"]["mean_ranks"])) == (5, 5)
    assert "the critical difference is 2.73" in (replayed.workdir / "backtest.html").read().decode()

    weekly = gather_backtest(Days.open(with_daily(replayed.config, block_days=7), BACKTEST))
    assert (
        "were skipped: they need 5 blocks of 7 days, and there are 1"
        in render("backtest.html.j2", weekly).decode()
    )


def test_the_weights_give_each_day_its_own_size(replayed, rows):
    days = Days.open(replayed.config, BACKTEST)
    for number in (3, 12):
        known, today = labelled(days, day(number), day(number)), rows[rows.ts.dt.date == day(number)]
        assert len(known) == today.is_fraud.count() < len(today)
        assert known.weight.sum() == pytest.approx(len(today), rel=0.03)
    assert labelled(days, NO_FRAUD, NO_FRAUD).label.sum() == 0
    assert labelled(days, day(17), day(18)) is None


def test_too_many_rows_are_thinned_without_bias(replayed, monkeypatch):
    days = Days.open(replayed.config, BACKTEST)
    whole = labelled(days, day(1), day(16))
    monkeypatch.setattr("fraud_models.data.tables.sample.MAX_CELLS", 6 * 4000)
    thin = labelled(days, day(1), day(16))
    assert (thin.label.sum(), len(thin) - thin.label.sum()) == pytest.approx(
        (whole.label.sum(), 2000), rel=0.05
    )
    assert thin.weight.sum() == pytest.approx(whole.weight.sum(), rel=0.05)


def test_changing_the_future_moves_no_earlier_score(spark, replayed, rows, tmp_path):
    """On the 13th, the newest labels are those of the 10th, and the newest rows those of the 12th."""
    changed, dates = rows.copy(), rows.ts.dt.date
    changed.loc[dates > day(10), "is_fraud"] = 1 - changed.is_fraud
    changed.loc[(dates > day(10)) & ~changed.in_cg & (changed.index % 3 == 0), "is_fraud"] = None
    changed.loc[dates > day(13), "amount"] *= 50
    # A day's own rows must not reach its scores either, as they would through the transfer step.
    changed = changed[(dates != day(13)) | changed.in_cg | (changed.amount < changed.amount.median())]
    later = rows.tail(800).assign(txn=lambda r: r.txn + "-later", ts=lambda r: r.ts + pd.Timedelta(days=2))
    other = pipeline(spark, tmp_path, pd.concat([changed, later]).sample(frac=1, random_state=0))
    other.backtest()
    for name in STRATEGIES:
        before, after = (backtest_scores(each.config, name) for each in (replayed, other))
        early = before.date <= day(13)
        np.testing.assert_array_equal(after.score[before.index[early]], before.score[early])
        assert not np.allclose(after.score[before.index[~early]], before.score[~early])


def test_an_outcome_counts_only_if_it_is_known_when_its_day_is_due(spark, rows, tmp_path):
    known = rows[rows.is_fraud.notna()]
    due = known.ts.dt.floor("D") + pd.Timedelta(days=3)
    late = known.index % 4 == 0
    outcomes = pd.concat(
        [
            known.assign(at=due - pd.Timedelta(seconds=1))[~late],
            known.assign(at=due, is_fraud=1 - known.is_fraud),
        ]
    )
    outcomes[["txn", "is_fraud", "at"]].to_parquet(tmp_path / "outcomes.parquet")
    data = {"outcomes": {"source": "outcomes.parquet", "known_at": "at"}, "max_unlabelled_cg": 0.5}
    done = pipeline(spark, tmp_path, rows.drop(columns="is_fraud"), data, strategies=["window-lgbm"])
    done.backtest()
    stored = labelled(Days.open(done.config, BACKTEST), day(1), day(18))
    expected = known[~late & (known.ts.dt.date <= day(16))].is_fraud
    assert (len(stored), stored.label.sum()) == (len(expected), expected.sum())


def test_a_pretrained_encoder_changes_the_start_and_outlives_its_rows(replayed, monkeypatch, tmp_path):
    monkeypatch.setattr("fraud_models.learners.networks.incremental.FIRST_FIT", (1, 60, 60))
    tables = replace(Days.open(replayed.config, BACKTEST).tables, stages=Location(tmp_path))

    def begun(**daily):
        config = with_daily(replayed.config, **daily).model_copy(update={"pretrain": Pretraining(epochs=1)})
        return Replay(LearningSchedule.fixed("window-net", Days(config, tables)), train_here).begin(START)

    pretrained, plain = begun(network="ft-small-ssl"), begun(network="ft-small")
    rows = labelled(replace(plain.days, tables=plain.tables), day(12), day(16))
    assert average_precision_score(rows.label, pretrained.score(rows)) > 3 * rows.label.mean()
    assert not np.allclose(pretrained.score(rows), plain.score(rows), atol=0.01)

    encoder = pretrained.stage.read(ENCODER_FILE)
    assert begun(network="ft-small-ssl", skip=[day(2)]).stage.read(ENCODER_FILE) != encoder
    pretrained.advance()
    assert (pretrained.learned[0], pretrained.stage.read(ENCODER_FILE)) == (day(2), encoder)


def test_small_days_share_a_file(replayed):
    days = Days.open(replayed.config, BACKTEST)
    (file,) = days.tables.files("cg", days.with_rows(day(1), day(18)))
    assert (file.first, file.last) == (str(day(1)), str(day(16)))


def test_too_few_days_are_refused(spark, rows, tmp_path):
    with pytest.raises(InputError, match=r"first model would be for 2024-02-01.*daily\.start"):
        pipeline(spark, tmp_path, rows, start="2024-02-01").backtest()
