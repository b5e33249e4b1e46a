"""The work that needs one process and no more, such as soft labels, a single fit or a small network.

The pieces run side by side: as Ray tasks or, where Ray is not up, in processes of this machine.
"""

import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager
from multiprocessing import get_context, parent_process
from typing import Any, Protocol

from fraud_models.data.tables.tables import Tables
from fraud_models.learners.work import Work
from fraud_models.lifecycle.plan import Plan
from fraud_models.progress import Meter, titled
from ray_jobs.cluster import WORKER_ENVIRONMENT
from ray_jobs.resources import Layout, wait_for_room

_PATIENCE_SECONDS = 10  # between two looks at whether the cluster still has room


class Workers(Protocol):
    """No process serves two libraries: torch and LightGBM each bring an OpenMP runtime, and on macOS two crash."""

    def submit(self, library: str, n_threads: int, function: Callable, *arguments: object) -> Future: ...

    def require_room(self, n_threads: int) -> None:
        """Fails if no machine is left for such a task, which would wait forever."""

    def stop(self) -> None:
        """Ends whatever runs."""


class RayWorkers:
    def __init__(self) -> None:
        self._tasks: list[Any] = []

    def submit(self, library: str, n_threads: int, function: Callable, *arguments: object) -> Future:
        import ray

        # Ray reuses a process only for tasks with the same variables.
        environment = {"env_vars": WORKER_ENVIRONMENT | {"TABFRAUD_LIBRARY": library}}
        self._tasks.append(
            ray.remote(num_cpus=n_threads, runtime_env=environment)(function).remote(*arguments)
        )
        return self._tasks[-1].future()

    def require_room(self, n_threads: int) -> None:
        wait_for_room(Layout(n_workers=1, cpus_each=n_threads, gpu=False))

    def stop(self) -> None:
        import ray

        while self._tasks:
            ray.cancel(self._tasks.pop(), force=True)


class LocalWorkers:
    def __init__(self, n_cores: int) -> None:
        self._n_cores, self._pools = n_cores, dict[str, ProcessPoolExecutor]()

    def submit(self, library: str, n_threads: int, function: Callable, *arguments: object) -> Future:
        if library not in self._pools:
            os.environ.update(WORKER_ENVIRONMENT)
            self._pools[library] = ProcessPoolExecutor(self._n_cores, get_context("spawn"), _end_with_parent)
        return self._pools[library].submit(function, *arguments)

    def require_room(self, n_threads: int) -> None:
        """This machine stays."""

    def stop(self) -> None:
        while self._pools:
            self._pools.popitem()[1].kill_workers()


def _end_with_parent() -> None:
    """Or the workers of a job that was killed would hold its output open, and the command would wait for them."""

    def watch() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def stopped_on_error(workers: Workers) -> Iterator[None]:
    """So that a restart finds none at work, or broken. A task's own error is raised, with its message and status."""
    try:
        yield
    except Exception as error:
        workers.stop()
        raise getattr(error, "cause", error) from None


def do_work(work: Work, tables: Tables, n_threads: int, title: str) -> None:
    meter = Meter(title, 1)
    with titled(title):
        work.do_timed(tables, n_threads)
    meter.finish()


def run_tasks(plan: Plan, works: dict[Work, str], workers: Workers, cores: list[int]) -> None:
    """Does the pending ones, but for those that wait for other work. `cores` has each machine's number."""
    alike = Counter((work.kind, work.train) for work in plan.work(Work))
    seeds = Counter((work.kind, model) for work, model in plan.work(Work).items())
    # The longest go first, so that the cores finish together.
    waiting = sorted((work for work in works if not work.stage(plan.tables).done), key=lambda w: -w.urgency)
    running: dict[Future, int] = {}
    while True:
        for work in list(waiting):
            share = min(max(sum(cores) // alike[work.kind, work.train], 1), max(cores))
            n_threads = min(share, work.max_threads or share)
            if sum(running.values()) + n_threads <= sum(cores) and plan.is_ready(work):
                waiting.remove(work)
                title = work.title(works[work]) + f", seed {work.seed}" * (seeds[work.kind, works[work]] > 1)
                future = workers.submit(work.library, n_threads, do_work, work, plan.tables, n_threads, title)
                running[future] = n_threads
        if not running:
            return
        finished = wait(running, _PATIENCE_SECONDS, FIRST_COMPLETED).done
        if not finished:
            workers.require_room(max(running.values()))
        for future in finished:
            del running[future]
            future.result()
