"""Pre-training on all traffic that also predicts, from the corrupted row, what became of it."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fraud_models.data.batch import OTHER_CODE, Batch
from fraud_models.learners.networks.encoder import Encoder
from fraud_models.learners.networks.objectives.self_supervised import SelfSupervised

MOST_CATEGORIES = 200  # a column with more is taken for ids


class Guided(SelfSupervised):
    """From CLS, it predicts whether a row has no label and, if it has one, that label. No weight undoes their bias."""

    corruption_rate = 0.15  # the paper's would too often take away what makes a row fraud

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder, paper=False)
        self.outcome_head = nn.Linear(encoder.architecture.d_token, 2)

    def prepare(self, batch: Batch, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """An id's embedding would learn its few rows' outcomes by heart, so a row shows its ids or its outcome."""
        noisy_numbers, noisy_categories, *targets = super().prepare(batch, rng)
        guidance, ids = (
            np.ones(len(batch), np.float32),
            np.array(self.encoder.cardinalities) > MOST_CATEGORIES,
        )
        if ids.any():
            guidance = 2 * rng.integers(2, size=len(batch)).astype(np.float32)
            noisy_categories = np.where((guidance > 0)[:, None] & ids, OTHER_CODE, noisy_categories)
        return noisy_numbers, noisy_categories, *targets, batch.label, guidance

    def loss(self, tokens: Tensor, *targets: Tensor) -> Tensor:
        *of_cells, share, label, guidance = targets
        outcomes = torch.stack([label.isnan().float(), label.nan_to_num()], 1)
        logits = self.outcome_head(tokens[:, 0].relu()).float()
        hidden, fraud = functional.binary_cross_entropy_with_logits(logits, outcomes, reduction="none").T
        repair = super().loss(tokens, *of_cells, share)  # type: ignore[call-arg]
        return repair + share * guidance * (hidden + fraud * ~label.isnan())
