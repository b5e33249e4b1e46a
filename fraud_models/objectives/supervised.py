"""Fraud against genuine, from the CLS embedding."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fraud_models.batch import Batch
from fraud_models.networks.ft_transformer import FTTransformer
from fraud_models.objectives.objective import Objective


class Supervised(Objective):
    """Weighted cross-entropy. Labels may be soft; a row whose label is unknown weighs nothing."""

    def __init__(self, encoder: FTTransformer) -> None:
        super().__init__(encoder)
        self.head = nn.Linear(encoder.architecture.d_token, 2)

    def margin(self, numbers: Tensor, categories: Tensor) -> Tensor:
        """The log-odds of fraud, [B]."""
        embeddings = self.encoder(numbers, categories)
        # bfloat16 would round a margin of -7 to the nearest 0.03.
        with torch.autocast(embeddings.device.type, enabled=False):
            logits = self.head(embeddings.float().relu())
        return logits[:, 1] - logits[:, 0]

    def forward(self, numbers: Tensor, categories: Tensor, label: Tensor, share: Tensor) -> Tensor:
        # A softmax over two outputs is the sigmoid of their difference.
        margin = self.margin(numbers, categories)
        return share * functional.binary_cross_entropy_with_logits(margin, label, reduction="none")

    def prepare(self, batch: Batch, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        share = _known_weight(batch) / (self.mass(batch) or 1.0)
        return batch.numbers, batch.categories, np.nan_to_num(batch.label), share

    def mass(self, batch: Batch) -> float:
        return float(_known_weight(batch).sum(dtype=np.float64))


def _known_weight(batch: Batch) -> np.ndarray:
    return np.where(np.isnan(batch.label), np.float32(0), batch.weight)
