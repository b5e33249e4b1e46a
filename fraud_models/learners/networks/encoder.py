"""What every network begins with, and what the training loop needs to know of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import nn

from fraud_models.learners.networks.architecture import Architecture
from fraud_models.learners.networks.tokenizer import Tokenizer


class Encoder(nn.Module, ABC):
    def __init__(self, *, n_numbers: int, cardinalities: Sequence[int], architecture: Architecture) -> None:
        super().__init__()
        if n_numbers < 0 or n_numbers + len(cardinalities) == 0:
            raise ValueError(f"there must be at least one feature, got {n_numbers=} and {cardinalities=}")
        if any(cardinality < 1 for cardinality in cardinalities):
            raise ValueError(f"cardinalities must be positive, got {min(cardinalities)}")
        self.n_numbers, self.cardinalities, self.architecture = n_numbers, tuple(cardinalities), architecture
        self.n_tokens = 1 + n_numbers + len(cardinalities)
        self.tokenizer = Tokenizer(
            n_numbers=n_numbers, cardinalities=cardinalities, architecture=architecture
        )

    @property
    @abstractmethod
    def block_elements(self) -> int:
        """How many numbers one block keeps of one row for the backward pass."""
