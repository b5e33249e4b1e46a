"""Train an objective, alone or as one of several workers, and score rows with the result."""

import math
from collections.abc import Callable, Iterable
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.distributed import ProcessGroup

from fraud_models.data.batch import Batch
from fraud_models.errors import TabfraudError
from fraud_models.learners.networks.objectives.objective import Objective
from fraud_models.learners.networks.objectives.supervised import Classifier
from fraud_models.learners.networks.training import hardware
from fraud_models.learners.networks.training.optimizer import Optimizer, snapshot
from fraud_models.learners.networks.training.schedule import Schedule
from fraud_models.learners.networks.training.state import State
from fraud_models.learners.networks.training.step import Stepper

_TRAINING, _VALIDATION = 0, 1  # separate streams of random numbers


def fit(
    objective: Objective,
    *,
    train: Callable[[int], Iterable[Batch]],
    valid: Callable[[], Iterable[Batch]] | None,
    schedule: Schedule,
    seed: int,
    device: torch.device,
    group: ProcessGroup | None = None,
    resume: State | None = None,
    on_step: Callable[[], None] | None = None,
    on_epoch: Callable[[State], None] | None = None,
) -> list[dict[str, float]]:
    """Leave in `objective` the weights with the lowest validation loss, or without `valid` the last ones.

    Every worker of `group` must start from the same weights, and get the same effective batches from
    `train(epoch)` and `valid()`. Returns `epoch` (from 0), `train_loss` and, with `valid`, `valid_loss`
    for each epoch, those before `resume` included.
    """
    stepper = Stepper(objective, device=device, group=group, mixed_precision=schedule.mixed_precision)
    optimizer = Optimizer(objective, schedule)
    history = list(resume.history) if resume else []
    best = resume.best if resume else snapshot(objective.state_dict())
    if resume:
        optimizer.restore(resume)

    with hardware.repeatable_kernels(device):
        while len(history) < schedule.epochs and not _has_stalled(history, schedule):
            epoch = len(history)
            mean = _MeanLoss("training", epoch)
            for batch in islice(filter(len, train(epoch)), schedule.max_steps_per_epoch):
                mean.add(stepper.backward(batch, (seed, _TRAINING, optimizer.n_steps)), objective.mass(batch))
                optimizer.step()
                if on_step:
                    on_step()
            record = {"epoch": epoch, "train_loss": mean.value()}

            with optimizer.averaged():
                if valid:
                    mean = _MeanLoss("validation", epoch)
                    # The keys are the same in every epoch, so its losses differ by the weights alone.
                    for index, batch in enumerate(filter(len, valid())):
                        mean.add(stepper.evaluate(batch, (seed, _VALIDATION, index)), objective.mass(batch))
                    record["valid_loss"] = mean.value()
                if not valid or all(record["valid_loss"] < earlier["valid_loss"] for earlier in history):
                    best = snapshot(objective.state_dict())
            history.append(record)
            if on_epoch:
                on_epoch(optimizer.save(history, best))

    objective.load_state_dict(best)
    objective.zero_grad()
    objective.eval()
    return history


def predict(classifier: Classifier, batch: Batch, device: torch.device) -> np.ndarray:
    """Each row's log-odds of fraud."""
    return (
        apply_in_parts(classifier, classifier.margin, batch, device)
        if len(batch)
        else np.empty(0, np.float32)
    )


@torch.no_grad()
def apply_in_parts(
    classifier: Classifier, output: Callable[[Tensor, Tensor], Tensor], batch: Batch, device: torch.device
) -> np.ndarray:
    """One of the classifier's functions of numbers and categories, in float32 and without dropout."""
    classifier.to(device).eval()
    n_rows, parts = hardware.micro_batch_rows(classifier.encoder, device, bfloat16=False), []
    for start in range(0, len(batch), n_rows):
        inputs = (
            torch.tensor(x[start : start + n_rows], device=device) for x in (batch.numbers, batch.categories)
        )
        parts.append(output(*inputs).cpu().numpy())
    return np.concatenate(parts)


def _has_stalled(history: list[dict[str, float]], schedule: Schedule) -> bool:
    to_beat, n_stale = math.inf, 0
    for loss in (record["valid_loss"] for record in history if "valid_loss" in record):
        n_stale += 1
        if loss < to_beat:
            to_beat, n_stale = loss - schedule.min_progress * (loss if schedule.relative_progress else 1), 0
    return schedule.patience is not None and n_stale >= max(schedule.patience, 1)


class _MeanLoss:
    def __init__(self, phase: str, epoch: int) -> None:
        self.phase, self.epoch, self.total, self.mass = phase, epoch, 0.0, 0.0

    def add(self, loss: float, mass: float) -> None:
        if not math.isfinite(loss):
            raise TabfraudError(
                f"The {self.phase} loss or its gradient is not finite in epoch {self.epoch + 1}. "
                "Lower the learning rate, and check the features and the weights for infinite values."
            )
        self.total += loss * mass
        self.mass += mass

    def value(self) -> float:
        if self.mass == 0:
            raise TabfraudError(
                f"Epoch {self.epoch + 1} had no {self.phase} row that counts towards the loss."
            )
        return self.total / self.mass
