"""Pre-training with labels: pull rows of one class together, and push the classes apart."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fraud_models.data.batch import Batch
from fraud_models.learners.networks.objectives.objective import JointObjective

MARGIN = 0.2
_PAIRS_AT_ONCE = {"cpu": 2**17, "cuda": 2**24}


class MetricLearning(JointObjective):
    """The triplet loss on unit-length CLS embeddings. Rows whose label is unknown join no triplet."""

    def prepare(self, batch: Batch, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        return batch.numbers, batch.categories

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:
        return functional.normalize(self.encoder(numbers, categories).float(), dim=1)

    def joint_loss(self, embeddings: Tensor, batch: Batch) -> Tensor:
        return triplet_loss(embeddings, torch.tensor(batch.label, device=embeddings.device))


def triplet_loss(embeddings: Tensor, label: Tensor, margin: float = MARGIN) -> Tensor:
    """Equations 2 and 3: the mean of d(a, p) - d(a, n) + margin over the triplets where that is positive.

    The sum is linear in the squared distances d, and each one's coefficient is the number of active
    triplets that it is part of. Counting those takes B^2 log B time and B^2 memory; listing them takes B^3.
    """
    frauds, genuine = embeddings[label >= 0.5], embeddings[label < 0.5]
    total = embeddings.sum() * 0.0  # with no active triplet, a zero that still has a gradient
    n_active = torch.zeros((), dtype=torch.float64, device=embeddings.device)
    for own, other in ((frauds, genuine), (genuine, frauds)):
        if len(own) < 2 or len(other) == 0:
            continue
        rows = torch.cat([own, other])
        lengths = rows.square().sum(1)
        n_anchors = max(1, _PAIRS_AT_ONCE[embeddings.device.type] // len(rows))
        for start in range(0, len(own), n_anchors):
            anchors = slice(start, min(start + n_anchors, len(own)))
            with torch.no_grad():
                reach = torch.addmm(lengths, rows[anchors], rows.T, alpha=-2).add_(lengths[anchors, None])
                reach.clamp_(min=0)[:, : len(own)] += margin
                reach.diagonal(start).zero_()  # an anchor is not its own positive
                counts = _count_active(reach, n_positives=len(own))
            # An anchor's counts add up to zero, so its own length drops out of the distances.
            total = total + counts.sum(0) @ lengths - 2 * (counts @ rows * rows[anchors]).sum()
            n_active += counts[:, : len(own)].sum(1).sum(dtype=torch.float64)
    return ((total + margin * n_active) / n_active.clamp(min=1)).to(embeddings.dtype)


def _count_active(reach: Tensor, n_positives: int) -> Tensor:
    """Each pair's number of active triplets, negated for a negative.

    Each row of `reach` holds one anchor's d(a, p) + margin and then its d(a, n). Once the row is
    sorted, a positive is active with the negatives before it, and a negative with the positives after it.
    """
    order = _stable_order(reach)  # in a tie the positive comes first, and equation 3 calls that easy
    is_negative = (order - (n_positives - 1)).clamp_(0, 1).to(reach.dtype)
    place = torch.arange(1, reach.shape[1] + 1, dtype=reach.dtype, device=reach.device)
    negatives_so_far = is_negative.int().cumsum(1, dtype=torch.int32).to(reach.dtype)
    # For a negative, the positives after it number n_positives - (place - negatives_so_far).
    counts = negatives_so_far + is_negative * (place - n_positives - 2 * negatives_so_far)
    return torch.empty_like(counts).scatter_(1, order, counts)


def _stable_order(values: Tensor) -> Tensor:
    """The stable argsort of each row of non-negative values."""
    if values.is_cuda or values.dtype != torch.float32:
        return values.argsort(dim=1, stable=True)
    # Such floats order as their bits do, and numpy's vectorised sort of integers is ten times faster.
    keys = values.numpy().view(np.int32).astype(np.int64) << 32 | np.arange(values.shape[1])
    keys.sort(axis=1)
    return torch.from_numpy(keys & 0xFFFFFFFF)
