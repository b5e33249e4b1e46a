"""AdamW with warm-up, and a moving average of the weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from fraud_models.learners.networks.training.schedule import Schedule
from fraud_models.learners.networks.training.state import State


class Optimizer:
    def __init__(self, module: nn.Module, schedule: Schedule) -> None:
        self.module, self.schedule, self.n_steps = module, schedule, 0
        self._weights = {name: parameter.detach() for name, parameter in module.named_parameters()}
        self._average = {k: v.clone() for k, v in self._weights.items()} if schedule.averaging_steps else {}
        # As in the official implementation, embeddings, norms and biases do not decay.
        decays = {id(layer.weight) for layer in module.modules() if isinstance(layer, nn.Linear)}
        groups: list[dict[str, Any]] = [
            {"params": [p for p in module.parameters() if id(p) in decays]},
            {"params": [p for p in module.parameters() if id(p) not in decays], "weight_decay": 0.0},
        ]
        self._adamw = torch.optim.AdamW(groups, weight_decay=schedule.weight_decay, fused=True)

    def step(self) -> None:
        self.n_steps += 1
        warmth = min(1.0, self.n_steps / max(self.schedule.warmup_steps, 1))
        for group in self._adamw.param_groups:
            group["lr"] = self.schedule.learning_rate * warmth
        self._adamw.step()
        if self._average:
            # The window grows with the run, so that the first, random weights are soon forgotten.
            window = min(self.schedule.averaging_steps, 1 + self.n_steps / 4)
            torch._foreach_lerp_(list(self._average.values()), list(self._weights.values()), 1 / window)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within this, the module holds the averaged weights."""
        current = {name: self._weights[name].clone() for name in self._average}
        self.module.load_state_dict(self._average, strict=False)
        try:
            yield
        finally:
            self.module.load_state_dict(current, strict=False)

    def save(self, history: list[dict[str, float]], best: dict[str, Tensor]) -> State:
        moments = {
            f"{index}.{name}": tensor
            for index, tensors in self._adamw.state_dict()["state"].items()
            for name, tensor in tensors.items()
        }
        return State(
            self.n_steps,
            list(history),
            snapshot(self._weights),
            snapshot(moments),
            snapshot(self._average),
            best,
        )

    def restore(self, state: State) -> None:
        self.n_steps = state.step
        self.module.load_state_dict(state.weights)
        for name, tensor in self._average.items():
            tensor.copy_(state.average[name])
        moments: dict[int, dict[str, Tensor]] = {}
        for key, tensor in snapshot(state.optimizer).items():
            index, name = key.split(".")
            moments.setdefault(int(index), {})[name] = tensor
        self._adamw.load_state_dict(self._adamw.state_dict() | {"state": moments})


def snapshot(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A copy on the CPU, which further steps leave alone."""
    return {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}
