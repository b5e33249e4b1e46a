from datetime import date

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest

from benchmarks.in_process import InProcess
from fraud_models import load_bundle
from fraud_models.lifecycle.carry_over import on_new_scale
from fraud_models.lifecycle.forward_scores import ForwardScores
from fraud_models.lifecycle.packaging import Traffic
from fraud_models.lifecycle.trained import Scored
from tests.daily_support import SETTINGS, day
from tests.support import configure


def test_a_budget_holds_on_later_rows_for_trees_that_learn_their_own_by_heart(public_data):
    rows = pd.read_parquet(public_data / "customs_declarations.parquet").sort_values("Date", kind="stable")
    features = rows[["Net Mass", "Item Price", "Tax Rate", "HS6 Code", "Office ID"]].to_numpy()
    settings = {"objective": "binary", "learning_rate": 0.2, "num_leaves": 256, "min_data_in_leaf": 4}
    settings |= {"max_depth": 12, "max_bin": 1023, "lambda_l2": 3, "num_threads": 1, "verbosity": -1}
    train, valid, test, later = (
        slice(21_000),
        slice(21_000, 28_000),
        slice(28_000, 35_000),
        slice(35_000, 43_000),
    )

    def model(n_rows, n_trees):
        trees = lgb.train(settings, lgb.Dataset(features[:n_rows], rows.Fraud[:n_rows]), n_trees)
        return lambda period: Traffic(trees.predict(features[period], raw_score=True), np.empty(0))

    tested, refitted = model(train.stop, 300), model(test.stop, 390)
    expected = on_new_scale(unseen=tested(valid), learned=tested(train), newly_learned=refitted(test))
    for budget in (0.02, 0.05, 0.15):
        alerts = refitted(later).margins > np.quantile(expected.margins, 1 - budget)
        assert alerts.mean() == pytest.approx(budget, rel=0.25)


def test_forward_scores_keep_the_latest_rows_with_their_amounts_and_follow_a_new_scale():
    rng, forward = np.random.default_rng(0), ForwardScores({})
    labelled = Scored(np.zeros(2), np.arange(2), np.ones(2))
    for number, has_amounts in ((1, False), (2, False), (3, True)):
        margins = np.sort(rng.normal(size=4000))
        traffic = Traffic(margins, np.exp(margins) if has_amounts else np.empty(0))
        forward = forward.with_day(day(number), labelled, traffic)
    priced, whole = (forward.latest_traffic(20_000, with_amounts=each) for each in (True, False))
    assert (len(priced.margins), len(whole.margins)) == (4000, 10_000)
    assert abs(whole.margins.mean()) < 0.05
    np.testing.assert_allclose(np.log(priced.amount), priced.margins, atol=1e-4)
    assert not len(forward.latest_traffic(-5, with_amounts=True).amount)

    old = rng.normal(size=10_000)
    learned, surer = (Traffic(each, np.empty(0)) for each in (old, 2 * old - 1))
    moved = forward.for_new_model(learned=learned, newly_learned=surer, new_share=0.02)
    assert np.quantile(np.abs(moved.margins - (2 * whole.margins - 1)), 0.99) < 0.02


def customs(public_data):
    """A table on which exact values tell much."""
    columns = ["Declaration ID", "Date", "Fraud", "Net Mass", "Item Price", "Tax Rate", "Country of Origin"]
    columns += ["Process Type", "Import Use", "Office ID", "Courier ID"]
    rows = pd.read_parquet(public_data / "customs_declarations.parquet", columns=columns)
    return rows.sort_values("Date", kind="stable")


def opened(spark, folder, rows, roles=None, **decisions):
    rows.to_parquet(folder / "traffic.parquet", index=False)
    data = {"label": "Fraud", "id": "Declaration ID", "time": "Date", "label_delay": "1d"} | (roles or {})
    config = configure(folder, data, **SETTINGS | {"search": {"trials": 1}}, decisions=decisions)
    return InProcess(str(folder / "run.yaml"), (), config, spark=spark)


def test_the_reviews_below_a_block_threshold_keep_to_their_budget_where_exact_values_tell(
    spark, public_data, tmp_path
):
    """Scored with its own label in its value's terms, hardly a learned row lies where later ones are reviewed."""
    rows = customs(public_data)
    opened(spark, tmp_path, rows[:35_000], review_budget=0.02, block_precision=0.8).run()
    decided = load_bundle(tmp_path / "run/model").decide(rows[35_000:43_000])
    assert (decided.decision == "review").mean() == pytest.approx(0.02, rel=0.25)


def test_an_update_that_decides_by_costs_keeps_to_its_budget_too(spark, public_data, tmp_path):
    rows, costs = customs(public_data), {"review": 0.1, "false_block": 1, "false_block_share": 1}
    rows["amount"] = np.random.default_rng(0).choice([9.99, 35, 129], len(rows))
    given = pd.to_datetime(rows.Date) < "2020-08-01"
    daily = opened(spark, tmp_path, rows[given], {"amount": "amount"}, review_budget=0.05, costs=costs)
    daily.update(date(2020, 8, 1), force=False)
    decided = load_bundle(tmp_path / "run/model").decide(rows[~given][:5000])
    assert (decided.decision == "review").mean() == pytest.approx(0.05, rel=0.25)
