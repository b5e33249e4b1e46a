"""Fraud against genuine."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fraud_models.data.batch import Batch
from fraud_models.learners.networks.encoder import Encoder
from fraud_models.learners.networks.objectives.objective import Objective


class Classifier(Objective):
    """Weighted cross-entropy. Labels may be soft; a row whose label is unknown weighs nothing.

    Of an ensemble, the loss is the members' mean loss, less `diversity` times its excess over the ensemble's.
    That excess grows with their disagreement: this is negative correlation learning, for cross-entropy.
    """

    diversity = 0.0

    @abstractmethod
    def outputs(self, numbers: Tensor, categories: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's log-odds, [members, B], and the embeddings that they are read from, [B, ...]."""

    def member_margins(self, numbers: Tensor, categories: Tensor) -> Tensor:
        return self.outputs(numbers, categories)[0]

    def margin(self, numbers: Tensor, categories: Tensor) -> Tensor:
        """The log-odds of fraud, [B]."""
        return self.member_margins(numbers, categories).mean(0)

    def forward(self, numbers: Tensor, categories: Tensor, label: Tensor, share: Tensor) -> Tensor:
        def loss(margins: Tensor) -> Tensor:
            return functional.binary_cross_entropy_with_logits(
                margins, label.expand_as(margins), reduction="none"
            )

        margins = self.member_margins(numbers, categories)
        apart = loss(margins).mean(0)
        return share * (apart.lerp(loss(margins.mean(0)), self.diversity) if self.diversity else apart)

    def prepare(self, batch: Batch, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        share = _known_weight(batch) / (self.mass(batch) or 1.0)
        return batch.numbers, batch.categories, np.nan_to_num(batch.label), share

    def mass(self, batch: Batch) -> float:
        return float(_known_weight(batch).sum(dtype=np.float64))


class Supervised(Classifier):
    """A Transformer, from its CLS embedding."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder)
        self.head = nn.Linear(encoder.architecture.d_token, 2)

    def outputs(self, numbers: Tensor, categories: Tensor) -> tuple[Tensor, Tensor]:
        embeddings = self.encoder(numbers, categories)
        # bfloat16 would round a margin of -7 to the nearest 0.03.
        with torch.autocast(embeddings.device.type, enabled=False):
            logits = self.head(embeddings.float().relu())
        # A softmax over two outputs is the sigmoid of their difference.
        return (logits[:, 1] - logits[:, 0])[None], embeddings


class EnsembleEncoder(Classifier):
    """For an encoder that has its members' heads itself, as TabM does."""

    def outputs(self, numbers: Tensor, categories: Tensor) -> tuple[Tensor, Tensor]:
        hidden = self.encoder(numbers, categories)
        return self.encoder.margins(hidden).float(), hidden.mean(1)  # type: ignore[operator]


class Committee(Classifier):
    """Classifiers that train side by side, as one ensemble."""

    def __init__(self, members: Sequence[Classifier], *, diversity: float) -> None:
        nn.Module.__init__(self)  # it has no encoder of its own
        self.members, self.diversity = nn.ModuleList(members), diversity

    @property
    def encoder(self) -> Encoder:  # type: ignore[override]
        return self.members[0].encoder  # type: ignore[return-value]

    def outputs(self, numbers: Tensor, categories: Tensor) -> tuple[Tensor, Tensor]:
        each = [member.outputs(numbers, categories) for member in self.members]  # type: ignore[operator]
        return torch.cat([margins for margins, _ in each]), each[0][1]


def classifier(encoder: Encoder) -> Classifier:
    return EnsembleEncoder(encoder) if encoder.architecture.n_mlps else Supervised(encoder)


def _known_weight(batch: Batch) -> np.ndarray:
    return np.where(np.isnan(batch.label), np.float32(0), batch.weight)
