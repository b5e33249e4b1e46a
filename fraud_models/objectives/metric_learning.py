"""Pre-training with labels: pull rows of one class together, and push the classes apart."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fraud_models.batch import Batch
from fraud_models.objectives.objective import JointObjective

MARGIN = 0.2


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
    n_active = torch.zeros((), dtype=torch.int64, device=embeddings.device)
    for own, other in ((frauds, genuine), (genuine, frauds)):
        if len(own) < 2 or len(other) == 0:
            continue
        with torch.no_grad():
            reach = (_distances(own, own) + margin).fill_diagonal_(-torch.inf)  # no row is its own positive
            per_positive, per_negative = _count_active(reach, _distances(own, other))
        total = (
            total + _weighted_distance(own, own, per_positive) - _weighted_distance(own, other, per_negative)
        )
        n_active += per_negative.sum()
    return (total + margin * n_active.to(total.dtype)) / n_active.clamp(min=1)


def _distances(a: Tensor, b: Tensor) -> Tensor:
    return torch.addmm(b.square().sum(1), a, b.T, alpha=-2).add_(a.square().sum(1, keepdim=True))


def _weighted_distance(a: Tensor, b: Tensor, counts: Tensor) -> Tensor:
    """The sum of counts[i, j] * d(a[i], b[j]), with no matrix of distances in the graph."""
    counts = counts.to(a.dtype)
    return counts.sum(1) @ a.square().sum(1) + counts.sum(0) @ b.square().sum(1) - 2 * (counts @ b * a).sum()


def _count_active(reach: Tensor, negative: Tensor) -> tuple[Tensor, Tensor]:
    """For each anchor (row): the negatives strictly inside each reach, and the reaches beyond each negative."""
    ascending, order = negative.sort(dim=1)
    per_positive = torch.searchsorted(ascending, reach)
    # A positive with count c is active with the c nearest negatives.
    histogram = per_positive.new_zeros(len(reach), negative.shape[1] + 1)
    histogram.scatter_add_(1, per_positive, per_positive.new_ones(()).expand_as(per_positive))
    beyond = reach.shape[1] - histogram.cumsum(1)[:, :-1]
    return per_positive, torch.empty_like(beyond).scatter_(1, order, beyond)
