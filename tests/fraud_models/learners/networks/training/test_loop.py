from dataclasses import replace
from itertools import repeat

import numpy as np
import pytest
import torch

from fraud_models.errors import TabfraudError
from fraud_models.learners.networks.training import hardware
from fraud_models.learners.networks.training.checkpoint import dump_state, dump_weights, load_state
from fraud_models.learners.networks.training.loop import fit, predict
from fraud_models.learners.networks.training.schedule import Schedule
from fraud_models.learners.networks.training.step import Stepper
from tests.fraud_models.learners.networks.training.toy import CPU, OBJECTIVES, toy_batch, toy_objective

SCHEDULE = Schedule(4, 64, 3e-3, 1e-2, patience=None, warmup_steps=5, averaging_steps=4)
VALID = toy_batch(200, seed=1000)


def run(objective, **overrides):
    arguments = {
        "train": lambda epoch: [toy_batch(64, seed=3 * epoch + i) for i in range(3)],
        "valid": lambda: [VALID[:150], VALID[150:]],
        "schedule": SCHEDULE,
        "seed": 0,
        "device": CPU,
    }
    return fit(objective, **arguments | overrides)


def test_metric_learning_separates_the_classes():
    # Its loss is a mean over the triplets that are still active, and may rise as they become fewer.
    objective = toy_objective("dml")
    run(objective, valid=None, schedule=replace(SCHEDULE, epochs=10))
    embeddings = objective(torch.tensor(VALID.numbers), torch.tensor(VALID.categories)).detach().numpy()
    frauds, genuine = embeddings[VALID.label == 1], embeddings[VALID.label == 0]
    direction = frauds.mean(0) - genuine.mean(0)
    assert ((frauds @ direction)[:, None] > genuine @ direction).mean() > 0.98


@pytest.mark.parametrize("name", ["supervised", "ssl"])
def test_the_validation_loss_falls(name):
    history = run(toy_objective(name), schedule=replace(SCHEDULE, epochs=8))
    assert [record["epoch"] for record in history] == list(range(8))
    assert history[-1]["valid_loss"] < 0.95 * history[0]["valid_loss"]


@pytest.mark.parametrize("name", OBJECTIVES)
def test_resuming_equals_an_undisturbed_run_bit_for_bit(name):
    undisturbed, states = toy_objective(name), []
    history = run(undisturbed, on_epoch=states.append)
    for state in (states[1], load_state(dump_state(states[1]))):
        resumed, later = toy_objective(name, seed=1), []
        assert run(resumed, resume=state, on_epoch=later.append) == history
        assert dump_weights(resumed) == dump_weights(undisturbed)
        assert list(map(dump_state, later)) == list(map(dump_state, states[2:]))


def test_a_run_repeats_for_its_seed_alone():
    first, again, other = (run(toy_objective("ssl"), seed=seed) for seed in (0, 0, 1))
    assert first == again != other


def test_a_run_that_gets_worse_stops_with_its_best_weights_and_stays_stopped():
    objective, states = toy_objective("supervised"), []
    contrary = replace(VALID, label=1 - VALID.label)
    schedule = replace(SCHEDULE, epochs=50, patience=2, mixed_precision=False)
    arguments = {"valid": lambda: [contrary[:150], contrary[150:]], "schedule": schedule}
    history = run(objective, on_epoch=states.append, **arguments)

    losses = [record["valid_loss"] for record in history]
    assert len(losses) == np.argmin(losses) + 3
    whole = Stepper(objective, device=CPU, mixed_precision=False).evaluate(contrary, (0,))
    assert whole == pytest.approx(min(losses), rel=1e-5)
    assert run(toy_objective("supervised"), resume=states[-1], **arguments) == history


@pytest.mark.parametrize(("relative", "n_epochs"), [(False, 3), (True, 4)])
def test_a_relative_threshold_sees_progress_in_a_small_loss(monkeypatch, relative, n_epochs):
    losses = iter([1e-4, 9e-5, 8e-5, 7e-5])
    monkeypatch.setattr(Stepper, "evaluate", lambda *arguments: next(losses))
    schedule = replace(SCHEDULE, patience=2, min_progress=1e-4, relative_progress=relative)
    assert len(run(toy_objective("supervised"), valid=lambda: [VALID], schedule=schedule)) == n_epochs


@pytest.mark.parametrize(("averaging_steps", "kept"), [(0, "weights"), (4, "average")])
def test_without_validation_the_last_weights_stay(averaging_steps, kept):
    objective, states = toy_objective("supervised"), []
    schedule = replace(SCHEDULE, patience=1, averaging_steps=averaging_steps)
    history = run(objective, valid=None, schedule=schedule, on_epoch=states.append)
    assert [list(record) for record in history] == [["epoch", "train_loss"]] * 4
    assert objective.head.weight.equal(getattr(states[-1], kept)["head.weight"])


def test_an_epoch_is_cut_short():
    steps = []
    run(
        toy_objective("supervised"),
        train=lambda epoch: repeat(VALID[:8]),
        schedule=replace(SCHEDULE, max_steps_per_epoch=2),
        on_step=lambda: steps.append(1),
    )
    assert len(steps) == 4 * 2


@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_loss_that_is_not_finite_ends_the_run(name):
    batch = toy_batch(16)
    batch.numbers[3, 1] = np.inf
    with pytest.raises(TabfraudError, match="not finite in epoch 1"):
        run(toy_objective(name), train=lambda epoch: [batch])


@pytest.mark.parametrize(("source", "phase"), [("train", "training"), ("valid", "validation")])
def test_an_empty_set_ends_the_run(source, phase):
    with pytest.raises(TabfraudError, match=f"no {phase} row"):
        run(toy_objective("supervised"), **{source: lambda *epoch: [VALID[:0]]})


def test_predictions_are_float32_and_do_not_depend_on_the_other_rows(monkeypatch):
    model = toy_objective("supervised")
    margins = predict(model, VALID, CPU)
    monkeypatch.setattr(hardware, "micro_batch_rows", lambda *arguments, bfloat16: 7)
    assert margins.dtype == np.float32
    np.testing.assert_allclose(predict(model, VALID, CPU), margins, atol=1e-5)
    assert predict(model, VALID[:0], CPU).shape == (0,)
