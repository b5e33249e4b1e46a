"""Adds the terms of exact values to their numbers' tokens. Shapes are named as in `ft_transformer`."""

import torch
from torch import Tensor, nn

from fraud_models.data.features.exact_values import N_TERMS
from fraud_models.learners.networks.architecture import Architecture
from fraud_models.learners.networks.dropout import drop


class ExactValues(nn.Module):
    placement: Tensor

    def __init__(self, columns: list[int], n_numbers: int, architecture: Architecture) -> None:
        super().__init__()
        self.n_columns, self.hidden_share, d_token = (
            len(columns),
            architecture.ffn_dropout / 2,
            architecture.d_token,
        )
        self.register_buffer("placement", torch.eye(n_numbers)[:, columns], persistent=False)
        self.weight = nn.Parameter(torch.randn(len(columns), N_TERMS, d_token) * d_token**-0.5)

    def forward(self, terms: Tensor) -> Tensor:
        """The terms of each of `columns` in turn -> [B, M, D], which is zero for other numbers."""
        by_number = terms.reshape(-1, self.n_columns, N_TERMS).transpose(0, 1)
        if (
            self.training
        ):  # or it might never meet an unknown value, and misjudge every row after a change of prices
            by_number = by_number * drop(torch.ones_like(by_number[..., :1]), self.hidden_share)[0].sign()
        return self.placement @ torch.bmm(by_number, self.weight).transpose(0, 1)
