"""The kinds of work that training is made of. Each piece is a stage."""

from dataclasses import dataclass, field
from typing import Literal

from fraud_models.data.tables.rows import Rows, count
from fraud_models.data.tables.tables import Tables
from fraud_models.learners.networks.architecture import Architecture, Size
from fraud_models.learners.networks.training.schedule import ObjectiveName, Schedule
from fraud_models.learners.trees.space import Space
from fraud_models.storage.stage import Stage, fingerprint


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
    max_trees: int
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
        return rows_an_epoch(tables, self.train, self.genuine_share)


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


def rows_an_epoch(tables: Tables, rows: Rows, genuine_share: float) -> int:
    return count(tables, rows) - round((1 - genuine_share) * count(tables, rows.with_label(0)))
