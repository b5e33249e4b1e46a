"""The loss and gradient of one effective batch, however it is cut into workers and micro-batches."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, distributed
from torch.distributed import ProcessGroup

from fraud_models.data.batch import Batch
from fraud_models.learners.networks.objectives.objective import JointObjective, Objective
from fraud_models.learners.networks.training import hardware


class Stepper:
    """Every worker passes the same batch and key, computes its own rows, and gets the same answer.

    The objective is moved to `device`, and its gradients become views of one buffer: do not reset them.
    """

    def __init__(
        self,
        objective: Objective,
        *,
        device: torch.device,
        group: ProcessGroup | None = None,
        mixed_precision: bool = True,
        micro_batch_rows: int | None = None,
    ) -> None:
        self.objective, self.device, self.group = objective.to(device), device, group
        self.bfloat16 = mixed_precision and hardware.has_bfloat16(device)
        self.micro_batch_rows = micro_batch_rows or hardware.micro_batch_rows(
            objective.encoder, device, bfloat16=self.bfloat16
        )
        parameters = list(objective.parameters())
        sizes = [parameter.numel() for parameter in parameters]
        # The gradients and then the loss, so that a step needs one exchange between workers.
        self._sums = torch.zeros(sum(sizes) + 1, device=device)
        for parameter, gradient in zip(parameters, self._sums[:-1].split(sizes), strict=True):
            parameter.grad = gradient.view_as(parameter)

    def backward(self, batch: Batch, key: Sequence[int]) -> float:
        """Set every parameter's gradient and return the loss. `key` seeds corruption and dropout."""
        self.objective.train()
        self._sums.zero_()
        self._sums[-1] = self._own_loss(batch, key)
        self._add_up(self._sums)
        # A gradient that is not finite turns the loss into NaN, so the caller has one number to check.
        return float(self._sums[-1] + 0.0 * self._sums.sum())

    @torch.no_grad()
    def evaluate(self, batch: Batch, key: Sequence[int]) -> float:
        """The loss without dropout."""
        self.objective.eval()
        return float(self._add_up(self._own_loss(batch, key)))

    def _own_loss(self, batch: Batch, key: Sequence[int]) -> Tensor:
        """This worker's part of the loss. Where gradients are enabled, its part of them is accumulated."""
        rng = np.random.default_rng(key)
        arrays = self.objective.prepare(batch, rng)
        seed = int(rng.integers(2**31))

        rank, n_workers = (0, 1) if self.group is None else (self.group.rank(), self.group.size())
        first, last = len(batch) * rank // n_workers, len(batch) * (rank + 1) // n_workers
        own = [torch.tensor(array[first:last], device=self.device) for array in arrays]
        pieces = _even_slices(first, last, self.micro_batch_rows)

        def forward(rows: slice) -> Tensor:
            hardware.seed_dropout(self.device, seed + rows.start)
            with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16):
                return self.objective(*(tensor[rows.start - first : rows.stop - first] for tensor in own))

        if not isinstance(self.objective, JointObjective):
            loss = torch.zeros((), device=self.device)
            for rows in pieces:
                part = forward(rows).sum()
                if torch.is_grad_enabled():
                    part.backward()
                loss += part.detach()
            return loss

        # Embed every row, find the loss's gradient at the embeddings, then replay each micro-batch with
        # the same dropout to carry that gradient to the weights. The last one's graph is simply kept.
        embeddings = torch.zeros(len(batch), self.objective.encoder.architecture.d_token, device=self.device)
        for rows in pieces:
            with torch.set_grad_enabled(torch.is_grad_enabled() and rows is pieces[-1]):
                latest = forward(rows)
            embeddings[rows] = latest.detach()
        loss = self.objective.joint_loss(self._add_up(embeddings).requires_grad_(), batch)
        if torch.is_grad_enabled():
            (gradient,) = torch.autograd.grad(loss, embeddings)
            for rows in reversed(pieces):
                (latest if rows is pieces[-1] else forward(rows)).backward(gradient[rows])
        return loss.detach() / n_workers

    def _add_up(self, tensor: Tensor) -> Tensor:
        if self.group is not None:
            distributed.all_reduce(tensor, group=self.group)
        return tensor


def _even_slices(first: int, last: int, limit: int) -> list[slice]:
    n_rows = last - first
    n_slices = -(-n_rows // limit)
    return [
        slice(first + n_rows * i // n_slices, first + n_rows * (i + 1) // n_slices) for i in range(n_slices)
    ]
