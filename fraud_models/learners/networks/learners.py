"""The FT-Transformer and TabM as learners, and the pre-training that a Transformer may start from."""

from dataclasses import dataclass, field, replace
from typing import Any

from fraud_models.config.models import Model, RowSet, Size
from fraud_models.config.training import Training
from fraud_models.data.tables.populations import rows_of
from fraud_models.data.tables.rows import Rows
from fraud_models.data.tables.shuffle import count_thinned, genuine_share
from fraud_models.data.tables.tables import Tables
from fraud_models.errors import InputError
from fraud_models.learners.exact_values import Exactness
from fraud_models.learners.networks.architecture import Architecture, architecture
from fraud_models.learners.networks.pretrained import Pretrained, encoder_files
from fraud_models.learners.networks.training.schedule import ObjectiveName, Schedule, schedule
from fraud_models.learners.soft_labels.rows import Imputing, training_rows
from fraud_models.learners.work import Engine, Fitted, Learner, Task, Work

ENCODER_FILE, MODEL_FILE = "encoder.safetensors", "model.onnx"
_OBJECTIVES = {"ssl": "SSL", "dml": "DML", "guided": "SSL with labels"}
MAX_VALID_ROWS = 500_000
SMALL_PRODUCTS = 1_000_000  # for one row: `ft-small` with 60 features, or TabM with 100
GENTLE_RATE = 4e-4  # for fine-tuning a pre-trained encoder. A higher one forgets more than it learns
UNTUNED_EPOCHS = 10  # with no validation period to stop on, and no earlier fit to go by


@dataclass(frozen=True)
class NetworkWork(Work):
    objective: ObjectiveName
    architecture: Architecture
    schedule: Schedule
    paper: bool
    genuine_share: float = field(default=1.0, kw_only=True)  # of those rows, in an epoch
    library = "torch"
    max_threads = 1  # a step is many short operations, which threads share badly

    @property
    def engine(self) -> Engine:
        return "train"

    @property
    def urgency(self) -> float:
        return 1 if self.architecture.n_mlps else 2  # a Transformer takes longer than a TabM

    def is_small(self, tables: Tables) -> bool:
        """Whether workers that shared its batches would spend much of their time waiting for each other."""
        return self.architecture.products(len(tables.transform.names)) <= SMALL_PRODUCTS

    def rows_an_epoch(self, tables: Tables) -> int:
        return count_thinned(tables, self.train, self.genuine_share)

    def do(self, tables: Tables, n_threads: int) -> None:
        _trainer(tables, n_threads).train_all({self: self.kind}, timed=False)


@dataclass(frozen=True)
class Pretraining(NetworkWork):
    name: str  # which encoders can take each other's place
    start: Pretrained | None

    @property
    def run_stage(self) -> str:
        return "pretrain"

    @property
    def urgency(self) -> float:
        return 3  # other work waits for it

    def title(self, model: str) -> str:
        return f"Pre-training {model}" if self.schedule.epochs else f"Loading the encoder of {model}"

    @staticmethod
    def of(model: Model, task: Task) -> "Pretraining | None":
        if model.pretraining is None:
            return None
        config, tables = task.config, task.tables
        by_table_2: RowSet = "labelled" if model.size == "large" else "cg_plus_frauds"
        name = config.pretrain.rows or (by_table_2 if _follows_paper(model, task) else "all")
        if model.pretraining == "ssl":
            train = rows_of(tables, name, task.train)
        else:  # it learns from labels, so those that a study drops must leave it too
            name = "labelled" if (name, model.pretraining) == ("all", "dml") else name
            train = rows_of(tables, name, task.train, subset=task.subset)
        share = genuine_share(tables, train) if model.pretraining == "guided" else 1.0
        plan = _schedule(model, task, config.pretrain, model.pretraining, count_thinned(tables, train, share))
        paper = _follows_paper(model, task)
        resized = config.networks.transformer.model_dump(exclude_none=True)
        kind = f"ft-{model.size}-{model.pretraining}{'-paper' * paper}"
        kind += "".join(f"-{key}{value}" for key, value in resized.items())
        if start := Pretrained.find(kind, task.encoders) if task.encoders else None:
            plan = replace(plan, epochs=0)
        elif config.pretrain.start_from:
            unseen = task.train if task.in_study else task.valid  # a study drops training labels too
            start = Pretrained.named_by_user(kind, config.pretrain.start_from, tables, unseen)
            plan = replace(plan, epochs=config.pretrain.epochs or 0)
        # The paper repeats each whole run. By default, one pre-trained encoder serves every seed.
        seed, shape = task.seed if paper else config.seed, _architecture(model, task)
        return Pretraining(
            seed, train, model.pretraining, shape, plan, paper, kind, start, genuine_share=share
        )

    def files(self, tables: Tables) -> dict[str, bytes]:
        """Of the finished work, for later work to start from."""
        saw_labels = self.objective != "ssl" and self.schedule.epochs
        own = tables.time_range(self.train.period)[1] if saw_labels else ""
        until = max(own, self.start.description["labels_until"] if self.start else "")
        return encoder_files(self.name, self.stage(tables).read(ENCODER_FILE), tables.transform, until)


@dataclass(frozen=True)
class Finetuning(NetworkWork, Learner):
    valid: Rows | None
    start: Pretraining | None
    size: Size
    imputing: Imputing | None = None
    exactness: Exactness = field(default=Exactness(), kw_only=True)

    @classmethod
    def of(cls, model: Model, task: Task) -> "Finetuning":
        assert model.size
        tables, (train, valid, imputing) = task.tables, training_rows(model, task)
        share = genuine_share(tables, train) if model.imputed else 1.0
        plan = _schedule(model, task, task.config.finetune, "supervised", count_thinned(tables, train, share))
        if not valid:
            plan = replace(plan, epochs=task.settings.get("best_epoch", min(UNTUNED_EPOCHS, plan.epochs)))
        shape, start = _architecture(model, task), Pretraining.of(model, task)
        options: dict[str, Any] = {
            "genuine_share": share,
            "scored": task.scored,
            "exactness": Exactness.of(model, task),
        }
        paper = _follows_paper(model, task)
        return cls(
            task.seed, train, "supervised", shape, plan, paper, valid, start, model.size, imputing, **options
        )

    @property
    def kind(self) -> str:
        return "finetuning"

    def needs(self) -> list[Work]:
        return [work for work in (self.imputing, self.start) if work]

    def scoring_microseconds(self, tables: Tables) -> float:
        lookup = 50 * bool(self.stage(tables).manifest["settings"]["exact_values"])
        return lookup + self.architecture.scoring_microseconds(len(tables.transform.names))

    def fit(self, tables: Tables, n_threads: int) -> Fitted:
        return _trainer(tables, n_threads).fit(self, self.kind)


class Transformer(Finetuning):
    def recipe(self) -> dict[str, str | None]:
        start = None
        if before := self.start:
            rows = before.train.described if before.schedule.epochs else "an earlier run's rows"
            start = f"{_OBJECTIVES[before.objective]} on {rows}"
        return super().recipe() | {"backbone": f"FT-{self.size}", "pretraining": start}


class Tabm(Finetuning):
    def recipe(self) -> dict[str, str | None]:
        return super().recipe() | {"backbone": "TabM"}


def _trainer(tables: Tables, n_threads: int) -> Any:
    import torch

    from fraud_models.learners.networks.trainer import NetworkTrainer

    torch.set_num_threads(n_threads)
    return NetworkTrainer(tables, torch.device("cpu"))


def _follows_paper(model: Model, task: Task) -> bool:
    return task.config.paper and not model.imputed


def _architecture(model: Model, task: Task) -> Architecture:
    assert model.size
    shape, given = architecture(model.size, paper=_follows_paper(model, task)), task.config.networks
    try:
        shape = replace(
            shape, **(given.tabm if shape.n_mlps else given.transformer).model_dump(exclude_none=True)
        )
    except ValueError as error:
        raise InputError(f"networks.transformer: {error}.") from None
    return shape if given.dropout else replace(shape, attention_dropout=0, ffn_dropout=0)


def _schedule(model: Model, task: Task, given: Training, objective: ObjectiveName, n_rows: int) -> Schedule:
    assert model.size
    changes = given.model_dump(include=set(Training.model_fields), exclude_none=True)
    changes["mixed_precision"] = task.config.networks.mixed_precision
    if given.epochs:  # an epoch that the user asks for is a whole one
        changes["max_steps_per_epoch"] = None
    most = changes.pop("max_epochs", None)
    plan = replace(
        schedule(objective, model.size, paper=_follows_paper(model, task), n_rows=n_rows), **changes
    )
    if (
        objective == "supervised"
        and model.pretraining
        and not (given.learning_rate or _follows_paper(model, task))
    ):
        plan = replace(plan, learning_rate=min(plan.learning_rate, GENTLE_RATE))
    return replace(plan, epochs=min(plan.epochs, most or plan.epochs))
