import pytest
import torch

from fraud_models.learners.networks.training import hardware
from fraud_models.learners.networks.training.step import Stepper
from tests.fraud_models.learners.networks.training.toy import (
    CPU,
    OBJECTIVES,
    gradient,
    toy_batch,
    toy_objective,
)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_step_does_not_depend_on_the_micro_batch(name):
    steps = []
    for n_rows in (1, 7, 100):
        objective = toy_objective(name, dropout=False)
        stepper = Stepper(objective, device=CPU, mixed_precision=False, micro_batch_rows=n_rows)
        steps.append((stepper.backward(toy_batch(30), (0,)), gradient(objective)))
    assert steps[2][1].abs().max() > 1e-3
    torch.testing.assert_close(steps[:2], [steps[2]] * 2, atol=1e-5, rtol=0)


def test_metric_learning_replays_each_micro_batch_with_its_own_dropout():
    objective, outputs = toy_objective("dml"), []
    objective.register_forward_hook(lambda module, arguments, output: outputs.append(output.detach()))
    same_rows = toy_batch(1)[[0] * 12]
    Stepper(objective, device=CPU, micro_batch_rows=4).backward(same_rows, (0,))
    first, second, _, second_again, first_again = outputs
    assert torch.equal(first, first_again)
    assert torch.equal(second, second_again)
    assert not torch.equal(first, second)


@pytest.mark.parametrize("name", OBJECTIVES)
@pytest.mark.parametrize(("n_numbers", "cardinalities"), [(1, []), (0, [2]), (250, [1000] + [3] * 249)])
def test_edge_shapes_train(name, n_numbers, cardinalities):
    objective = toy_objective(name, n_numbers, cardinalities)
    stepper, batch = Stepper(objective, device=CPU), toy_batch(8, n_numbers, cardinalities)
    batch.label[:] = [0, 1] * 4
    assert 0 < stepper.backward(batch, (0,)) < 10
    assert gradient(objective).any()
    assert 0 <= stepper.backward(batch[:1], (0,)) < 10


def test_a_gpu_never_gets_more_rows_than_its_attention_takes(monkeypatch):
    class Card:
        total_memory = 2**40

    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: Card)
    encoder = toy_objective("supervised").encoder
    assert hardware.micro_batch_rows(encoder, torch.device("cuda"), bfloat16=True) == 65_535


def test_a_cpu_without_bfloat16_stays_in_float32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx2": True})
    assert not Stepper(toy_objective("supervised"), device=CPU).bfloat16
