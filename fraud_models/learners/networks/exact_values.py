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
        d_token = architecture.d_token
        self.n_columns, self.hidden_share = len(columns), architecture.ffn_dropout / 2
        self.register_buffer("placement", torch.eye(n_numbers)[:, columns], persistent=False)
        self.weight = nn.Parameter(torch.randn(len(columns), N_TERMS, d_token) * d_token**-0.5)

    def forward(self, terms: Tensor) -> Tensor:
        """The terms of each of `columns` in turn -> [B, M, D], which is zero for other numbers."""
        by_number = terms.reshape(-1, self.n_columns, N_TERMS).transpose(0, 1)
        # A network that has never met an unknown value would misjudge every row after a change of prices.
        if self.training:
            by_number = by_number * drop(torch.ones_like(by_number[..., :1]), self.hidden_share)[0].sign()
        return self.placement @ torch.bmm(by_number, self.weight).transpose(0, 1)
