"""Measures how fast this machine trains, from a few real steps. Trees and networks each need a process of their own."""

import time
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from fraud_models.data.tables.rows import Rows, count
from fraud_models.learners.networks.learners import NetworkWork
from fraud_models.learners.trees.learner import Search
from fraud_models.lifecycle.plan import Plan

_MEASURED_SECONDS = 1.0
_MEASURED_TRIALS = 4
_MOST_STEPS = 40
_USUAL_SECONDS = 0.17  # that the work in `Pace.measure` takes on the core for which fixed costs are stated

Speeds = dict[Any, float]  # one core's seconds for a row: in a whole LightGBM fit, or in a network's step


@dataclass(frozen=True)
class Pace:
    slowness: float = 1.0  # how much longer than on the usual core some work takes here
    crowding: float = 1.0  # seconds on the clock for one of processor time

    @staticmethod
    def measure() -> "Pace":
        started, used = time.perf_counter(), time.process_time()
        for _ in range(10):
            sorted(str(number * 7919 % 50_021) for number in range(50_000))
        seconds = time.perf_counter() - started
        return Pace(seconds / _USUAL_SECONDS, max(seconds / (time.process_time() - used), 1))

    @staticmethod
    def median(samples: list["Pace"]) -> "Pace":
        return Pace(*np.median([astuple(each) for each in samples], axis=0).tolist())


def network_kind(work: NetworkWork) -> Any:
    return work.architecture, work.objective


def _timed(rows: Rows) -> Rows:
    """Rows that can be read before any work is done, and that a study's shares have in common."""
    return Rows("labelled", rows.period) if rows.imputed else replace(rows, subset=None)


def time_trees(plan: Plan) -> Speeds:
    """Runs the first few trials on each set of rows, each for at most a second or so of trees."""
    from fraud_models.learners.trees.trainer import TreeTrainer

    tables, trainer, speeds = plan.tables, TreeTrainer(plan.tables, n_threads=1), Speeds()
    for name, search in {search.train.name: search for search in plan.pending(Search)}.items():
        whole = replace(search, train=_timed(search.train), valid=_timed(search.valid), imputing=None)
        speeds[name] = trainer.time_trials(whole, _MEASURED_TRIALS, _MEASURED_SECONDS) / count(
            tables, whole.train
        )
    return speeds


def time_networks(plan: Plan) -> Speeds:
    """Times real steps of each network and objective that has yet to be trained."""
    kinds = {network_kind(work): work for work in plan.pending(NetworkWork)}
    return {kind: _seconds_a_row(plan, work) for kind, work in kinds.items()}


def _seconds_a_row(plan: Plan, work: NetworkWork) -> float:
    import torch

    from fraud_models.learners.networks.trainer import NetworkTrainer
    from fraud_models.learners.networks.training.loop import fit

    torch.set_num_threads(1)
    on_gpu = (
        plan.engine_of(work) == "train"
        and plan.config.resources.gpu is not False
        and torch.cuda.is_available()
    )
    trainer = NetworkTrainer(plan.tables, device := torch.device("cuda" if on_gpu else "cpu"))
    objective, whole = (
        trainer.build(work),
        next(trainer.training_batches(replace(work, train=_timed(work.train)))(0)),
    )

    def time_steps(n_rows: int, n_steps: int) -> float:
        batch = whole[:: max(len(whole) // n_rows, 1)]  # strided, since metric learning puts its frauds last
        ends: list[float] = []
        fit(
            objective,
            train=lambda _: [batch] * (1 + n_steps),
            valid=None,
            schedule=replace(work.schedule, epochs=1),
            seed=0,
            device=device,
            on_step=lambda: ends.append(time.perf_counter()),
        )
        return (ends[-1] - ends[0]) / n_steps / len(batch)

    # A whole batch of a large network takes minutes on a CPU, so a few rows say how many to time.
    n_rows = max(int(_MEASURED_SECONDS / time_steps(16, 2)), 16)
    seconds = time_steps(n_rows, int(np.clip(n_rows // len(whole), 2, _MOST_STEPS)))
    # An estimate shares such work among the cores, and not among the GPUs.
    return seconds * (plan.config.resources.n_cores / torch.cuda.device_count() if on_gpu else 1)
