"""The work that a configuration asks for, as stages. Every job derives the same plan, and does its part."""

from dataclasses import dataclass, replace
from typing import TypeVar

from fraud_models.config.schema import Config, Training
from fraud_models.errors import InputError
from fraud_models.models.evaluation import evaluation_rows, rows_of
from fraud_models.models.registry import (
    BASELINE,
    DEFAULT_MODELS,
    DEFAULT_STUDY_MODELS,
    MODELS,
    PAPER_MODELS,
    PAPER_STUDY_MODELS,
    Network,
    RowSet,
    Trees,
)
from fraud_models.networks.architecture import Architecture, Size, architecture
from fraud_models.training.schedule import ObjectiveName, Schedule, schedule
from fraud_models.workdir.rows import Rows, Subset, count
from fraud_models.workdir.stage import Stage, fingerprint
from fraud_models.workdir.tables import Tables

MIN_ROWS_TO_PRUNE = 10_000  # on fewer rows, a whole trial costs little more than starting one


@dataclass(frozen=True)
class Work:
    """Its fields are all that its result depends on, besides the tables."""

    seed: int
    train: Rows

    def stage(self, tables: Tables) -> Stage:
        name = f"{type(self).__name__.lower()}-{fingerprint(tables.fingerprint, self)}"
        return Stage(tables.stage.folder.parent / "stages" / name)

    def needs(self) -> list["Work"]:
        return []


@dataclass(frozen=True)
class Search(Work):
    valid: Rows
    n_trials: int
    prunes: bool


@dataclass(frozen=True)
class Boosting(Work):
    """One seed of a search's best settings."""

    search: Search

    def needs(self) -> list[Work]:
        return [self.search]

    def recipe(self) -> dict[str, str | None]:
        """The columns of the paper's Table 2."""
        return {"backbone": "LightGBM", "pretraining": None, "training": self.train.described}


@dataclass(frozen=True)
class NetworkWork(Work):
    objective: ObjectiveName
    architecture: Architecture
    schedule: Schedule
    paper: bool


@dataclass(frozen=True)
class Pretraining(NetworkWork):
    pass


@dataclass(frozen=True)
class Finetuning(NetworkWork):
    valid: Rows
    start: Pretraining | None
    size: Size

    def needs(self) -> list[Work]:
        return [self.start] if self.start else []

    def recipe(self) -> dict[str, str | None]:
        pretraining = (
            f"{self.start.objective.upper()} on {self.start.train.described}" if self.start else None
        )
        return {"backbone": f"FT-{self.size}", "pretraining": pretraining, "training": self.train.described}


@dataclass(frozen=True)
class Fit:
    """One seed of one named model. Its stage holds the model and its scores."""

    model: str
    work: Boosting | Finetuning
    cg_share: float = 1.0


W = TypeVar("W", bound=Work)


@dataclass(frozen=True)
class Plan:
    config: Config
    tables: Tables
    fits: list[Fit]

    @staticmethod
    def of(config: Config, tables: Tables) -> "Plan":
        usual = PAPER_MODELS if config.paper else DEFAULT_MODELS
        names = config.models or [name for name in usual if name != BASELINE or tables.has_rows("cg")]
        return Plan(
            config, tables, [_fit(config, tables, n, seed) for n in names for seed in config.run_seeds]
        )

    @staticmethod
    def of_study(config: Config, tables: Tables) -> "Plan":
        """Every model at each share of the Control Group. A seed also draws its own subset."""
        if not tables.has_rows("cg"):
            raise InputError(
                "A study shrinks the Control Group, and this data has none. Set data.control_group."
            )
        fits = [
            _fit(config, tables, name, seed, Subset(share, seed) if share < 1 else None)
            for name in config.models or (PAPER_STUDY_MODELS if config.paper else DEFAULT_STUDY_MODELS)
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

    def work(self, kind: type[W]) -> dict[W, str]:
        """Each distinct piece of work of one kind, with the first model that needs it."""
        found: dict[W, str] = {}
        for fit in self.fits:
            for work in (*fit.work.needs(), fit.work):
                if isinstance(work, kind):
                    found.setdefault(work, fit.model)
        return found

    def pending(self, kind: type[W]) -> dict[W, str]:
        return {work: model for work, model in self.work(kind).items() if not work.stage(self.tables).done}


def _fit(config: Config, tables: Tables, name: str, seed: int, subset: Subset | None = None) -> Fit:
    model, valid = MODELS[name], evaluation_rows(tables, "valid", subset)
    work: Boosting | Finetuning
    if isinstance(model, Trees):
        train = rows_of(tables, model.rows, "train", weighted=model.weighted, subset=subset)
        prunes = not config.paper and count(tables, train) >= MIN_ROWS_TO_PRUNE
        work = Boosting(seed, train, Search(config.seed, train, valid, config.search.trials, prunes))
    else:
        train = evaluation_rows(tables, "train", subset)
        plan = _schedule(config, config.finetune, "supervised", model, count(tables, train))
        shape = _architecture(config, model)
        start = _pretraining(config, tables, model, seed, subset)
        work = Finetuning(seed, train, "supervised", shape, plan, config.paper, valid, start, model.size)
    return Fit(name, work, subset.share if subset else 1.0)


def _pretraining(
    config: Config, tables: Tables, model: Network, seed: int, subset: Subset | None
) -> Pretraining | None:
    if model.pretraining is None:
        return None
    by_table_2: RowSet = "labelled" if model.size == "large" else "cg_plus_frauds"
    name = config.pretrain.rows or (by_table_2 if config.paper else "all")
    if model.pretraining == "dml":  # it learns from labels, so those that a study drops must leave it too
        train = rows_of(tables, "labelled" if name == "all" else name, "train", subset=subset)
    else:
        train = rows_of(tables, name, "train")
    plan = _schedule(config, config.pretrain, model.pretraining, model, count(tables, train))
    shape = _architecture(config, model)
    # The paper repeats each whole run. By default, one pre-trained encoder serves every seed.
    return Pretraining(
        seed if config.paper else config.seed, train, model.pretraining, shape, plan, config.paper
    )


def _architecture(config: Config, model: Network) -> Architecture:
    shape = architecture(model.size, paper=config.paper)
    return shape if config.networks.dropout else replace(shape, attention_dropout=0, ffn_dropout=0)


def _schedule(
    config: Config, given: Training, objective: ObjectiveName, model: Network, n_rows: int
) -> Schedule:
    changes = given.model_dump(include=set(Training.model_fields), exclude_none=True)
    changes["mixed_precision"] = config.networks.mixed_precision
    if given.epochs:  # an epoch that the user asks for is a whole one
        changes["max_steps_per_epoch"] = None
    return replace(schedule(objective, model.size, paper=config.paper, n_rows=n_rows), **changes)


def _can_train(tables: Tables, work: Boosting | Finetuning) -> bool:
    valid = work.search.valid if isinstance(work, Boosting) else work.valid
    return all(count(tables, rows.with_label(label)) for rows in (work.train, valid) for label in (0, 1))
