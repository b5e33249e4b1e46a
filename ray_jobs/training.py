"""Does the pending work of plans, each piece on its engine. Ray starts only if it is needed, and at most once."""

import os
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context

from fraud_models.config.schema import Config
from fraud_models.job import RAY_STAGES
from fraud_models.learners.work import Work
from fraud_models.lifecycle.plan import Plan
from fraud_models.storage.location import Location
from fraud_models.storage.lock import in_turn
from ray_jobs.cluster import WORKER_ENVIRONMENT, cluster_address, ray_cluster
from ray_jobs.resources import nodes, worker_layout
from ray_jobs.restarts import with_restarts


class Trainer(ExitStack):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self._config, self._on_ray = config, False
        self._processes: dict[str, Executor] = {}

    def start_ray(self) -> None:
        if not self._on_ray:
            self.enter_context(ray_cluster(self._config))
            self._on_ray = True

    def __call__(self, plan: Plan, stages: Sequence[str] = RAY_STAGES) -> None:
        wanted = {work: model for work, model in plan.pending_in(stages).items() if work.engine != "driver"}
        engines = {work.engine for work in wanted}
        if engines <= {"task"} and not (self._on_ray or cluster_address(self._config)):
            n_threads = self._config.resources.cpus or os.cpu_count() or 1
            for work in wanted:
                self._process_for(work).submit(work.do_timed, plan.tables, n_threads).result()
        elif wanted:
            self.start_ray()
            self._train_on_ray(plan, wanted)
        with in_turn(Location(self._config.workdir), "labels"):
            plan.finish()

    def _process_for(self, work: Work) -> Executor:
        """One for each kind of work: torch and LightGBM each bring an OpenMP runtime, and on macOS two crash."""
        if work.kind not in self._processes:
            os.environ.update(WORKER_ENVIRONMENT)
            self._processes[work.kind] = self.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
        return self._processes[work.kind]

    def _train_on_ray(self, plan: Plan, wanted: dict[Work, str]) -> None:
        machines = nodes()  # these two refuse before any training
        networks: dict = {work: model for work, model in wanted.items() if work.engine == "train"}
        layout = worker_layout(self._config.resources, machines) if networks else None
        self._run_tasks(plan, wanted)
        if any(work.engine == "tune" for work in wanted):
            from ray_jobs.search import run_searches

            with_restarts("The search", lambda: run_searches(plan))
        if layout:
            from ray_jobs.trainer import train_networks

            with_restarts("Training", lambda: train_networks(plan, networks, layout))
        self._run_tasks(plan, wanted)

    def _run_tasks(self, plan: Plan, wanted: dict[Work, str]) -> None:
        """Trees and networks share their soft labels, and their two jobs may run at once."""
        from ray_jobs.tasks import run_tasks

        with in_turn(Location(self._config.workdir), "labels"):
            while ready := {
                work: model
                for work, model in plan.pending(Work).items()
                if work in wanted and work.engine == "task" and plan.is_ready(work)
            }:
                run_tasks(plan.tables, ready)
