from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch

from fraud_models.config.models import MODELS
from fraud_models.config.training import Pretraining as Settings
from fraud_models.errors import InputError
from fraud_models.learners.networks.learners import ENCODER_FILE, Pretraining
from fraud_models.learners.networks.pretrained import encoders_of
from fraud_models.learners.work import Task
from fraud_models.lifecycle.encoders import publish_encoders
from fraud_models.lifecycle.plan import Fit
from fraud_models.storage.location import Location

MODEL = "ft-small-imputed"


@pytest.fixture
def starting(finished, tmp_path):
    """Plans pre-training that starts from the finished run's encoder, on its rows as another transform sees them."""
    publish_encoders(replace(finished, config=finished.config.model_copy(update={"workdir": str(tmp_path)})))

    def starting(transform=finished.tables.transform, model=MODEL, epochs=None, **periods):
        config = finished.config.model_copy(
            update={"pretrain": Settings(start_from=str(tmp_path), epochs=epochs)}
        )
        tables = replace(finished.tables, stages=Location(tmp_path / "new")).seen_through(transform)
        return Pretraining.of(MODELS[model], Task(config, tables, 0, **periods)), tables

    return starting


def weights(work, tables):
    return safetensors.torch.load(work.stage(tables).read(ENCODER_FILE))


def test_features_and_categories_keep_their_weights_by_name(finished, starting):
    old = finished.tables.transform
    first, second, *_ = old.numerical
    category = old.categorical[-1]
    changed = replace(category, vocabulary=["never seen", *reversed(category.vocabulary)])
    work, tables = starting(
        replace(old, numerical=[replace(first, name="new"), second, first], categorical=[changed])
    )
    work.do(tables, 1)
    (earlier,) = finished.work(Pretraining)
    before, after = weights(earlier, finished.tables), weights(work, tables)

    assert work.stage(tables).manifest["history"] == []
    assert all(torch.equal(before[name], after[name]) for name in before if name.startswith("blocks"))
    assert torch.equal(after["tokenizer.numbers"][1:], before["tokenizer.numbers"][[1, 0]])
    assert not after["tokenizer.numbers"][0, 2:].any()  # a new number's bins begin at zero
    assert torch.equal(after["tokenizer.bias"][1:], before["tokenizer.bias"][[1, 0, -1]])
    own = before["tokenizer.categories"][-category.cardinality :]
    assert torch.equal(after["tokenizer.categories"][:2], own[:2])
    assert torch.equal(after["tokenizer.categories"][3:], own[2:].flip(0))


def test_epochs_that_are_asked_for_go_on_from_it(finished, starting):
    work, tables = starting(epochs=1)
    work.do(tables, 1)
    (earlier,) = finished.work(Pretraining)
    first, again = (w.stage(t).manifest["history"] for w, t in ((earlier, finished.tables), (work, tables)))
    assert again[0]["train_loss"] < 0.95 * first[0]["train_loss"]


def test_an_encoder_that_cannot_serve_is_refused(finished, starting):
    old = finished.tables.transform
    with pytest.raises(InputError, match="no pre-trained encoder ft-base-guided"):
        starting(model="ft-base-imputed")
    with pytest.raises(InputError, match="none of this table's features"):
        starting(replace(old, numerical=[replace(old.numerical[0], name="new")], categorical=[]))
    with pytest.raises(InputError, match="has learned labels up to 2024-02-19"):
        starting(valid="train")
    with pytest.raises(InputError, match="keeps from its models"):
        starting(in_study=True)


@pytest.mark.parametrize("name", [MODEL, "blend"])
def test_a_later_fit_takes_the_encoder_of_an_earlier_one(finished, name):
    tables, (earlier,) = finished.tables, finished.work(Pretraining)
    stage = next(fit for fit in finished.fits if fit.model == MODEL).work.stage(tables)
    assert encoders_of(stage) == earlier.files(tables)
    task = Task(finished.config, tables, 0, ("train", "valid"), None, encoders=stage.folder.uri)
    (work,) = {each for each in Fit.of(name, task).work.with_needs() if isinstance(each, Pretraining)}
    assert work.schedule.epochs == 0
    assert np.array_equal(work.start.weights(), earlier.stage(tables).read(ENCODER_FILE))
