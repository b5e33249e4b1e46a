"""What the training loop asks of an objective."""

from abc import ABC, abstractmethod

import numpy as np
from torch import Tensor, nn

from fraud_models.data.batch import Batch
from fraud_models.learners.networks.encoder import Encoder


class Objective(nn.Module, ABC):
    """An encoder, with the heads and the loss that train it.

    `prepare` sees the whole effective batch. `forward` gets a few rows of each array that it returned,
    as tensors, and returns each row's term of the batch's loss: the loss is their sum.
    """

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    @abstractmethod
    def prepare(self, batch: Batch, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """The arguments of `forward`, one row per row of `batch`. `rng` is the same on every worker."""

    def mass(self, batch: Batch) -> float:
        """How much this batch's loss counts in an epoch's mean."""
        return len(batch)


class JointObjective(Objective):
    """An objective whose loss is no sum over rows. Its `forward` returns one embedding per row, [B, D]."""

    @abstractmethod
    def joint_loss(self, embeddings: Tensor, batch: Batch) -> Tensor:
        """The loss, from the embeddings of the whole effective batch."""
