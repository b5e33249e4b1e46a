"""A month of simulated traffic, and the daily commands run in this process on the suite's Spark."""

from datetime import date, timedelta

import pandas as pd

from benchmarks.in_process import InProcess
from fraud_models.lifecycle.backtest import SCORES_FILE, strategy_stage
from fraud_models.lifecycle.days import Days
from fraud_models.storage.layout import BACKTEST
from tests import support
from tests.support import configure, simulated

ROLES = support.ROLES | {"scores": [], "exclude": ["incumbent_score", "true_fraud"], "label_delay": "2d"}
START, NO_FRAUD, NO_ROWS = date(2024, 1, 7), date(2024, 1, 6), date(2024, 1, 8)  # for a window of 4 days
SETTINGS = {"models": ["lgbm-imputed"], "seeds": 1, "search": {"trials": 4}}


def day(number):
    return date(2024, 1, 1) + timedelta(number - 1)


def traffic():
    """18 days, with long ids and entities. One day has no fraud, and another no rows."""
    rows = simulated(
        n_rows=9000, n_features=6, n_days=18, fraud_rate=0.08, block_rate=0.05, cg_rate=0.4
    ).to_pandas()
    rows["txn"] = [f"payment-{n:05}-{n * 7919 % 10007:05}-unique" for n in range(len(rows))]
    rows["customer"] = "customer-" + rows.customer.astype(str) + "-unique"
    dates = rows.ts.dt.date
    return rows[(dates != NO_ROWS) & ((dates != NO_FRAUD) | (rows.true_fraud == 0))].reset_index(drop=True)


def pipeline(spark, folder, rows, data=None, settings=None, **daily):
    """Its jobs are the real ones, but start no process. Without `rows`, the source stays as it is."""
    if rows is not None:
        rows.to_parquet(folder / "traffic.parquet", index=False)
    config = configure(
        folder, ROLES | (data or {}), daily={"window": 4, "members": 2} | daily, **SETTINGS | (settings or {})
    )
    return InProcess(str(folder / "run.yaml"), (), config, spark=spark)


def backtest_scores(config, name):
    stage = strategy_stage(Days.open(config, BACKTEST), name)
    return pd.read_parquet((stage.folder / SCORES_FILE).path).set_index("id")
