import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss

from benchmarks.gpu import CARDINALITIES, simulated_rows
from fraud_models.data.batch import OTHER_CODE
from fraud_models.learners.networks.architecture import architecture
from fraud_models.learners.networks.ft_transformer import FTTransformer
from fraud_models.learners.networks.objectives.guided import Guided
from fraud_models.learners.networks.objectives.self_supervised import SelfSupervised


@torch.no_grad()
def test_the_loss_adds_that_of_being_unlabelled_and_that_of_the_known_labels_of_rows_without_ids():
    rows, shape = simulated_rows(200, 4, 0), architecture("small", paper=False)
    rows.label[:50] = np.nan
    guided = Guided(FTTransformer(n_numbers=4, cardinalities=CARDINALITIES, architecture=shape)).eval()
    arrays = guided.prepare(rows, np.random.default_rng(0))
    inputs, guidance, known = list(map(torch.tensor, arrays)), arrays[-1], ~np.isnan(rows.label)
    tokens = guided.encoder.encode_tokens(*inputs[:2])
    hidden, fraud = guided.outcome_head(tokens[:, 0].relu()).sigmoid().T.numpy()
    added = log_loss(~known, hidden, sample_weight=guidance, normalize=False)
    added += log_loss(rows.label[known], fraud[known], sample_weight=guidance[known], normalize=False)
    repair = SelfSupervised.loss(guided, tokens, *inputs[2:-2]).sum()
    assert float(guided(*inputs).sum() - repair) == pytest.approx(added / 200, abs=1e-4)

    ids = arrays[1][:, -1]  # of 1,000 categories
    assert guidance.mean() == pytest.approx(1, abs=0.25)
    assert set(ids[guidance > 0]) == {OTHER_CODE}
    assert len(set(ids[guidance == 0])) > 50
