"""Estimates a plan's training time on this machine from a few measured steps."""

import time
from dataclasses import dataclass, replace

from fraud_models.data.tables.rows import Rows, count
from fraud_models.data.tables.tables import Tables
from fraud_models.learners.networks.learners import Finetuning, NetworkWork
from fraud_models.learners.soft_labels.rows import Imputing
from fraud_models.learners.trees.learner import Boosting, Search
from fraud_models.learners.work import Work

_MEASURED_SECONDS = 1.0
_MEASURED_TRIALS = 4


@dataclass(frozen=True)
class Estimate:
    described: str
    seconds: float


def _timed(rows: Rows) -> Rows:
    """Rows that can be read before any work is done, and that a study's shares have in common."""
    return Rows("labelled", rows.period) if rows.imputed else replace(rows, subset=None)


def estimate_trees(tables: Tables, works: list[Work], n_cores: int) -> list[Estimate]:
    """Runs the first few trials of each search, each for at most a second or so of trees."""
    from fraud_models.learners.soft_labels.imputer import N_FOLDS, TEACHER_TREES
    from fraud_models.learners.trees.search import SearchRun
    from fraud_models.learners.trees.trainer import TreeTrainer

    trainer = TreeTrainer(tables, n_threads=1)
    measured: dict[object, float] = {}

    def seconds_a_trial(search: Search) -> float:
        whole = replace(search, train=_timed(search.train), valid=_timed(search.valid), imputing=None)
        if whole not in measured:
            measured[whole] = trainer.time_trials(whole, _MEASURED_TRIALS, _MEASURED_SECONDS)
        return measured[whole] * count(tables, search.train) / count(tables, whole.train)

    estimates = []
    for work in works:
        if isinstance(work, Search):
            seconds = SearchRun(work, tables).cost_in_whole_trials * seconds_a_trial(work) / n_cores
            estimates.append(Estimate(f"{work.n_trials} trials", seconds))
        elif isinstance(work, Boosting) and work.search:
            estimates.append(Estimate("the best settings", seconds_a_trial(work.search) / n_cores))
        elif isinstance(work, Imputing):
            rows, n_fits = Rows("labelled", "train"), N_FOLDS + 1
            like = Search(work.seed, rows, replace(rows, period="valid"), 1, False, TEACHER_TREES, "ours")
            estimates.append(Estimate(f"{n_fits} teachers", n_fits * seconds_a_trial(like) / n_cores))
        else:
            estimates.append(Estimate("from saved scores" if work.engine == "driver" else "not timed", 0))
    return estimates


def estimate_networks(tables: Tables, works: list[Work], n_cores: int) -> list[Estimate]:
    """Times real steps of each network and objective. Early stopping can only shorten the result."""
    measured: dict[object, float] = {}
    estimates = []
    for work in works:
        assert isinstance(work, NetworkWork)
        if (kind := (work.architecture, work.objective)) not in measured:
            measured[kind] = _seconds_a_row(tables, work, n_cores)
        plan, n_rows = work.schedule, work.rows_an_epoch(tables)
        rows_an_epoch: float = min(n_rows, plan.steps_per_epoch(n_rows) * plan.batch_size)
        if isinstance(work, Finetuning) and work.valid:
            rows_an_epoch += (
                work.genuine_share * count(tables, work.valid) / 3
            )  # a forward pass is about a third of a step
        epochs = f"{'up to ' if plan.patience else ''}{plan.epochs} epochs"
        estimates.append(Estimate(epochs, plan.epochs * rows_an_epoch * measured[kind]))
    return estimates


def _seconds_a_row(tables: Tables, work: NetworkWork, n_cores: int) -> float:
    import torch

    from fraud_models.learners.networks.trainer import NetworkTrainer
    from fraud_models.learners.networks.training.loop import fit

    torch.set_num_threads(1)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    trainer = NetworkTrainer(tables, device)
    objective, whole = (
        trainer.build(work),
        next(trainer.training_batches(replace(work, train=_timed(work.train)))(0)),
    )

    def time_steps(n_rows: int) -> float:
        batch = whole[:: max(len(whole) // n_rows, 1)]  # strided, since metric learning puts its frauds last
        ends: list[float] = []
        fit(
            objective,
            train=lambda _: [batch] * 3,
            valid=None,
            schedule=replace(work.schedule, epochs=1),
            seed=0,
            device=device,
            on_step=lambda: ends.append(time.perf_counter()),
        )
        return (ends[-1] - ends[0]) / (len(ends) - 1) / len(batch)

    # A whole batch of a large network takes minutes on a CPU, so a few rows say how many to time.
    n_workers = torch.cuda.device_count() if device.type == "cuda" else n_cores
    return time_steps(max(int(_MEASURED_SECONDS / time_steps(16)), 16)) / n_workers
