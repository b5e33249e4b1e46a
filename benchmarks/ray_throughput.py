"""Training steps a second through Ray Train, streaming from Delta, against the bare loop on rows in memory.

python -m benchmarks.ray_throughput

Both sides have one worker with one core. Ray's rate is read from the job's progress lines, so it holds
data loading, checkpoints and reports, and for fine-tuning validation too, but not Ray's start.
"""

import os
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import islice
from multiprocessing import get_context
from pathlib import Path

from benchmarks.footprint import measure
from benchmarks.workspace import configure, simulated, tabfraud
from fraud_models.config.load import load_config
from fraud_models.data.tables.tables import Tables
from fraud_models.learners.networks.learners import NetworkWork
from fraud_models.lifecycle.plan import Plan
from fraud_models.simulator.traffic import Traffic
from ray_jobs.cluster import WORKER_ENVIRONMENT

N_BARE_STEPS = 300
TARGET = 0.85


def bare_rate(tables: Tables, work: NetworkWork) -> float:
    import torch

    from fraud_models.learners.networks.trainer import NetworkTrainer
    from fraud_models.learners.networks.training.loop import fit

    torch.set_num_threads(1)
    device, ends = torch.device("cpu"), []
    trainer = NetworkTrainer(tables, device)
    held = list(islice(trainer.training_batches(work)(0), 50)) * (N_BARE_STEPS // 50)
    schedule = replace(work.schedule, epochs=1, max_steps_per_epoch=None)
    options = {"valid": None, "schedule": schedule, "seed": 0, "device": device}
    fit(
        trainer.build(work), train=lambda _: held, on_step=lambda: ends.append(time.perf_counter()), **options
    )
    return (len(ends) - 21) / (ends[-1] - ends[20])


def main() -> None:
    settings = {
        "models": ["ft-small-ssl", "ft-small-dml"],
        "seeds": 1,
        "resources": {"cpus": 1, "workers": 1, "gpu": False},
    }
    with tempfile.TemporaryDirectory() as folder:
        file = configure(Path(folder), simulated(Traffic(1_000_000, 20, seed=7)), **settings)
        tabfraud("prepare", file)
        config = load_config(file)
        plan = Plan.of(config, Tables.open(config))
        on_ray = measure([sys.executable, "-m", "ray_jobs.finetune", file]).rates()
        os.environ.update(WORKER_ENVIRONMENT)
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            for work, model in plan.work(NetworkWork).items():
                ray = on_ray[f"{'Training' if work.objective == 'supervised' else 'Pre-training'} {model}"]
                bare = process.submit(bare_rate, plan.tables, work).result()
                size, verdict = work.schedule.batch_size, "met" if ray / bare >= TARGET else "missed"
                print(
                    f"{model}, {work.objective}: {ray / bare:.0%} of the bare loop; {ray * size:,.0f} rows/s "
                    f"against {bare * size:,.0f}; target {TARGET:.0%} {verdict}"
                )


if __name__ == "__main__":
    main()
