"""The soft labels of a plan, each set as a Ray task."""

import ray

from fraud_models.data.tables.tables import Tables
from fraud_models.learners.plan import Plan
from fraud_models.learners.work import Imputing
from fraud_models.progress import Meter
from fraud_models.storage.location import Location
from fraud_models.storage.lock import in_turn
from ray_jobs.cluster import results_of
from ray_jobs.resources import nodes


@ray.remote(max_calls=1)  # so that no process that has loaded LightGBM goes on to load torch
def estimate_labels(tables: Tables, work: Imputing, n_threads: int) -> None:
    from fraud_models.learners.soft_labels.targets import impute

    impute(tables, work, n_threads=n_threads)


def run_imputations(plan: Plan) -> None:
    """Trees and networks share them, and their two jobs may run at once."""
    with in_turn(Location(plan.config.workdir), "labels"):
        if works := list(plan.pending(Imputing)):
            _run(plan.tables, works)


def _run(tables: Tables, works: list[Imputing]) -> None:
    cpus = [cpus for cpus, _ in nodes()]
    meter = Meter("Estimating the blocked rows' labels", len(works))
    n_threads = min(max(sum(cpus) // len(works), 1), max(cpus))
    task = estimate_labels.options(num_cpus=n_threads)
    for pending in [task.remote(tables, work, n_threads) for work in works]:
        results_of([pending])
        meter.advance()
