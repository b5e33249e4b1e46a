"""What a number's exact value says about fraud, where that is more than its bin says.

A price or a tariff recurs to the cent, and two neighbouring ones may have nothing in common. An embedding for each
value would learn its few rows by heart. So a value is described by its rows instead: how far their labels lie from
those of their bin, and how many they are. A training row is never among the rows that describe its own value.

Shapes are named as in `ft_transformer`, and E numbers have up to K * K values each.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fraud_models.data.batch import Batch

MAX_NUMBERS, MAX_VALUES = 8, 128**2
N_FOLDS = 10
MIN_EVIDENCE = 5.0  # in standard errors, that rows of one value resemble each other
MIN_GAIN = 0.002  # the share of the labels' variance within bins that a value's other rows explain
# Of the residuals on what their values predict. It is lower where a value only marks a passing state of one card.
MIN_SLOPE = 0.75
_PRIOR_ROWS = 5
_N_BINS, _BINS_PER_UNIT = 56, 7
_TOLERANCE = 2e-6  # a number that was recoded from other tables has been rounded twice


def telling_numbers(rows: Batch, later: Batch | None) -> list[int]:
    """The numbers whose exact values tell most, of those that clearly tell something that still holds `later`."""
    gains = {}
    for column, values in enumerate(rows.numbers.T):
        known = ~np.isnan(values)
        residual, weight = _residuals(rows, column, rows)[known], rows.weight[known]
        distinct, value = np.unique(values[known], return_inverse=True)
        sums, squares, fourths = (np.bincount(value, residual**power) for power in (1, 2, 4))
        # The products of the residuals of two rows with one value have a mean of zero, if the value tells nothing.
        products, variances = (
            (sums**2 - squares) / (squares + 1),
            2 * (squares**2 - fourths) / (squares + 1) ** 2,
        )
        if products.sum() <= MIN_EVIDENCE * math.sqrt(max(variances.sum(), 1e-9)):
            continue
        weights = np.bincount(value, weight) + _PRIOR_ROWS
        expected = (sums[value] - residual) / (weights[value] - weight)
        if later:
            place = distinct.searchsorted(later.numbers[:, column]).clip(max=len(distinct) - 1)
            expected = (sums / weights)[place] * (distinct[place] == later.numbers[:, column])
            residual, weight = _residuals(later, column, rows), later.weight
        slope = residual @ expected / max(weight @ expected**2, 1e-9)
        if slope > MIN_SLOPE:
            gains[column] = slope * (residual @ expected) / np.sum(residual**2 / weight)
    best = sorted((column for column in gains if gains[column] > MIN_GAIN), key=lambda column: -gains[column])
    return sorted(best[:MAX_NUMBERS])


def _residuals(rows: Batch, column: int, among: Batch) -> np.ndarray:
    """Each row's weight, times its label's distance from the mean of its bin `among` other rows."""
    own, others = (
        np.nan_to_num((each.numbers[:, column] * _BINS_PER_UNIT + _N_BINS / 2).clip(1, _N_BINS - 1)).astype(
            int
        )
        for each in (rows, among)
    )
    frauds, weight = (
        np.bincount(others, each, _N_BINS) for each in (among.weight * among.label, among.weight)
    )
    return rows.weight * (rows.label - ((frauds + frauds.sum() / weight.sum()) / (weight + 1))[own])


class ExactValues(nn.Module):
    """What to add to the tokens of `columns`. Its tables follow from `rows` alone, so no checkpoint holds them."""

    columns: Tensor
    placement: Tensor
    starts: Tensor
    first_blocks: Tensor
    terms: Tensor
    terms_by_fold: Tensor

    def __init__(self, rows: Batch, columns: list[int], d_token: int) -> None:
        super().__init__()
        values = [_commonest(rows.numbers[:, column]) for column in columns]
        self.side = math.isqrt(max(1, *map(len, values)) - 1) + 1
        starts = np.full((len(columns), self.side**2), np.inf, np.float32)
        for padded, own in zip(starts, values, strict=True):
            padded[: len(own)] = own - np.float32(_TOLERANCE)
        self._keep("columns", torch.tensor(columns))
        self._keep("placement", torch.eye(rows.numbers.shape[1])[:, columns])
        self._keep("starts", torch.tensor(starts).view(-1, self.side, self.side))
        self._keep("first_blocks", torch.arange(len(columns)) * self.side)

        numbers, categories = torch.tensor(rows.numbers), torch.tensor(rows.categories)
        places = torch.cat([self._places(part) for part in numbers.split(4096)])
        cells = (places * N_FOLDS + _folds(numbers, categories)[:, None]).numpy()
        residuals = np.column_stack([_residuals(rows, column, rows) for column in columns])
        sums, weights = (
            np.bincount(cells.ravel(), each.ravel(), (starts.size + 1) * N_FOLDS).reshape(-1, N_FOLDS)
            for each in (residuals / (residuals.std(0) + 1e-9), rows.weight.repeat(len(columns)))
        )
        sums[0] = weights[0] = 0
        self._keep("terms", _terms(sums.sum(1), weights.sum(1)))
        others = ((each.sum(1, keepdims=True) - each).ravel() for each in (sums, weights))
        self._keep("terms_by_fold", _terms(*others))
        self.weight = nn.Parameter(torch.randn(len(columns), 2, d_token) * d_token**-0.5)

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
        return (place + 1) * ((beyond >= 0) & (beyond <= 2 * _TOLERANCE)).long()


def _last_reached(x: Tensor, rising: Tensor) -> Tensor:
    return ((x[..., None] >= rising).float().sum(2) - 1).relu().long()


def _commonest(values: np.ndarray) -> np.ndarray:
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return np.sort(distinct[np.argsort(-counts, kind="stable")[:MAX_VALUES]])


def _terms(sums: np.ndarray, weights: np.ndarray) -> Tensor:
    return torch.tensor(np.column_stack([sums, weights]) / (weights[:, None] + 1), dtype=torch.float32)


def _folds(numbers: Tensor, categories: Tensor) -> Tensor:
    """By a hash of the row's cells, so that its copies share its fold."""
    cells = torch.cat([numbers.nan_to_num().contiguous().view(torch.int32), categories], 1).long()
    factors = torch.arange(1, cells.shape[1] + 1, device=cells.device) * 7919
    return (cells * factors).sum(1) % 1_000_003 % N_FOLDS
