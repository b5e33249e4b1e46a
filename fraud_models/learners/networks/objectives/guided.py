"""Pre-training on all traffic that also predicts, from the corrupted row, what became of it."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fraud_models.data.batch import Batch
from fraud_models.learners.networks.encoder import Encoder
from fraud_models.learners.networks.objectives.self_supervised import SelfSupervised


class Guided(SelfSupervised):
    """From CLS, it predicts whether a row has no label and, if it has one, that label. No weight undoes their bias."""

    corruption_rate = 0.15  # the paper's would too often take away what makes a row fraud

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder, paper=False)
        self.outcome_head = nn.Linear(encoder.architecture.d_token, 2)

    def prepare(self, batch: Batch, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        return *super().prepare(batch, rng), batch.label

    def loss(self, tokens: Tensor, *targets: Tensor) -> Tensor:
        *of_cells, share, label = targets
        outcomes = torch.stack([label.isnan().float(), label.nan_to_num()], 1)
        logits = self.outcome_head(tokens[:, 0].relu()).float()
        hidden, fraud = functional.binary_cross_entropy_with_logits(logits, outcomes, reduction="none").T
        return super().loss(tokens, *of_cells, share) + share * (hidden + fraud * ~label.isnan())  # type: ignore[call-arg]
