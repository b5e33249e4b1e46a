"""Does the pending work of plans, each piece on its engine. Ray starts only if it is needed, and at most once."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack

from fraud_models.config.schema import Config
from fraud_models.job import RAY_STAGES
from fraud_models.learners.work import Work
from fraud_models.lifecycle.plan import Plan
from fraud_models.lifecycle.speeds import Speeds, time_networks
from fraud_models.storage.location import Location
from fraud_models.storage.lock import in_turn
from ray_jobs.cluster import cluster_address, ray_cluster
from ray_jobs.resources import nodes, worker_layout
from ray_jobs.restarts import with_restarts
from ray_jobs.tasks import LocalWorkers, RayWorkers, Workers, run_tasks, stopped_on_error


class Trainer(ExitStack):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self._config, self._on_ray = config, False
        self._local = LocalWorkers(config.resources.n_cores)
        self.callback(self._local.stop)

    def start_ray(self) -> None:
        if not self._on_ray:
            self._local.stop()
            self.enter_context(ray_cluster(self._config))
            self._on_ray = True

    @property
    def workers(self) -> Workers:
        if cluster_address(self._config):
            self.start_ray()
        return RayWorkers() if self._on_ray else self._local

    @property
    def cores(self) -> list[int]:
        """Of each machine."""
        here = self.workers is self._local
        return [self._config.resources.n_cores] if here else [cpus for cpus, _ in nodes()]

    def __call__(self, plan: Plan, stages: Sequence[str] = RAY_STAGES) -> None:
        wanted: dict[str, dict] = {"task": {}, "tune": {}, "train": {}, "driver": {}}
        for work, model in plan.pending_in(stages).items():
            wanted[plan.engine_of(work)][work] = model
        if wanted["tune"] or wanted["train"]:
            self.start_ray()
        # This refuses before any training.
        layout = worker_layout(self._config.resources, nodes()) if wanted["train"] else None
        # Trees and networks share their soft labels, and their two jobs may run at once.
        with in_turn(Location(self._config.workdir), "labels"):
            self._run_tasks(plan, {work: m for work, m in wanted["task"].items() if not work.run_stage})
        if wanted["tune"]:
            from ray_jobs.search import run_searches

            with_restarts("The search", lambda: run_searches(plan))
        if layout:
            from ray_jobs.trainer import train_networks

            with_restarts("Training", lambda: train_networks(plan, wanted["train"], layout))
        self._run_tasks(plan, wanted["task"])
        with in_turn(Location(self._config.workdir), "labels"):
            plan.finish()

    def time_networks(self, plan: Plan) -> Speeds:
        """In a process that can go on to train them."""
        return self._on_workers(lambda workers: workers.submit("torch", 1, time_networks, plan).result())

    def _run_tasks(self, plan: Plan, works: dict[Work, str]) -> None:
        if works:
            self._on_workers(lambda workers: run_tasks(plan, works, workers, self.cores))

    def _on_workers[T](self, use: Callable[[Workers], T]) -> T:
        def attempt() -> T:
            with stopped_on_error(workers := self.workers):
                return use(workers)

        return with_restarts("Training", attempt)
