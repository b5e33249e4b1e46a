from dataclasses import replace

import numpy as np
import torch
from scipy.special import expit

from fraud_models.data.batch import Batch
from fraud_models.learners.networks.architecture import architecture
from fraud_models.learners.networks.ft_transformer import FTTransformer
from fraud_models.learners.networks.objectives.supervised import classifier
from fraud_models.learners.networks.training.loop import predict
from fraud_models.learners.networks.training.probe import fit_head

CPU = torch.device("cpu")


def test_the_head_recovers_soft_labels_that_the_embeddings_determine_and_needs_both_classes():
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    network = classifier(
        FTTransformer(n_numbers=3, cardinalities=[4], architecture=architecture("small", paper=False))
    )
    numbers, categories = rng.normal(size=(8000, 3)).astype(np.float32), rng.integers(4, size=(8000, 1))
    rows = Batch(numbers, categories, np.zeros(8000), rng.choice([0, 1, 3], 8000))
    before = predict(network, rows, CPU)
    fit_head(network, rows, CPU)
    np.testing.assert_array_equal(predict(network, rows, CPU), before)

    wanted = (before.mean() - before) / before.std() - 2
    label = np.where(rng.random(8000) < 0.1, np.nan, np.where(rows.weight > 0, expit(wanted), 1))
    fit_head(network, replace(rows, label=label), CPU)
    found, weight = predict(network, rows, CPU), rows.weight * ~np.isnan(label)
    assert np.corrcoef(found, wanted)[0, 1] > 0.95
    assert abs(np.average(expit(found) - expit(wanted), weights=weight)) < 1e-4
