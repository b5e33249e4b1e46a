"""A month of simulated traffic, and the daily commands run in this process on the suite's Spark."""

from datetime import date, timedelta

import pandas as pd

from fraud_models.cli.daily_pipeline import DailyPipeline
from fraud_models.data.sources.inputs import Inputs
from fraud_models.lifecycle.backtest import SCORES_FILE, backtest, pending_strategies, strategy_stage
from fraud_models.lifecycle.days import Days
from fraud_models.lifecycle.loading import Load
from fraud_models.storage.layout import BACKTEST
from tests import support
from tests.support import configure, simulated

ROLES = support.ROLES | {"scores": [], "exclude": ["incumbent_score", "true_fraud"], "label_delay": "2d"}
START, NO_FRAUD, NO_ROWS = date(2024, 1, 7), date(2024, 1, 6), date(2024, 1, 8)  # for a window of 4 days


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


def pipeline(spark, folder, rows, data=None, **daily):
    """Its jobs are the real ones, but start no process. Without `rows`, the source stays as it is."""
    from spark_jobs.build_days import build_days
    from spark_jobs.session import input_errors_from_executors

    class Here(DailyPipeline):
        def start(self, module, arguments, log):
            if module == "spark_jobs.build_days":
                as_of = date.fromisoformat(arguments[0].partition("=")[2]) if arguments else None
                with input_errors_from_executors():
                    build_days(spark, Load.of(self.config, Inputs.open(self.config), as_of))
            else:
                days = Days.open(self.config, BACKTEST)
                for name in pending_strategies(days):
                    backtest(days, name)

    if rows is not None:
        rows.to_parquet(folder / "traffic.parquet", index=False)
    config = configure(folder, ROLES | (data or {}), daily={"window": 4, "members": 2} | daily)
    return Here(str(folder / "run.yaml"), (), config)


def backtest_scores(config, name):
    stage = strategy_stage(Days.open(config, BACKTEST), name)
    return pd.read_parquet((stage.folder / SCORES_FILE).path).set_index("id")
