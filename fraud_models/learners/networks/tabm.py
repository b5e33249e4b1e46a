"""TabM (Gorishniy et al., 2025): an ensemble of MLPs that share nearly all weights, on our feature tokens."""

from collections.abc import Sequence

import tabm
from torch import Tensor

from fraud_models.learners.networks.architecture import Architecture
from fraud_models.learners.networks.dropout import Dropout
from fraud_models.learners.networks.encoder import Encoder


class TabM(Encoder):
    def __init__(self, *, n_numbers: int, cardinalities: Sequence[int], architecture: Architecture) -> None:
        super().__init__(n_numbers=n_numbers, cardinalities=cardinalities, architecture=architecture)
        self.d_input = (self.n_tokens - 1) * architecture.d_token
        self.ensemble = tabm.TabM.make(
            n_num_features=self.d_input,
            d_out=1,
            k=architecture.n_mlps,
            n_blocks=architecture.n_blocks,
            d_block=architecture.d_ffn,
            dropout=architecture.ffn_dropout,
            arch_type="tabm-mini",
        )
        for block in self.ensemble.backbone.blocks:
            block[-1] = Dropout(architecture.ffn_dropout)

    @property
    def block_elements(self) -> int:
        return self.architecture.n_mlps * (2 * self.d_input + 4 * self.architecture.d_ffn)

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:
        """Each MLP's last hidden layer, [B, MLPs, width]."""
        x = self.tokenizer(numbers, categories)[:, 1:].flatten(1)
        # Its own `forward` joins inputs by an operation that ONNX lacks.
        return self.ensemble.backbone(self.ensemble.ensemble_view(x))

    def margins(self, hidden: Tensor) -> Tensor:
        """Each MLP's log-odds of fraud, [MLPs, B]."""
        return self.ensemble.output(hidden)[..., 0].transpose(0, 1)
