"""Trains the named stages of a run. The job that trains its last model also refits the winner."""

import argparse

from fraud_models.config.schema import Config
from fraud_models.data.tables.tables import Tables
from fraud_models.job import RAY_STAGES, job_parser, run_job
from fraud_models.lifecycle.budget import Budget
from fraud_models.lifecycle.encoders import publish_encoders
from fraud_models.lifecycle.plan import Plan
from fraud_models.lifecycle.refit import refit
from fraud_models.progress import say
from fraud_models.storage.location import Location
from fraud_models.storage.lock import EVERYTHING, NETWORKS, TREES, in_turn
from ray_jobs.training import Trainer


def main(description: str | None, stage: str | None = None) -> None:
    parser = job_parser(description)
    parser.add_argument("--study", action="store_true", help="train at each share of the Control Group")
    parser.add_argument("--refit", metavar="MODEL", help="refit this model instead of the winner")
    if stage is None:
        parser.add_argument("--stages", nargs="+", choices=RAY_STAGES, default=RAY_STAGES)
        parser.add_argument("--until", type=float, help="when `time_budget` ends, in seconds since 1970")

    def job(config: Config, arguments: argparse.Namespace) -> None:
        with Trainer(config) as train:
            if not stage and arguments.until:
                tables, n_cores = Tables.open(config), sum(train.cores)
                Budget(config, tables, arguments.until, train, train.time_networks, n_cores).spend()
            plan = Plan.of_study(config, Tables.open(config)) if arguments.study else Plan.of_run(config)
            stages = [stage] if stage else arguments.stages
            if stage and not plan.pending_in(stages):
                say("note", f"Nothing is left to do for: {stage}.")
            train(plan, stages)
            if not arguments.study:
                with in_turn(Location(config.workdir), "refit"):
                    publish_encoders(plan)
                    refit(plan, train, arguments.refit)

    run_job(parser, job, [TREES if stage == "tune" else NETWORKS] if stage else EVERYTHING)


if __name__ == "__main__":
    main(__doc__)
