"""One token per feature, after a CLS token. Shapes are named as in `ft_transformer`."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional

from fraud_models.data.batch import FIRST_CODE
from fraud_models.data.features.exact_values import ValueTable
from fraud_models.learners.networks.architecture import Architecture
from fraud_models.learners.networks.exact_values import ExactValues

# Bins cut this span of the standard normal inputs into equal widths, not equal shares of the rows:
# rare events lie in the tails, where equal shares would leave a single bin.
BIN_SPAN = 7.0


class Tokenizer(nn.Module):
    offsets: Tensor
    bin_centres: Tensor

    def __init__(self, *, n_numbers: int, cardinalities: Sequence[int], architecture: Architecture) -> None:
        super().__init__()
        d_token, n_bins = architecture.d_token, architecture.n_bins
        self.n_numbers, self.n_categories = n_numbers, len(cardinalities)
        self.architecture, self.marks_missing, self.n_bins = architecture, architecture.marks_missing, n_bins

        def uniform(*shape: int) -> Tensor:
            return torch.empty(*shape, d_token).uniform_(-(d_token**-0.5), d_token**-0.5)

        self.cls = nn.Parameter(uniform())
        self.bias = nn.Parameter(uniform(n_numbers + len(cardinalities)))
        self.categories = nn.Parameter(uniform(sum(cardinalities)))
        # A vector for each term of `_expand`. The bins' start at zero, so each embedding starts linear.
        self.numbers = nn.Parameter(
            torch.cat(
                [uniform(n_numbers, 1 + self.marks_missing), torch.zeros(n_numbers, n_bins, d_token)], 1
            )
        )

        offsets = torch.tensor([0, *accumulate(cardinalities)])[:-1]
        if self.marks_missing:
            # Training may never meet a missing value or a rare category, and a random vector would then move the score.
            self.numbers.data[:, 1] = 0
            for vectors in self.categories.data.split(list(cardinalities)) if cardinalities else ():
                vectors[:FIRST_CODE] = 0
        self.register_buffer("offsets", offsets, persistent=False)
        self.register_buffer("bin_centres", torch.arange(n_bins) - (n_bins - 1) / 2, persistent=False)
        self.n_inputs = n_numbers  # the width of `numbers`
        self.exact_values: ExactValues | None = None

    def take_terms(self, values: ValueTable) -> None:
        """From now on, `numbers` are those that the table has extended. It needs labels, so fine-tuning adds it."""
        if values:
            self.exact_values = ExactValues(values.columns.tolist(), self.n_numbers, self.architecture)
            self.n_inputs = self.n_numbers + values.width

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:
        """[B, M] and [B, L] -> [B, T, D]."""
        features = []
        if self.exact_values:
            numbers, terms = numbers[:, : self.n_numbers], numbers[:, self.n_numbers :]
        if self.n_numbers:
            binned = torch.bmm(self._expand(numbers.T[..., None]), self.numbers).transpose(0, 1)
            features.append(binned + self.exact_values(terms) if self.exact_values else binned)
        if self.n_categories:
            features.append(functional.embedding(categories + self.offsets, self.categories))
        tokens = torch.cat(features, 1) + self.bias
        return torch.cat([self.cls.expand(tokens.shape[0], 1, -1), tokens], 1)

    def _expand(self, x: Tensor) -> Tensor:
        """[M, B, 1] -> [M, B, terms]: the value, whether it is missing, and how far it fills each bin."""
        missing = x.isnan()
        x = x.masked_fill(missing, 0.0)
        terms = [x]
        if self.marks_missing:
            terms.append(missing.to(x.dtype))
        if self.n_bins:
            terms.append((x * (self.n_bins / BIN_SPAN) - self.bin_centres).clamp_(-0.5, 0.5))
        return torch.cat(terms, 2)
