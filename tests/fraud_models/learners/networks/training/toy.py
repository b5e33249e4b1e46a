"""Small models and batches for the training tests."""

from dataclasses import replace

import numpy as np
import torch

from fraud_models.data.batch import Batch
from fraud_models.learners.networks.architecture import architecture
from fraud_models.learners.networks.ft_transformer import FTTransformer
from fraud_models.learners.networks.objectives.registry import build_objective

CPU = torch.device("cpu")
OBJECTIVES = ["supervised", "ssl", "dml"]


def toy_objective(name, n_numbers=3, cardinalities=(4, 70), *, dropout=True, paper=False, seed=0):
    torch.manual_seed(seed)
    shape = architecture("small", paper=paper)
    if not dropout:
        shape = replace(shape, attention_dropout=0.0, ffn_dropout=0.0)
    encoder = FTTransformer(n_numbers=n_numbers, cardinalities=cardinalities, architecture=shape)
    return build_objective(name, encoder, paper=paper)


def toy_batch(n_rows, n_numbers=3, cardinalities=(4, 70), *, seed=0):
    """Fraud is a high first number, and a tenth of the numbers are missing."""
    rng = np.random.default_rng(seed)
    numbers = rng.standard_normal((n_rows, n_numbers), np.float32)
    numbers[rng.random(numbers.shape) < 0.1] = np.nan
    categories = (rng.random((n_rows, len(cardinalities))) * cardinalities).astype(np.int32)
    label = numbers[:, 0] > 0.5 if n_numbers else categories[:, 0] == 0
    return Batch(numbers, categories, label.astype(np.float32), rng.uniform(1, 5, n_rows).astype(np.float32))


def gradient(module):
    return torch.cat([parameter.grad.flatten() for parameter in module.parameters()])
