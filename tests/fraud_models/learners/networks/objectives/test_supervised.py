import numpy as np
import pytest
import torch

from fraud_models.data.batch import Batch
from fraud_models.learners.networks.architecture import architecture
from fraud_models.learners.networks.ft_transformer import FTTransformer
from fraud_models.learners.networks.objectives.supervised import Supervised
from fraud_models.learners.networks.training.loop import predict
from fraud_models.learners.networks.training.step import Stepper

CPU = torch.device("cpu")


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Supervised(
        FTTransformer(n_numbers=2, cardinalities=[], architecture=architecture("small", paper=False))
    )


def rows(label, weight):
    numbers = np.random.default_rng(0).standard_normal((len(label), 2), np.float32)
    return Batch(numbers, np.zeros((len(label), 0), np.int32), np.float32(label), np.float32(weight))


def test_the_loss_is_a_weighted_mean_over_soft_labels_without_the_unknown_ones(model):
    batch = rows(label=[1, 0, 0.25, np.nan], weight=[1, 2, 5, 100])
    p = 1 / (1 + np.exp(-predict(model, batch, CPU)))
    expected = (
        -(np.log(p[0]) + 2 * np.log(1 - p[1]) + 5 * (0.25 * np.log(p[2]) + 0.75 * np.log(1 - p[2]))) / 8
    )
    assert Stepper(model, device=CPU, mixed_precision=False).evaluate(batch, (0,)) == pytest.approx(expected)


def test_a_batch_with_no_weight_has_no_loss(model):
    assert Stepper(model, device=CPU).backward(rows(label=[1, 0], weight=[0, 0]), (0,)) == 0
