"""Fits work to the cluster. Ray would wait forever for workers that it cannot place."""

from dataclasses import dataclass

import ray

from fraud_models.config.schema import Resources
from fraud_models.errors import InputError

MAX_CPU_WORKERS = 8  # beyond this, a worker's slice of a batch is too small


@dataclass(frozen=True)
class Layout:
    n_workers: int
    cpus_each: int
    gpu: bool


def nodes() -> list[tuple[int, int]]:
    """(CPUs, GPUs) of each node that can run work."""
    live = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    found = [(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in live if node.get("CPU", 0) >= 1]
    if not found:
        raise InputError("The Ray cluster has no node with a CPU. Start its workers first.")
    return found


def worker_layout(resources: Resources) -> Layout:
    """By default one worker for each GPU or, without GPUs, for each core: workers use cores better than threads."""
    machines = nodes()
    gpu = any(gpus for _, gpus in machines) if resources.gpu is None else resources.gpu

    def places(cpus_each: int) -> int:
        return sum(min(cpus // cpus_each, gpus if gpu else cpus) for cpus, gpus in machines)

    n_workers = resources.workers or (places(1) if gpu else min(places(1), MAX_CPU_WORKERS))
    if not 0 < n_workers <= places(1):
        raise InputError(
            f"Training asks for {n_workers or 1} {'GPU' if gpu else 'CPU'} worker(s), but the cluster has room "
            f"for {places(1)}. Change resources.workers or resources.gpu."
        )
    most = max(cpus for cpus, _ in machines)
    return Layout(n_workers, max(n for n in range(1, most + 1) if places(n) >= n_workers), gpu)
