"""Checks and times a network's whole training path on one device. It needs only torch and numpy.

python -m benchmarks.gpu [--device cuda] [--size large] [--features N] [--batch-size N] [--steps N]

The rows are simulated. For each objective it compares a gradient with the CPU's, trains for two epochs, and
resumes the second epoch from the first one's state. It exits with status 1 if a check fails.
"""

import argparse
import copy
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import get_args

import numpy as np
import torch

from fraud_models.data.batch import Batch
from fraud_models.learners.networks.architecture import Architecture, architecture
from fraud_models.learners.networks.ft_transformer import FTTransformer
from fraud_models.learners.networks.objectives.objective import Objective
from fraud_models.learners.networks.objectives.registry import build_objective
from fraud_models.learners.networks.training import hardware
from fraud_models.learners.networks.training.loop import fit, predict
from fraud_models.learners.networks.training.schedule import ObjectiveName, schedule
from fraud_models.learners.networks.training.state import State
from fraud_models.learners.networks.training.step import Stepper

CPU = torch.device("cpu")
CARDINALITIES = (3, 12, 40, 200, 1000)
_COMPARED_ROWS = 64  # with the CPU, on which a large network is slow

Check = tuple[str, float, float]  # what is measured, its value, and the most that passes


def simulated_rows(n_rows: int, n_numbers: int, seed: int) -> Batch:
    """Features that share four hidden causes, of which the first also makes fraud."""
    mixing = np.random.default_rng(0).normal(size=(4, n_numbers + len(CARDINALITIES))) / 2
    rng = np.random.default_rng([1, seed])
    causes = rng.normal(size=(n_rows, 4))
    cells = causes @ mixing + 0.3 * rng.normal(size=(n_rows, mixing.shape[1]))
    numbers = np.where(rng.random((n_rows, n_numbers)) < 0.02, np.nan, cells[:, :n_numbers])
    categories = np.array(CARDINALITIES) / (1 + np.exp(-cells[:, n_numbers:]))
    label = (causes[:, 0] > 1.2).astype(np.float32)
    return Batch(numbers.astype(np.float32), categories.astype(np.int32), label, np.ones_like(label))


@dataclass(frozen=True)
class Trial:
    name: ObjectiveName
    options: argparse.Namespace

    def build(self, shape: Architecture) -> Objective:
        torch.manual_seed(0)
        encoder = FTTransformer(
            n_numbers=self.options.features, cardinalities=CARDINALITIES, architecture=shape
        )
        return build_objective(self.name, encoder, paper=False)

    def gradients(self) -> Iterator[Check]:
        shape = replace(architecture(self.options.size, paper=False), attention_dropout=0, ffn_dropout=0)
        objective, rows = self.build(shape), simulated_rows(_COMPARED_ROWS, self.options.features, 0)

        def gradient(
            device: torch.device, *, mixed: bool = False, at_once: int | None = None
        ) -> torch.Tensor:
            own = copy.deepcopy(objective)
            Stepper(own, device=device, mixed_precision=mixed, micro_batch_rows=at_once).backward(rows, [0])
            return torch.cat([parameter.grad.flatten() for parameter in own.parameters()]).cpu()

        expected, device = gradient(CPU), self.options.device
        for described, found, most in (
            ("gradient against the CPU's", gradient(device), 1e-3),
            ("the same in micro-batches", gradient(device, at_once=_COMPARED_ROWS // 3), 1e-3),
            ("the same in mixed precision", gradient(device, mixed=True), 0.25),
        ):
            yield described, float((found - expected).norm() / expected.norm()), most

    def training(self) -> Iterator[Check]:
        options, shape = self.options, architecture(self.options.size, paper=False)
        plan = schedule(self.name, options.size, paper=False, n_rows=options.batch_size * options.steps)
        plan = replace(plan, epochs=2, batch_size=options.batch_size, warmup_steps=options.steps // 4)
        batches = [
            simulated_rows(plan.batch_size, options.features, seed) for seed in range(options.steps + 1)
        ]
        objective, states, ends = self.build(shape), [], []

        def train(network: Objective, resume: State | None = None) -> list[dict[str, float]]:
            return fit(
                network,
                train=lambda epoch: batches[1:],
                valid=None,
                schedule=plan,
                seed=0,
                device=options.device,
                resume=resume,
                on_step=lambda: ends.append(time.perf_counter()),
                on_epoch=states.append,
            )

        def loss() -> float:
            return Stepper(objective, device=options.device, mixed_precision=False).evaluate(batches[0], [0])

        if on_gpu := options.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        untrained = loss()
        train(objective)
        seconds = statistics.median(later - earlier for earlier, later in pairwise(ends))
        memory = f", {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB at most" if on_gpu else ""
        print(
            f"{self.name}: {plan.batch_size / seconds:,.0f} rows a second, {1000 * seconds:.1f} ms a step{memory}"
        )
        if self.name == "dml":  # its loss averages the violated triplets alone, and so need not fall
            yield "distance within classes over that between", self._spread(objective, batches[0]), 0.9
        else:
            yield "loss on new rows over that before training", loss() / untrained, 0.95

        train(resumed := self.build(shape), states[0])
        pairs = zip(objective.parameters(), resumed.parameters(), strict=True)
        yield "weights that differ after resuming", sum(int((a != b).sum()) for a, b in pairs), 0
        if self.name == "supervised":
            rows = batches[0][:_COMPARED_ROWS]
            on_device, on_cpu = (predict(objective, rows, each) for each in (options.device, CPU))
            yield "log-odds against the CPU's", float(np.abs(on_device - on_cpu).max()), 1e-3

    @torch.no_grad()
    def _spread(self, objective: Objective, rows: Batch) -> float:
        rows = rows[:512]
        embeddings = objective(
            *(torch.tensor(x, device=self.options.device) for x in (rows.numbers, rows.categories))
        )
        distances, same = torch.cdist(embeddings, embeddings).cpu().numpy(), rows.label[:, None] == rows.label
        return float(distances[same].mean() / distances[~same].mean())


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--size", choices=["small", "base", "large"], default="large")
    parser.add_argument("--features", type=int, default=100, help="numbers, beside five categories")
    parser.add_argument("--batch-size", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=15, help="in an epoch")
    options = parser.parse_args(arguments)
    if options.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device. For a CPU: --device cpu --size small --batch-size 256")
    name = torch.cuda.get_device_name(options.device) if options.device.type == "cuda" else "the CPU"
    precision = "bfloat16" if hardware.has_bfloat16(options.device) else "float32"
    print(f"FT-{options.size} on {name}, in {precision}, with torch {torch.__version__}")
    started, n_failed = time.perf_counter(), 0
    for objective in get_args(ObjectiveName):
        trial = Trial(objective, options)
        for described, value, most in (*trial.training(), *trial.gradients()):
            n_failed += not value <= most
            print(
                f"  {'ok' if value <= most else 'FAILED':<7}{described}: {value:.2g} (limit {most:g})",
                flush=True,
            )
    print(f"{n_failed} checks failed, in {time.perf_counter() - started:.0f} s")
    return int(n_failed > 0)


if __name__ == "__main__":
    sys.exit(main())
