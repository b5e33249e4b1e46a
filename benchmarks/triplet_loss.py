"""The triplet loss, forward and backward, against pytorch-metric-learning.

Run as `python -m benchmarks.triplet_loss`. The peer lists every triplet, and needs about 5 GB.
"""

from collections.abc import Callable
from functools import partial

import torch
from pytorch_metric_learning.distances import LpDistance
from pytorch_metric_learning.losses import TripletMarginLoss
from torch import Tensor
from torch.nn import functional

from benchmarks.timing import compare
from fraud_models.learners.networks.objectives.metric_learning import MARGIN, triplet_loss

N_ROWS, N_FRAUDS, WIDTH = 1024, 102, 64

peer_loss = TripletMarginLoss(margin=MARGIN, distance=LpDistance(power=2))


def our_loss(embeddings: Tensor, label: Tensor) -> Tensor:
    return triplet_loss(functional.normalize(embeddings, dim=1), label)


def loss_and_gradient(
    loss: Callable[[Tensor, Tensor], Tensor], embeddings: Tensor, label: Tensor
) -> tuple[Tensor, Tensor]:
    embeddings = embeddings.clone().requires_grad_()
    value = loss(embeddings, label)
    return value.detach(), torch.autograd.grad(value, embeddings)[0]


def main() -> None:
    torch.manual_seed(0)
    embeddings, label = torch.randn(N_ROWS, WIDTH), (torch.randperm(N_ROWS) < N_FRAUDS).float()
    ours, peer = (partial(loss_and_gradient, loss, embeddings, label) for loss in (our_loss, peer_loss))
    torch.testing.assert_close(ours(), peer(), rtol=1e-3, atol=1e-7)
    compare(
        f"Triplet loss, batch {N_ROWS:,} with {N_FRAUDS} frauds",
        ours=ours,
        peers={"pytorch-metric-learning": peer},
        target=40,
    )


if __name__ == "__main__":
    main()
