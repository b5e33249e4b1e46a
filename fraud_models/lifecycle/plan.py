"""The work that a configuration asks for, as stages. Every job derives the same plan, and does its part."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fraud_models.config.models import (
    BASELINE,
    DEFAULT_STUDY_MODELS,
    PAPER_STUDY_MODELS,
)
from fraud_models.config.schema import Config
from fraud_models.data.tables.populations import evaluation_rows
from fraud_models.data.tables.rows import Subset, has_both_classes
from fraud_models.data.tables.tables import Tables
from fraud_models.errors import InputError
from fraud_models.learners.networks.learners import NetworkWork
from fraud_models.learners.work import Engine, Learner, Task, Work, learner_of
from fraud_models.lifecycle.cuts import Cuts

type Kind[W] = Callable[..., W]  # a class of work, which may be abstract


@dataclass(frozen=True)
class Fit:
    """One seed of one named model. Its stage holds the model and its scores."""

    model: str
    work: Learner
    cg_share: float = 1.0

    @staticmethod
    def of(model: str, task: Task) -> "Fit":
        return Fit(model, learner_of(model, task), task.subset.share if task.subset else 1.0)


@dataclass(frozen=True)
class Plan:
    config: Config
    tables: Tables
    fits: list[Fit]
    time_budget: dict[str, Any] | None = None  # what it has cut, for the report

    @staticmethod
    def of_run(config: Config) -> "Plan":
        """On the run's tables, without what a finished run has cut for `time_budget`."""
        tables = Tables.open(config)
        if not (cuts := Cuts.read(config, tables)) or not cuts.final:
            return Plan.of(config, tables)
        described = cuts.described(config, has_cg=tables.has_rows("cg"))
        return replace(Plan.of(cuts.applied_to(config), tables), time_budget=described)

    @staticmethod
    def of(config: Config, tables: Tables, **periods: Any) -> "Plan":
        """Every model with every seed. `periods` are those of `Task`, if not a run's three."""
        names = config.model_names(has_cg=tables.has_rows("cg"))
        tasks = [Task(config, tables, seed, **periods) for seed in config.run_seeds]
        fits = (Fit.of(name, task) for name in names for task in tasks)
        return Plan(config, tables, list(dict.fromkeys(fits)))  # a blend is the same for every seed

    @staticmethod
    def of_study(config: Config, tables: Tables) -> "Plan":
        """Every model at each share of the Control Group. A seed also draws its own subset."""
        if not tables.has_rows("cg"):
            raise InputError(
                "A study shrinks the Control Group, and this data has none. Set data.control_group."
            )
        fits = [
            Fit.of(
                name,
                Task(config, tables, seed, subset=Subset(share, seed) if share < 1 else None, in_study=True),
            )
            for name in config.models
            or config.allowed(PAPER_STUDY_MODELS if config.paper else DEFAULT_STUDY_MODELS)
            for share in config.study.all_shares
            for seed in config.run_seeds
        ]
        return Plan(config, tables, [fit for fit in fits if _can_train(tables, fit.work)])

    @property
    def models(self) -> list[str]:
        return list(dict.fromkeys(fit.model for fit in self.fits))

    @property
    def baseline(self) -> str:
        return BASELINE if BASELINE in self.models else self.models[0]

    def work[W: Work](self, kind: Kind[W]) -> dict[W, str]:
        """Each distinct piece of work of one kind, with the first model that needs it. Needs come first."""
        found: dict[Any, str] = {}
        for fit in self.fits:
            for work in fit.work.with_needs():
                if isinstance(work, kind):  # type: ignore[arg-type]
                    found.setdefault(work, fit.model)
        return found

    def pending[W: Work](self, kind: Kind[W]) -> dict[W, str]:
        return {work: model for work, model in self.work(kind).items() if not work.stage(self.tables).done}

    def pending_in(self, stages: Sequence[str]) -> dict[Work, str]:
        """The pending work of these stages of a run, with all that it needs."""
        pending = self.pending(Work)
        own = (work for work in pending if work.run_stage in stages)
        needed = {need for work in own for need in work.with_needs()}
        return {work: model for work, model in pending.items() if work in needed}

    def engine_of(self, work: Work) -> Engine:
        """Small networks train side by side, each on one core, unless workers or GPUs are asked for."""
        asked = self.config.resources.workers or self.config.resources.gpu
        is_task = isinstance(work, NetworkWork) and not asked and work.is_small(self.tables)
        return "task" if is_task else work.engine

    def is_ready(self, work: Work) -> bool:
        return all(need.stage(self.tables).done for need in work.needs())

    def finish(self) -> bool:
        """Does the work that needs no engine, such as blending. Returns whether every model is now trained."""
        for work in self.pending(Work):
            if work.engine == "driver" and self.is_ready(work):
                work.do(self.tables, 1)
        return not self.pending(Work)


Train = Callable[[Plan], None]  # does a plan's pending work, here or on a cluster


def train_here(plan: Plan, n_threads: int = 1) -> None:
    for work in plan.pending(Work):
        work.do_timed(plan.tables, n_threads)


def _can_train(tables: Tables, work: Learner) -> bool:
    needed = [work.train, evaluation_rows(tables, "valid", work.train.subset)]
    return all(has_both_classes(tables, rows) for rows in needed)
