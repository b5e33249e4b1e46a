"""The rows that a model learns from and is stopped on. Soft labels are open to every learner and period."""

from dataclasses import dataclass
from typing import Literal

from fraud_models.config.models import Model
from fraud_models.data.tables.populations import evaluation_rows, is_unbiased, rows_of
from fraud_models.data.tables.rows import Rows
from fraud_models.data.tables.tables import Period, Tables
from fraud_models.learners.work import Task, Work

MAX_CELLS = 40_000_000  # of the sample that the teachers learn from


@dataclass(frozen=True)
class Imputing(Work):
    """Soft labels for the training rows, and for those of a validation period."""

    valid: Period | None
    flag: Literal["decision", "probability", "cg"]  # what marks the rows that stand for the unlabelled ones
    library = "lightgbm"

    def title(self, model: str) -> str:
        return "Estimating the blocked rows' labels"

    def do(self, tables: Tables, n_threads: int) -> None:
        from fraud_models.learners.soft_labels.targets import impute

        impute(tables, self, n_threads=n_threads)


def training_rows(model: Model, task: Task) -> tuple[Rows, Rows | None, Imputing | None]:
    """The training rows, the validation rows, and the work that gives them soft labels."""
    tables, subset = task.tables, task.subset
    imputing = _imputing(task) if model.imputed else None

    def rows(period: Period, training: bool) -> Rows:
        if imputing:
            return Rows("all", period, True, subset, imputed=imputing.stage(tables).name)
        if model.imputed:
            return rows_of(tables, "labelled", period, subset=subset)
        if model.rows and training:
            return rows_of(tables, model.rows, period, weighted=model.weighted, subset=subset)
        return evaluation_rows(tables, period, subset)

    return rows(task.train, True), rows(task.valid, False) if task.valid else None, imputing


def _imputing(task: Task) -> Imputing | None:
    """None if no row lacks a label, or there is no unbiased one to learn from."""
    config, tables, data = task.config, task.tables, task.config.data
    if tables.manifest["all_cg"] or not is_unbiased(tables) or not tables.count("unlabelled", task.train):
        return None
    train = Rows("all", task.train, subset=task.subset)
    # The paper's weights do not say how many unlabelled rows a labelled one stands for.
    if data.blocked and (data.label_probability or not config.paper):
        return Imputing(config.seed, train, task.valid, "decision")
    return Imputing(config.seed, train, task.valid, "probability" if data.label_probability else "cg")
