"""The commands with their real jobs, but in this process and on one Spark: engines' starts would cost far more."""

from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import Any

from fraud_models.cli.daily_pipeline import DailyPipeline
from fraud_models.data.sources.inputs import Inputs
from fraud_models.lifecycle.backtest import backtest, replay
from fraud_models.lifecycle.days import Days
from fraud_models.lifecycle.encoders import publish_encoders
from fraud_models.lifecycle.loading import Load
from fraud_models.lifecycle.plan import train_here
from fraud_models.lifecycle.refit import refit
from fraud_models.lifecycle.update import update
from fraud_models.storage.layout import BACKTEST


@dataclass
class InProcess(DailyPipeline):
    spark: Any = None

    def start(self, module: str, arguments: list[str], log: str) -> None:
        from spark_jobs.build_days import build_days
        from spark_jobs.build_tables import build_tables
        from spark_jobs.session import input_errors_from_executors

        config, options = self.config, dict(each.partition("=")[::2] for each in arguments)
        as_of = date.fromisoformat(options["--as-of"]) if "--as-of" in options else None
        train = partial(train_here, n_threads=config.resources.cpus or 1)
        with input_errors_from_executors():
            match module:
                case "spark_jobs.build_tables":
                    build_tables(self.spark, config, Inputs.open(config))
                case "spark_jobs.build_days":
                    build_days(
                        self.spark, Load.of(config, Inputs.open(config), as_of, force="--force" in options)
                    )
                case "ray_jobs.launch":
                    train(plan := self.plan())
                    publish_encoders(plan)
                    refit(plan, train, options.get("--refit"))
                case "ray_jobs.backtest":
                    backtest(
                        Days.open(config, BACKTEST), train, lambda schedules: list(map(replay, schedules))
                    )
                case "ray_jobs.update":
                    update(config, as_of, train, force="--force" in options)
