"""Pre-training without labels: repair a corrupted row, and say which cells were corrupted."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fraud_models.data.batch import Batch
from fraud_models.learners.networks.encoder import Encoder
from fraud_models.learners.networks.ft_transformer import FTTransformer
from fraud_models.learners.networks.objectives.objective import Objective

GAMMA = 0.5


class _Head(nn.Module):
    """Equations 10 to 12: two layers, shared by all features."""

    def __init__(self, d_token: int, d_out: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(d_token, 2 * d_token)
        self.output = nn.Linear(2 * d_token, d_out)

    def forward(self, embeddings: Tensor, d_out: int = 1) -> Tensor:
        """The first `d_out` outputs, in float32."""
        hidden = self.hidden(embeddings).relu()
        return functional.linear(hidden, self.output.weight[:d_out], self.output.bias[:d_out]).float()


class _CategoryGroup(nn.Module):
    """Features of similar cardinality, so that a flag never pays for the logits of a long vocabulary."""

    columns: Tensor
    padding: Tensor

    def __init__(self, cardinalities: dict[int, int]) -> None:
        super().__init__()
        sizes = torch.tensor(list(cardinalities.values()))
        self.width = int(sizes.max())
        padding = torch.where(torch.arange(self.width) < sizes[:, None], 0.0, -torch.inf)
        self.register_buffer("columns", torch.tensor(list(cardinalities)), persistent=False)
        self.register_buffer("padding", padding, persistent=False)

    def forward(self, head: _Head, embeddings: Tensor, categories: Tensor) -> Tensor:
        """Each row's cross-entropy, summed over the group. A softmax covers its own feature's categories."""
        logits = head(embeddings.index_select(1, self.columns), self.width) + self.padding
        return -logits.log_softmax(2).gather(2, categories[:, self.columns, None].long()).sum((1, 2))


class SelfSupervised(Objective):
    """Equations 4 to 12. With `paper`, a cell counts as corrupted even if it drew its own value."""

    corruption_rate = 0.4

    def __init__(self, encoder: Encoder, *, paper: bool) -> None:
        super().__init__(encoder)
        self.paper = paper
        d_token, cardinalities = encoder.architecture.d_token, encoder.cardinalities
        self.mask_head = _Head(d_token, 1)
        self.number_head = _Head(d_token, 1) if encoder.n_numbers else None
        self.category_head = _Head(d_token, max(cardinalities)) if cardinalities else None
        groups: dict[int, dict[int, int]] = {}
        for column, cardinality in enumerate(cardinalities):
            groups.setdefault(max(cardinality, 16).bit_length() // 2, {})[column] = cardinality
        self.groups = nn.ModuleList(map(_CategoryGroup, groups.values()))

    def prepare(self, batch: Batch, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Equation 5: swap cells for those of a batch shuffled column by column."""
        numbers = batch.numbers if self.encoder.architecture.marks_missing else np.nan_to_num(batch.numbers)
        noisy_numbers, number_mask = self._corrupt(numbers, rng)
        noisy_categories, category_mask = self._corrupt(batch.categories, rng)
        mask = np.concatenate([number_mask, category_mask], axis=1, dtype=np.float32)
        share = np.full(len(batch), 1 / len(batch), np.float32)
        return noisy_numbers, noisy_categories, numbers, batch.categories, mask, share

    def _corrupt(self, cells: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        mask = rng.random(cells.shape, np.float32) < self.corruption_rate
        noisy = np.where(mask, rng.permuted(cells, axis=0), cells)
        if not self.paper:
            mask = (noisy != cells) & ~(np.isnan(noisy) & np.isnan(cells))
        return noisy, mask

    def forward(self, noisy_numbers: Tensor, noisy_categories: Tensor, *targets: Tensor) -> Tensor:
        assert isinstance(self.encoder, FTTransformer)
        return self.loss(self.encoder.encode_tokens(noisy_numbers, noisy_categories), *targets)

    def loss(
        self, tokens: Tensor, numbers: Tensor, categories: Tensor, mask: Tensor, share: Tensor
    ) -> Tensor:
        embeddings = tokens[:, 1:]  # [B, M + L, D]
        of_numbers, of_categories = embeddings.split([numbers.shape[1], categories.shape[1]], 1)

        reconstruction = torch.zeros_like(share)  # equation 6
        if self.number_head is not None:  # equation 7; a missing number has no value to recover
            error = self.number_head(of_numbers).squeeze(2) - numbers.nan_to_num()
            reconstruction += error.masked_fill(numbers.isnan(), 0.0).square().mean(1) / 2
        for group in self.groups:  # equation 8
            reconstruction += group(self.category_head, of_categories, categories) / categories.shape[1]

        logits = self.mask_head(embeddings).squeeze(2)  # equation 9
        detection = functional.binary_cross_entropy_with_logits(logits, mask, reduction="none").mean(1)
        return share * (GAMMA * reconstruction + (1 - GAMMA) * detection)  # equation 4
