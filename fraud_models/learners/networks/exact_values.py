"""A table of exact values as a layer, so that an exported network looks its values up itself.

Shapes are named as in `ft_transformer`, and E numbers have up to K * K values each.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from fraud_models.data.features.exact_values import (
    HASH_FACTOR,
    HASH_MODULUS,
    N_FOLDS,
    N_TERMS,
    TOLERANCE,
    ValueTable,
)


class ExactValues(nn.Module):
    """What to add to the tokens of the table's numbers. The table follows from the rows, so no checkpoint holds it."""

    columns: Tensor
    placement: Tensor
    starts: Tensor
    first_blocks: Tensor
    terms: Tensor
    terms_by_fold: Tensor

    def __init__(self, table: ValueTable, n_numbers: int, d_token: int) -> None:
        super().__init__()
        columns = table.columns.tolist()
        self.side = math.isqrt(table.starts.shape[1])
        self._keep("columns", torch.tensor(columns))
        self._keep("placement", torch.eye(n_numbers)[:, columns])
        self._keep("starts", torch.tensor(table.starts).view(-1, self.side, self.side))
        self._keep("first_blocks", torch.arange(len(columns)) * self.side)
        self._keep("terms", torch.tensor(table.terms))
        self._keep("terms_by_fold", torch.tensor(table.terms_by_fold))
        self.weight = nn.Parameter(torch.randn(len(columns), N_TERMS, d_token) * d_token**-0.5)

    def _keep(self, name: str, tensor: Tensor) -> None:
        self.register_buffer(name, tensor, persistent=False)

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:
        """[B, M, D], which is zero for other numbers, and for values that no row had."""
        places = self._places(numbers).T
        if self.training:
            terms = functional.embedding(places * N_FOLDS + _folds(numbers, categories), self.terms_by_fold)
        else:
            terms = functional.embedding(places, self.terms)
        return self.placement @ torch.bmm(terms, self.weight).transpose(0, 1)

    def _places(self, numbers: Tensor) -> Tensor:
        """[B, E]: each value's row of the tables, or 0. ONNX has no binary search, so this one takes two steps."""
        x, blocks = numbers.index_select(1, self.columns), self.starts.flatten(0, 1)
        block = _last_reached(x, self.starts[:, :, 0]) + self.first_blocks
        place = block * self.side + _last_reached(x, functional.embedding(block, blocks))
        beyond = x - functional.embedding(place, blocks.view(-1, 1))[..., 0]
        return (place + 1) * ((beyond >= 0) & (beyond <= 2 * TOLERANCE)).long()


def _last_reached(x: Tensor, rising: Tensor) -> Tensor:
    return ((x[..., None] >= rising).float().sum(2) - 1).relu().long()


def _folds(numbers: Tensor, categories: Tensor) -> Tensor:
    """The same folds as the table's, found without leaving the device."""
    cells = torch.cat([numbers.nan_to_num().contiguous().view(torch.int32), categories], 1).long()
    factors = torch.arange(1, cells.shape[1] + 1, device=cells.device) * HASH_FACTOR
    return (cells * factors).sum(1) % HASH_MODULUS % N_FOLDS
