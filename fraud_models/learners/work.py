"""The protocol that every model follows, and the pieces of work that its training is made of.

A piece of work is a value: its fields, the tables and its code are all that its result depends on. That result
is a stage, so finished work is never done again, whichever command or machine asks for it.
"""

import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal

import numpy as np

from fraud_models.config.models import BLEND, MODELS, Model
from fraud_models.config.schema import Config
from fraud_models.data.batch import Batch
from fraud_models.data.tables.populations import choice_rows
from fraud_models.data.tables.rows import Rows, Subset, batches
from fraud_models.data.tables.tables import Period, Tables
from fraud_models.errors import InputError
from fraud_models.storage.arrays import dump_array, load_array
from fraud_models.storage.code import module_version
from fraud_models.storage.stage import Stage, fingerprint

# Where Ray does a piece of work: in a task, in Tune's actors, on Train's workers, or in the job's own process.
Engine = Literal["task", "tune", "train", "driver"]


@dataclass(frozen=True)
class Work(ABC):
    seed: int
    train: Rows
    library: ClassVar[str] = ""  # with an OpenMP runtime, which must not share a process with another's
    max_threads: ClassVar[int | None] = None  # as a task

    @property
    def urgency(self) -> float:
        """Of tasks that are ready, the more urgent start first."""
        return 0

    def title(self, model: str) -> str:
        return f"Training {model}"

    @property
    def engine(self) -> Engine:
        return "task"

    @property
    def run_stage(self) -> str | None:
        """The command that does this work. With none, it is done for whichever work needs it."""
        return None

    def needs(self) -> list["Work"]:
        """The work that must be done first."""
        return []

    @abstractmethod
    def do(self, tables: Tables, n_threads: int) -> None:
        """Does the work in this process, and commits its stage."""

    def stage(self, tables: Tables) -> Stage:
        needs = [need.stage(tables).name for need in self.needs()]
        digest = fingerprint(tables.fingerprint, self, module_version(type(self).__module__), needs)
        return tables.work_stage(f"{self.kind}-{digest}")

    @property
    def kind(self) -> str:
        return type(self).__name__.lower()

    def with_needs(self) -> list["Work"]:
        """This work and all that it needs, in an order in which it can be done."""
        return [*(each for need in self.needs() for each in need.with_needs()), self]

    @contextmanager
    def timed(self, tables: Tables) -> Iterator[None]:
        """Records processor time beside the manifest, which stays the same however fast the machine is."""
        started = time.process_time()
        yield
        (self.stage(tables).folder / "seconds" / uuid.uuid4().hex).write_json(time.process_time() - started)

    def do_timed(self, tables: Tables, n_threads: int) -> None:
        with self.timed(tables):
            self.do(tables, n_threads)

    def seconds(self, tables: Tables) -> float:
        folder = self.stage(tables).folder / "seconds"
        return sum(
            (folder / file.base_name).read_json() for file in folder.files() if file.base_name[0] != "."
        )


@dataclass(frozen=True)
class Task:
    """What a model is to learn from. With a validation period it is tuned there; otherwise `settings` hold."""

    config: Config
    tables: Tables
    seed: int
    train: Period = "train"
    valid: Period | None = "valid"
    test: Period | None = "test"
    subset: Subset | None = None  # of the Control Group, in a study
    in_study: bool = False  # which has no subset where it takes the whole Control Group
    # Those of an earlier fit, or none for the defaults.
    settings: Mapping[str, Any] = field(default_factory=dict)
    earlier: str | None = None  # the folder of a stage to train on from, for a learner that can
    encoders: str | None = None  # the folder of a stage whose pre-trained encoders may serve again

    @property
    def scored(self) -> tuple[tuple[str, Rows], ...]:
        """The rows on which models are chosen and compared."""
        periods = {"valid": self.valid, "test": self.test}
        return tuple((name, choice_rows(self.tables, period)) for name, period in periods.items() if period)


@dataclass(frozen=True)
class Fitted:
    """A trained model, exported."""

    members: list[dict[str, Any]]  # as in a bundle: each names a file of LightGBM's text or of ONNX
    files: dict[str, bytes]  # the members', and any state to train on from
    scores: dict[str, np.ndarray]  # log-odds on the task's scored rows
    settings: dict[str, Any]  # with which the same recipe trains on other rows, with no validation
    history: list[dict[str, float]] = field(default_factory=list)


@dataclass(frozen=True)
class Learner(Work):
    """One seed of one model. A family of models is one subclass, named in the registry."""

    scored: tuple[tuple[str, Rows], ...] = field(kw_only=True)

    @property
    def run_stage(self) -> str | None:
        return {"train": "finetune", "driver": None}.get(self.engine, "tune")

    @classmethod
    @abstractmethod
    def of(cls, model: Model, task: Task) -> "Learner":
        """Plans the fit. It trains nothing, and imports no library that trains."""

    @abstractmethod
    def fit(self, tables: Tables, n_threads: int) -> Fitted: ...

    def recipe(self) -> dict[str, str | None]:
        """The columns of the paper's Table 2."""
        return {"backbone": type(self).__name__, "pretraining": None, "training": self.train.described}

    def scoring_microseconds(self, tables: Tables) -> float:
        """Of the trained model, for one row. It is estimated and not timed, so that a run repeats."""
        return 50

    def score(self, tables: Tables, margins: Callable[[Batch], np.ndarray]) -> dict[str, np.ndarray]:
        """For `Fitted.scores`, from a function that gives a batch's log-odds."""
        return {
            name: np.concatenate([margins(b) for b in batches(tables, rows)]) for name, rows in self.scored
        }

    def do(self, tables: Tables, n_threads: int) -> None:
        self.save(tables, self.fit(tables, n_threads))

    def save(self, tables: Tables, fitted: Fitted, **facts: Any) -> None:
        scores = {f"{name}_scores.npy": dump_array(each) for name, each in fitted.scores.items()}
        self.stage(tables).commit(
            fitted.files | scores,
            members=fitted.members,
            settings=fitted.settings,
            history=fitted.history,
            **facts,
        )


def files_of(member: Mapping[str, Any]) -> dict[str, str]:
    """The names of a member's model and of any tables of exact values, under their keys."""
    return {key: member[key] for key in ("file", "values", "folds") if key in member}


def learner_of(name: str, task: Task) -> Learner:
    model = MODELS[name]
    if name != BLEND and not task.config.allowed([name]):
        raise InputError(
            f"{name} cannot keep to `monotone`: only LightGBM can. Leave it out of `models`, `blend` and "
            "`daily.strategies`, or remove `monotone`."
        )
    return resolve_name(model.learner).of(model, task)


def read_scores(stage: Stage, name: str) -> np.ndarray:
    """A fitted model's log-odds on "valid" or "test", in the order of those rows."""
    return load_array(stage.read(f"{name}_scores.npy"))
