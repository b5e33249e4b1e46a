"""Everything that a run needs in order to go on."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class State:
    """A copy, on the CPU, of a run between two epochs. It is the same on every worker.

    There is no random state: each step derives its own from the seed and the step's number.
    """

    step: int
    history: list[dict[str, float]]
    weights: dict[str, Tensor]
    optimizer: dict[str, Tensor]
    average: dict[str, Tensor]  # empty if the schedule keeps none
    best: dict[str, Tensor]  # what the run would return if it ended here
