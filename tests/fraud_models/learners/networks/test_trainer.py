import numpy as np
import torch

from fraud_models.data.batch import Batch
from fraud_models.data.features.exact_values import NO_VALUES
from fraud_models.learners.networks import trainer as network_trainer
from fraud_models.learners.networks.learners import Finetuning


def test_a_large_validation_split_gives_the_same_fair_sample_in_every_epoch(finished, monkeypatch):
    (work, *_) = (work for work in finished.work(Finetuning) if work.imputing)
    trainer = network_trainer.NetworkTrainer(finished.tables, torch.device("cpu"))
    monkeypatch.setattr(network_trainer, "_VALID_BATCH_ROWS", 100)
    whole = Batch.concatenate(list(trainer._validation_batches(work, NO_VALUES)()))
    monkeypatch.setattr(network_trainer, "MAX_VALID_ROWS", 1000)
    stream = trainer._validation_batches(work, NO_VALUES)
    first, second = (Batch.concatenate(list(stream())) for _ in range(2))
    assert len(first) == 1000 < len(whole) / 2
    np.testing.assert_array_equal(first.numbers, second.numbers)
    rates = [np.average(rows.label, weights=rows.weight) for rows in (first, whole)]
    assert abs(rates[0] - rates[1]) < 0.025
