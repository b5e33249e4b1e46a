"""The work that a configuration asks for, as stages. Every job derives the same plan, and does its part."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, TypeVar

from fraud_models.config.schema import Config, Training
from fraud_models.errors import InputError
from fraud_models.models.evaluation import evaluation_rows, is_unbiased, rows_of
from fraud_models.models.registry import (
    BASELINE,
    DEFAULT_MODELS,
    DEFAULT_STUDY_MODELS,
    MODELS,
    PAPER_MODELS,
    PAPER_STUDY_MODELS,
    Blend,
    Network,
    RowSet,
    Trees,
)
from fraud_models.networks.architecture import Architecture, Size, architecture
from fraud_models.training.schedule import ObjectiveName, Schedule, schedule
from fraud_models.trees.space import Space
from fraud_models.workdir.rows import Rows, Subset, count
from fraud_models.workdir.stage import Stage, fingerprint
from fraud_models.workdir.tables import Tables

MIN_ROWS_TO_PRUNE = 10_000  # on fewer rows, a whole trial costs little more than starting one
GENUINE_PER_FRAUD = 15  # in an epoch of a network that trains on all traffic
_NARROWER_SPACE = 4  # ours needs so many times fewer trials than the paper's


@dataclass(frozen=True)
class Work:
    """Its fields are all that its result depends on, besides the tables."""

    seed: int
    train: Rows

    def stage(self, tables: Tables) -> Stage:
        return tables.work_stage(f"{type(self).__name__.lower()}-{fingerprint(tables.fingerprint, self)}")

    def needs(self) -> list["Work"]:
        return []

    def with_needs(self) -> list["Work"]:
        """In an order in which it can all be done."""
        return [*(each for need in self.needs() for each in need.with_needs()), self]


@dataclass(frozen=True)
class Imputing(Work):
    """Soft labels for the training and validation rows."""

    flag: Literal["decision", "probability", "cg"]  # what marks the rows that stand for the unlabelled ones


@dataclass(frozen=True)
class Search(Work):
    valid: Rows
    n_trials: int
    prunes: bool
    space: Space = "paper"
    imputing: Imputing | None = None

    def needs(self) -> list[Work]:
        return [self.imputing] if self.imputing else []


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
    genuine_share: float = field(default=1.0, kw_only=True)  # of those rows, in an epoch

    def rows_an_epoch(self, tables: Tables) -> int:
        return _rows_an_epoch(tables, self.train, self.genuine_share)


@dataclass(frozen=True)
class Pretraining(NetworkWork):
    pass


@dataclass(frozen=True)
class Finetuning(NetworkWork):
    valid: Rows
    start: Pretraining | None
    size: Size
    imputing: Imputing | None = None

    def needs(self) -> list[Work]:
        return [work for work in (self.imputing, self.start) if work]

    def recipe(self) -> dict[str, str | None]:
        pretraining = (
            f"{self.start.objective.upper()} on {self.start.train.described}" if self.start else None
        )
        backbone = "TabM" if self.size == "tabm" else f"FT-{self.size}"
        return {"backbone": backbone, "pretraining": pretraining, "training": self.train.described}


@dataclass(frozen=True)
class Blending(Work):
    members: tuple[Boosting | Finetuning, ...]

    def needs(self) -> list[Work]:
        return list(self.members)

    def recipe(self) -> dict[str, str | None]:
        backbones = " + ".join(str(member.recipe()["backbone"]) for member in self.members)
        return {"backbone": backbones, "pretraining": None, "training": self.train.described}


@dataclass(frozen=True)
class Fit:
    """One seed of one named model. Its stage holds the model and its scores."""

    model: str
    work: Boosting | Finetuning | Blending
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
            for work in fit.work.with_needs():
                if isinstance(work, kind):
                    found.setdefault(work, fit.model)
        return found

    def pending(self, kind: type[W]) -> dict[W, str]:
        return {work: model for work, model in self.work(kind).items() if not work.stage(self.tables).done}


def _fit(config: Config, tables: Tables, name: str, seed: int, subset: Subset | None = None) -> Fit:
    model = MODELS[name]
    work: Boosting | Finetuning | Blending
    if isinstance(model, Blend):
        members = tuple(_single(config, tables, member, seed, subset) for member in model.members)
        work = Blending(seed, members[0].train, members)
    else:
        work = _single(config, tables, name, seed, subset)
    return Fit(name, work, subset.share if subset else 1.0)


def _single(
    config: Config, tables: Tables, name: str, seed: int, subset: Subset | None
) -> Boosting | Finetuning:
    model, imputing = MODELS[name], None
    assert not isinstance(model, Blend)
    train, valid = (evaluation_rows(tables, split, subset) for split in ("train", "valid"))
    if model.imputed:
        # With no unlabelled row, or no unbiased one to learn from, it trains on the labelled rows as they are.
        train, valid = (rows_of(tables, "labelled", split, subset=subset) for split in ("train", "valid"))
        if is_unbiased(tables) and tables.count("unlabelled", "train"):
            imputing = _imputing(config, subset)
            stage = imputing.stage(tables).name
            train, valid = (Rows("all", split, True, subset, imputed=stage) for split in ("train", "valid"))
    if isinstance(model, Trees):
        if model.imputed:
            n_trials = math.ceil(config.search.trials / _NARROWER_SPACE)
            return Boosting(seed, train, Search(config.seed, train, valid, n_trials, True, "ours", imputing))
        train = rows_of(tables, model.rows, "train", weighted=model.weighted, subset=subset)
        prunes = not config.paper and count(tables, train) >= MIN_ROWS_TO_PRUNE
        return Boosting(seed, train, Search(config.seed, train, valid, config.search.trials, prunes))

    paper = config.paper and not model.imputed
    share = (
        min(GENUINE_PER_FRAUD * _telling_rows(tables, train) / count(tables, train), 1)
        if model.imputed
        else 1
    )
    plan = _schedule(config, config.finetune, "supervised", model, _rows_an_epoch(tables, train, share))
    shape, start = _architecture(config, model), _pretraining(config, tables, model, seed, subset)
    return Finetuning(
        seed, train, "supervised", shape, plan, paper, valid, start, model.size, imputing, genuine_share=share
    )


def _imputing(config: Config, subset: Subset | None) -> Imputing:
    data, train = config.data, Rows("all", "train", subset=subset)
    # The paper's weights do not say how many unlabelled rows a labelled one stands for.
    if data.blocked and (data.label_probability or not config.paper):
        return Imputing(config.seed, train, "decision")
    return Imputing(config.seed, train, "probability" if data.label_probability else "cg")


def _telling_rows(tables: Tables, rows: Rows) -> int:
    """Frauds, and rows with a soft label."""
    return count(tables, rows) - count(tables, rows.with_label(0))


def _rows_an_epoch(tables: Tables, rows: Rows, genuine_share: float) -> int:
    return count(tables, rows) - round((1 - genuine_share) * count(tables, rows.with_label(0)))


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
    shape = architecture(model.size, paper=config.paper and not model.imputed)
    return shape if config.networks.dropout else replace(shape, attention_dropout=0, ffn_dropout=0)


def _schedule(
    config: Config, given: Training, objective: ObjectiveName, model: Network, n_rows: int
) -> Schedule:
    changes = given.model_dump(include=set(Training.model_fields), exclude_none=True)
    changes["mixed_precision"] = config.networks.mixed_precision
    if given.epochs:  # an epoch that the user asks for is a whole one
        changes["max_steps_per_epoch"] = None
    return replace(
        schedule(objective, model.size, paper=config.paper and not model.imputed, n_rows=n_rows), **changes
    )


def _can_train(tables: Tables, work: Boosting | Finetuning | Blending) -> bool:
    needed = [work.train, evaluation_rows(tables, "valid", work.train.subset)]
    return all(count(tables, rows.with_label(label)) for rows in needed for label in (0, 1))
