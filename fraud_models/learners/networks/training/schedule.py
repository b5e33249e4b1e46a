"""How long and how fast to train. Reading a schedule needs no torch."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from fraud_models.learners.networks.architecture import Size

ObjectiveName = Literal["supervised", "ssl", "dml", "guided"]


@dataclass(frozen=True)
class Schedule:
    """With its defaults, the paper's recipe: AdamW at a constant rate."""

    epochs: int
    batch_size: int  # the effective batch, over all workers
    learning_rate: float
    weight_decay: float
    patience: int | None  # stop after this many epochs in a row without progress
    min_progress: float = 1e-4  # the fall in validation loss that counts as progress,
    relative_progress: bool = False  # as a share of that loss
    max_steps_per_epoch: int | None = None
    warmup_steps: int = 0
    averaging_steps: int = 0  # validate and keep a moving average of the weights over about this many steps
    mixed_precision: bool = True  # bfloat16, where the hardware has it

    def steps_per_epoch(self, n_rows: int) -> int:
        steps = math.ceil(n_rows / self.batch_size)
        return min(steps, self.max_steps_per_epoch or steps)


def schedule(objective: ObjectiveName, size: Size, *, paper: bool, n_rows: int) -> Schedule:
    """The schedule for a training set of `n_rows`."""
    return _paper(objective, size) if paper else _default(objective, size, n_rows)


def _paper(objective: ObjectiveName, size: Size) -> Schedule:
    """Table 1 and section 4.3."""
    epochs = 10 if size == "large" else 100
    if objective == "ssl":
        batch_size = 4096 if size == "large" else 2048
        return Schedule(epochs, batch_size, learning_rate=1e-3, weight_decay=2e-5, patience=None)
    if objective == "dml":
        return Schedule(epochs, batch_size=4096, learning_rate=1e-4, weight_decay=1e-5, patience=None)
    return Schedule(epochs=100, batch_size=2048, learning_rate=1e-4, weight_decay=1e-5, patience=20)


def _default(objective: ObjectiveName, size: Size, n_rows: int) -> Schedule:
    """Many small steps, and a cost that stops growing with the table."""
    learning_rate = {"small": 1e-3, "base": 5e-4, "large": 1e-4, "tabm": 2e-3, "tabm-small": 1e-2}[size]
    common = Schedule(
        epochs=50,
        batch_size=_batch_size(n_rows, least=128, most=1024),
        learning_rate=learning_rate,
        weight_decay=1e-5,
        patience=4,
        min_progress=1e-3,
        relative_progress=True,
        max_steps_per_epoch=250,
        warmup_steps=20,
        averaging_steps=100,
    )
    if objective == "supervised":
        return common
    # What sees labels overfits where self-supervision would still improve.
    n_passes, max_rows = {"ssl": (20, 750_000), "guided": (12, 750_000), "dml": (5, 500_000)}[objective]
    pretraining = replace(
        common,
        batch_size=_batch_size(n_rows, least=256, most=512),
        learning_rate=2 * learning_rate,
        patience=None,
    )
    rows_per_epoch = pretraining.steps_per_epoch(n_rows) * pretraining.batch_size
    return replace(pretraining, epochs=min(n_passes, round(max_rows / max(rows_per_epoch, 1))))


def _batch_size(n_rows: int, *, least: int, most: int) -> int:
    """A power of two: `least` for most tables, less on a tiny one, and up to `most` on a large one."""
    wanted = min(max(n_rows / 128, least), most, max(n_rows / 16, 8))
    return 2 ** round(math.log2(wanted))
