"""Every LightGBM search of a plan, and the fits that follow them, as one Ray Tune experiment."""

import math
import os
from dataclasses import dataclass
from typing import Any

from ray import tune
from ray.tune.logger import JsonLoggerCallback, TBXLoggerCallback
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from fraud_models.data.tables.rows import count
from fraud_models.data.tables.tables import Tables
from fraud_models.errors import TabfraudError
from fraud_models.learners.trees.learner import Boosting, Search
from fraud_models.learners.trees.search import SearchRun, Trial
from fraud_models.lifecycle.plan import Plan
from fraud_models.progress import Meter, say
from fraud_models.storage.location import Location
from fraud_models.storage.stage import fingerprint
from ray_jobs.resources import Layout, nodes, wait_for_room

_CELLS_PER_THREAD = 200_000_000  # each actor holds its own binned copy, so large tables get fewer actors


@dataclass(frozen=True)
class _Task:
    """A search's trial or, after it, one seed's fit. Tune's loggers show its name."""

    name: str
    work: Search | Boosting
    trial: Trial | None = None

    def __repr__(self) -> str:
        return self.name


class LightGBMTrial(tune.Trainable):
    """Tune reuses this actor from trial to trial, and with it the binned rows."""

    def setup(self, config: dict[str, Any], tables: Tables, n_threads: int) -> None:  # type: ignore[override]
        from fraud_models.learners.trees.trainer import TreeTrainer

        self._tables, self._trainer = tables, TreeTrainer(tables, n_threads=n_threads)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        task = self.config["task"]
        with task.work.timed(self._tables):
            if task.trial:
                result = self._trainer.run_trial(task.work, task.trial).result
            else:
                task.work.save(self._tables, fitted := self._trainer.fit(task.work))
                result = {"n_trees": fitted.settings["n_trees"]}
        print(f"{task.name}: {', '.join(f'{key} {value:.4g}' for key, value in result.items())}")
        return {**result, "done": True}


def _searched_fits(plan: Plan) -> dict[Boosting, str]:
    return {work: model for work, model in plan.pending(Boosting).items() if work.search}


class _Rungs(Searcher):
    """Offers whatever can run now. While one search waits for its rung to end, the next one's trials run."""

    def __init__(self, plan: Plan, n_actors: int) -> None:
        # Tune wants a metric that every trial reports, and never uses it.
        super().__init__(metric="n_trees", mode="max")
        self._n_actors = n_actors
        self._fits = _searched_fits(plan)
        self._names = {work.search: model for work, model in reversed(self._fits.items()) if work.search}
        self._runs = {work.search: SearchRun(work.search, plan.tables) for work in self._fits if work.search}
        self._waiting = {search: self._next_tasks(search) for search in self._runs}
        self._running: dict[str, _Task] = {}
        self.n_tasks = sum(run.n_fits_left for run in self._runs.values()) + len(self._fits)
        self._meter = Meter("Searching LightGBM's settings", self.n_tasks)

    def _next_tasks(self, search: Search) -> list[_Task]:
        name = self._names[search] + (f"-share-{search.train.subset.share}" if search.train.subset else "")
        trials = self._runs[search].open_trials()
        tasks = [
            _Task(f"{name}-trial-{trial.number:03}-rung-{trial.rung}", search, trial) for trial in trials
        ]
        return tasks or [
            _Task(f"{name}-seed-{work.seed}", work) for work in self._fits if work.search == search
        ]

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        for search, tasks in self._waiting.items():
            if tasks and len(self._running) < self._n_actors:
                task = self._running[trial_id] = tasks.pop(0)
                settings = (
                    task.trial.settings
                    if task.trial
                    else self._runs[search].stage.manifest["best"]["settings"]
                )
                return {"task": task, "model": self._names[search], **settings}
        return None

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        task = self._running.pop(trial_id)
        if result and task.trial and isinstance(search := task.work, Search):
            measured = {key: result[key] for key in ("valid_ap", "valid_loss", "n_trees") if key in result}
            self._runs[search].record(task.trial, measured)
            if not self._waiting[search] and all(other.work != search for other in self._running.values()):
                self._waiting[search] = self._next_tasks(search)
        self._meter.advance()

    def save(self, checkpoint_path: str) -> None:
        """Results are saved as they come, so Tune's own checkpoint needs none."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _NewestFirst(FIFOScheduler):
    """Gives a free actor the newest trial. An older one has its own actor starting, which Tune would cancel:
    with trials shorter than an actor's start, the first actor would be the only one ever."""

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        return next(
            (trial for trial in reversed(tune_controller.get_trials()) if trial.status == trial.PENDING), None
        )


class _TensorBoard(TBXLoggerCallback):
    def _try_log_hparams(self, trial: Any, result: dict[str, Any]) -> None:
        trial.evaluated_params = {key: value for key, value in trial.config.items() if key != "task"}
        super()._try_log_hparams(trial, result)


def run_searches(plan: Plan) -> None:
    if not _searched_fits(plan):  # a worker was lost just after the last fit
        return
    wait_for_room(Layout(n_workers=1, cpus_each=1, gpu=False))
    tables, machines = plan.tables, [cpus for cpus, _ in nodes()]
    n_cells = max(count(tables, work.train) for work in _searched_fits(plan)) * len(tables.transform.columns)
    n_threads = min(math.ceil(n_cells / _CELLS_PER_THREAD), max(machines))
    n_actors = sum(cpus // n_threads for cpus in machines)
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(n_actors)

    rungs = _Rungs(plan, n_actors)
    storage = Location(plan.config.workdir) / "tune"
    name = f"search-{fingerprint(tables.fingerprint, list(plan.work(Boosting)))}"
    say("note", f"The trials' settings and metrics: tensorboard --logdir {storage / name}")
    trainable = tune.with_parameters(LightGBMTrial, tables=tables, n_threads=n_threads)
    trainable = tune.with_resources(trainable, {"cpu": n_threads})
    trainable.__qualname__ = LightGBMTrial.__name__  # what the dashboard calls the actors and their tasks
    results = tune.Tuner(
        trainable,
        tune_config=tune.TuneConfig(
            search_alg=rungs,
            scheduler=_NewestFirst(),
            num_samples=rungs.n_tasks,
            reuse_actors=True,
            trial_name_creator=lambda trial: trial.config["task"].name,
            trial_dirname_creator=lambda trial: f"{trial.config['task'].name}-{trial.trial_id}",
        ),
        run_config=tune.RunConfig(
            name=name,
            storage_path=storage.path,
            storage_filesystem=storage.fs,
            callbacks=[_TensorBoard(), JsonLoggerCallback()],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            failure_config=tune.FailureConfig(fail_fast=True),
            verbose=0,
        ),
    ).fit()
    for error in results.errors:
        raise getattr(error, "cause", error)
    if _searched_fits(plan):  # Tune returns normally when it is interrupted
        raise TabfraudError("The search was stopped. Run the same command again to resume it.")
