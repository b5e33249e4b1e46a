import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss

from fraud_models.data.batch import Batch
from fraud_models.learners.networks.architecture import architecture
from fraud_models.learners.networks.ft_transformer import FTTransformer
from fraud_models.learners.networks.incremental import FRAUDS_PER_BATCH, rich_in_frauds
from fraud_models.learners.networks.objectives.supervised import Committee, Supervised


@pytest.mark.parametrize("diversity", [0, 0.5, 1])
def test_the_loss_rewards_disagreement(diversity):
    torch.manual_seed(0)
    shape = architecture("small", paper=False)
    encoders = [FTTransformer(n_numbers=3, cardinalities=[], architecture=shape) for _ in range(3)]
    committee = Committee(list(map(Supervised, encoders)), diversity=diversity).eval().requires_grad_(False)
    rows, label = (torch.randn(50, 3), torch.zeros(50, 0, dtype=torch.int64)), torch.arange(50.0) % 2
    apart = np.mean([log_loss(label, m.sigmoid()) for m in committee.member_margins(*rows)])
    ambiguity = apart - log_loss(label, committee.margin(*rows).sigmoid())
    assert ambiguity > 1e-3
    loss = committee(*rows, label, torch.full((50,), 1 / 50)).sum()
    assert float(loss) == pytest.approx(apart - diversity * ambiguity, rel=1e-5)


def test_batches_rich_in_frauds_keep_the_weighted_means():
    rng = np.random.default_rng(0)
    x, label = rng.normal(size=(3000, 1)).astype(np.float32), (rng.random(3000) < 0.02).astype(np.float32)
    rows = Batch(x, np.zeros((3000, 0), np.int32), label, np.where(x[:, 0] > 1, 20, 1).astype(np.float32))
    batches = list(rich_in_frauds(rows, np.exp(x[:, 0]), 200, seed=0))
    assert {batch.label.sum() for batch in batches} == {FRAUDS_PER_BATCH}
    assert np.mean([batch.numbers.mean() for batch in batches]) > 1.1 * np.average(
        x[:, 0], weights=rows.weight
    )
    drawn = Batch.concatenate(batches)
    for value in (lambda b: b.label, lambda b: b.numbers[:, 0], lambda b: b.label * b.numbers[:, 0]):
        expected = np.average(value(rows), weights=rows.weight)
        assert np.average(value(drawn), weights=drawn.weight) == pytest.approx(expected, rel=0.02)
