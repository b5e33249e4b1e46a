import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss

from benchmarks.gpu import CARDINALITIES, simulated_rows
from fraud_models.learners.networks.architecture import architecture
from fraud_models.learners.networks.ft_transformer import FTTransformer
from fraud_models.learners.networks.objectives.guided import Guided
from fraud_models.learners.networks.objectives.self_supervised import SelfSupervised


@torch.no_grad()
def test_the_loss_adds_that_of_being_unlabelled_and_that_of_the_known_labels():
    rows, shape = simulated_rows(200, 4, 0), architecture("small", paper=False)
    rows.label[:50] = np.nan
    guided = Guided(FTTransformer(n_numbers=4, cardinalities=CARDINALITIES, architecture=shape)).eval()
    inputs = list(map(torch.tensor, guided.prepare(rows, np.random.default_rng(0))))
    tokens = guided.encoder.encode_tokens(*inputs[:2])
    hidden, fraud = guided.outcome_head(tokens[:, 0].relu()).sigmoid().T.numpy()
    added = log_loss(np.isnan(rows.label), hidden) + 0.75 * log_loss(rows.label[50:], fraud[50:])
    repair = SelfSupervised.loss(guided, tokens, *inputs[2:-1]).sum()
    assert float(guided(*inputs).sum() - repair) == pytest.approx(added, abs=1e-4)
