"""Runs the named stages on one Ray cluster, which is started only if there is work to do."""

import argparse
from collections.abc import Sequence

from fraud_models.config.schema import Config
from fraud_models.data.tables.tables import Tables
from fraud_models.job import RAY_STAGES, job_parser, run_job
from fraud_models.learners.plan import Plan
from fraud_models.learners.work import Boosting, Finetuning, Imputing, NetworkWork, Pretraining
from fraud_models.progress import say
from fraud_models.storage.lock import EVERYTHING, NETWORKS, TREES
from ray_jobs.cluster import ray_cluster
from ray_jobs.resources import nodes, worker_layout
from ray_jobs.restarts import with_restarts


def launch(plan: Plan, stages: Sequence[str]) -> None:
    tunes = "tune" in stages and bool(plan.pending(Boosting))
    networks: dict[NetworkWork, str] = {}
    if "pretrain" in stages or "finetune" in stages:  # fine-tuning first does what it depends on
        networks.update(plan.pending(Pretraining).items())
    if "finetune" in stages:
        networks.update(plan.pending(Finetuning).items())
    if not tunes and not networks:
        say("note", f"Nothing is left to do for: {', '.join(stages)}.")
        return
    with ray_cluster(plan.config):
        machines = nodes()  # these two refuse before any training
        layout = worker_layout(plan.config.resources, machines) if networks else None
        if (tunes or "finetune" in stages) and plan.pending(Imputing):
            from ray_jobs.impute import run_imputations

            run_imputations(plan)
        if tunes:
            from ray_jobs.search import run_searches

            with_restarts("The search", lambda: run_searches(plan))
        if layout:
            from ray_jobs.trainer import train_networks

            with_restarts("Training", lambda: train_networks(plan, networks, layout))


def main(description: str | None, stage: str | None = None) -> None:
    parser = job_parser(description)
    parser.add_argument("--study", action="store_true", help="train at each share of the Control Group")
    if stage is None:
        parser.add_argument("--stages", nargs="+", choices=RAY_STAGES, default=RAY_STAGES)

    def job(config: Config, arguments: argparse.Namespace) -> None:
        plan = (Plan.of_study if arguments.study else Plan.of)(config, Tables.open(config))
        launch(plan, [stage] if stage else arguments.stages)

    run_job(parser, job, [TREES if stage == "tune" else NETWORKS] if stage else EVERYTHING)


if __name__ == "__main__":
    main(__doc__)
