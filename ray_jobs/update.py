"""Learns the days that spark_jobs/build_days.py has added, and releases the new model if it passes the gate."""

import argparse
from datetime import date

from fraud_models.config.schema import Config
from fraud_models.job import job_parser, run_job
from fraud_models.lifecycle.update import update
from ray_jobs.training import Trainer


def main(config: Config, arguments: argparse.Namespace) -> None:
    with Trainer(config) as train:
        update(config, arguments.as_of, train, force=arguments.force)


if __name__ == "__main__":
    parser = job_parser(__doc__)
    parser.add_argument(
        "--as-of", type=date.fromisoformat, required=True, help="the day that the model is for"
    )
    parser.add_argument("--force", action="store_true", help="publish even if a check fails")
    run_job(parser, main)
