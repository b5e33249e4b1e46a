from math import exp, log

import numpy as np
import pytest
import torch

from fraud_models.data.batch import Batch
from fraud_models.learners.networks.architecture import architecture
from fraud_models.learners.networks.ft_transformer import FTTransformer
from fraud_models.learners.networks.objectives.self_supervised import SelfSupervised


def build(n_numbers, cardinalities, *, paper):
    torch.manual_seed(0)
    shape = architecture("small", paper=paper)
    return SelfSupervised(
        FTTransformer(n_numbers=n_numbers, cardinalities=cardinalities, architecture=shape), paper=paper
    )


@pytest.mark.parametrize(("second_number", "its_squared_error"), [(-1.0, 1.5**2), (np.nan, 0.0)])
@torch.no_grad()
def test_the_loss_equals_equations_4_to_9_worked_by_hand(second_number, its_squared_error):
    model = build(2, [2, 3, 100], paper=False)
    # Fix each head's answer, whatever the row.
    for head, answer in (
        (model.number_head, [0.5]),
        (model.category_head, [1.0, 2.0, 3.0] + [0.0] * 97),
        (model.mask_head, [log(0.2 / 0.8)]),
    ):
        head.output.weight.zero_()
        head.output.bias.copy_(torch.tensor(answer))
    numbers, categories = torch.tensor([[2.5, second_number]]), torch.tensor([[0, 2, 50]])
    mask = torch.tensor([[1.0, 0.0, 0.0, 1.0, 0.0]])

    loss = model(torch.zeros(1, 2), torch.zeros_like(categories), numbers, categories, mask, torch.ones(1))

    two, three = exp(1) + exp(2), exp(1) + exp(2) + exp(3)
    equation_7 = (2.0**2 + its_squared_error) / (2 * 2)
    equation_8 = -(log(exp(1) / two) + log(exp(3) / three) + log(1 / (three + 97))) / 3
    equation_9 = -(2 * log(0.2) + 3 * log(0.8)) / 5
    assert loss.item() == pytest.approx(0.5 * (equation_7 + equation_8) + 0.5 * equation_9)


@pytest.fixture
def batch():
    """A column of distinct numbers, one that is always missing, and a flag."""
    n = 20_000
    numbers = np.stack([np.arange(n), np.full(n, np.nan)], axis=1, dtype=np.float32)
    return Batch(numbers, np.arange(n, dtype=np.int32)[:, None] % 2, np.full(n, np.nan), np.ones(n))


def test_the_paper_swaps_and_marks_two_cells_in_five_within_each_column(batch):
    model = build(2, [2], paper=True)
    noisy, _, numbers, _, mask, share = model.prepare(batch, np.random.default_rng(0))
    assert mask.mean(0) == pytest.approx([0.4, 0.4, 0.4], abs=0.01)
    assert (noisy == numbers)[mask[:, :2] == 0].all()
    assert np.isin(noisy[:, 0], batch.numbers[:, 0]).all()
    assert (noisy[:, 0] != numbers[:, 0]).mean() == pytest.approx(0.4, abs=0.01)
    assert share.sum() == pytest.approx(1)


def test_the_default_marks_only_cells_that_changed(batch):
    _, noisy_flags, _, flags, mask, _ = build(2, [2], paper=False).prepare(batch, np.random.default_rng(0))
    assert mask.mean(0) == pytest.approx([0.4, 0.0, 0.2], abs=0.01)
    assert np.array_equal(mask[:, 2:], noisy_flags != flags)
