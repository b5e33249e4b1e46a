"""Two real gloo workers against one. Each worker runs this file as a script."""

import os
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
import torch
from torch import distributed

from fraud_models.learners.networks.training.loop import fit
from fraud_models.learners.networks.training.schedule import Schedule
from fraud_models.learners.networks.training.step import Stepper
from tests.fraud_models.learners.networks.training.toy import (
    CPU,
    OBJECTIVES,
    gradient,
    toy_batch,
    toy_objective,
)


def work(group, micro_batch_rows):
    results = {}
    for name in OBJECTIVES:
        objective = toy_objective(name, dropout=False)
        stepper = Stepper(
            objective, device=CPU, group=group, mixed_precision=False, micro_batch_rows=micro_batch_rows
        )
        for n_rows in (33, 1):
            batch = toy_batch(n_rows)
            results[name, n_rows] = (
                stepper.backward(batch, (0,)),
                gradient(objective),
                stepper.evaluate(batch, (0,)),
            )

    objective = toy_objective("supervised", dropout=False)
    history = fit(
        objective,
        train=lambda epoch: [toy_batch(33, seed=epoch), toy_batch(1)],
        valid=lambda: [toy_batch(20, seed=99), toy_batch(1, seed=98)],
        schedule=Schedule(9, 33, 1e-3, 0.0, patience=2, min_progress=10.0, mixed_precision=False),
        seed=0,
        device=CPU,
        group=group,
    )
    return results | {"history": history, "weights": objective.state_dict()}


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("workers")
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": str(Path(__file__).parents[5]),
    }
    processes = [subprocess.Popen([sys.executable, __file__, rank, folder], env=environment) for rank in "01"]
    try:
        assert [process.wait(timeout=120) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    return [torch.load(folder / f"{rank}.pt") for rank in "01"]


@pytest.fixture(scope="module")
def alone():
    return work(None, micro_batch_rows=100)


@pytest.mark.parametrize("name", OBJECTIVES)
@pytest.mark.parametrize("n_rows", [33, 1])
def test_two_workers_take_the_same_step_as_one(workers, alone, name, n_rows):
    for worker in workers:
        torch.testing.assert_close(worker[name, n_rows], alone[name, n_rows], atol=1e-5, rtol=0)


def test_workers_validate_on_every_row_and_stop_together(workers, alone):
    assert len(alone["history"]) == 3
    torch.testing.assert_close(workers[0]["history"], alone["history"], atol=1e-4, rtol=0)
    torch.testing.assert_close(workers[0], workers[1], atol=0, rtol=0)


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    store = distributed.FileStore(str(folder / "store"), 2)
    distributed.init_process_group(
        "gloo", store=store, rank=rank, world_size=2, timeout=timedelta(seconds=60)
    )
    torch.save(work(distributed.group.WORLD, micro_batch_rows=(5, 12)[rank]), folder / f"{rank}.pt")
    distributed.destroy_process_group()
