"""Fits a Transformer's head on its pre-trained embeddings, before the whole network is fine-tuned.

The first gradients through a random head would undo much of what pre-training has learned.
"""

import numpy as np
import torch
from torch import Tensor

from fraud_models.data.batch import Batch
from fraud_models.evaluation.decisions.logistic import fit_logistic
from fraud_models.learners.networks.objectives.supervised import Supervised
from fraud_models.learners.networks.training.loop import apply_in_parts

PROBE_ROWS = 8192
_STEADINESS = 5.0  # the precision of a Gaussian prior on each weight


@torch.no_grad()
def fit_head(classifier: Supervised, rows: Batch, device: torch.device) -> None:
    rows = rows[(rows.weight > 0) & ~np.isnan(rows.label)]
    if not 0 < rows.label.sum() < len(rows):
        return

    def embed(numbers: Tensor, categories: Tensor) -> Tensor:
        return classifier.encoder(numbers, categories).relu()

    inputs = apply_in_parts(classifier, embed, rows, device)
    start, precision = np.zeros(1 + inputs.shape[1]), _STEADINESS * np.eye(inputs.shape[1])
    fitted = fit_logistic(
        inputs, rows.label, rows.weight, start=start, precision=precision, least_slope=-np.inf
    )
    halves = torch.tensor(np.outer([-0.5, 0.5], fitted))  # the log-odds are the two outputs' difference
    classifier.head.bias.copy_(halves[:, 0])
    classifier.head.weight.copy_(halves[:, 1:])
