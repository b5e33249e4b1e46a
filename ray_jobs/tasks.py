"""The work that needs one process and no more, such as soft labels or a single fit: each piece as a Ray task."""

import ray

from fraud_models.data.tables.tables import Tables
from fraud_models.learners.work import Work
from fraud_models.progress import Meter
from ray_jobs.cluster import WORKER_ENVIRONMENT, results_of
from ray_jobs.resources import nodes

_DESCRIBED = {"imputing": "Estimating the blocked rows' labels"}


# Each in a new process, so that none that has loaded LightGBM goes on to load torch.
@ray.remote(max_calls=1, runtime_env={"env_vars": WORKER_ENVIRONMENT})
def do_work(work: Work, tables: Tables, n_threads: int) -> None:
    work.do_timed(tables, n_threads)


def run_tasks(tables: Tables, works: dict[Work, str]) -> None:
    cpus, (first, model) = [cpus for cpus, _ in nodes()], next(iter(works.items()))
    meter = Meter(_DESCRIBED.get(first.kind, f"Training {model}"), len(works))
    n_threads = min(max(sum(cpus) // len(works), 1), max(cpus))
    task = do_work.options(num_cpus=n_threads)
    for pending in [task.remote(work, tables, n_threads) for work in works]:
        results_of([pending])
        meter.advance()
