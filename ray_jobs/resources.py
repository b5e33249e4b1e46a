"""Fits work to the cluster. Ray would wait forever for workers that it cannot place."""

import time
from dataclasses import dataclass

from fraud_models.config.schema import Resources
from fraud_models.errors import InputError, TabfraudError
from fraud_models.progress import say

MAX_CPU_WORKERS = 8  # beyond this, a worker's slice of a batch is too small
REPLACEMENT_SECONDS = 120  # for a lost node
Machines = list[tuple[int, int]]  # the CPUs and GPUs of each


@dataclass(frozen=True)
class Layout:
    n_workers: int
    cpus_each: int
    gpu: bool

    def fits(self, machines: Machines) -> bool:
        return _places(machines, self.cpus_each, gpu=self.gpu) >= self.n_workers


def _live_nodes() -> Machines:
    import ray

    live = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [(int(node["CPU"]), int(node.get("GPU", 0))) for node in live if node.get("CPU", 0) >= 1]


def nodes() -> Machines:
    """Those that can run work."""
    if not (found := _live_nodes()):
        raise InputError("The Ray cluster has no node with a CPU. Start its workers first.")
    return found


def _places(machines: Machines, cpus_each: int, *, gpu: bool) -> int:
    return sum(min(cpus // cpus_each, gpus if gpu else cpus) for cpus, gpus in machines)


def worker_layout(resources: Resources, machines: Machines) -> Layout:
    """By default one worker for each GPU or, without GPUs, for each core: workers use cores better than threads."""
    gpu = any(gpus for _, gpus in machines) if resources.gpu is None else resources.gpu
    room = _places(machines, 1, gpu=gpu)
    n_workers = resources.workers or (room if gpu else min(room, MAX_CPU_WORKERS))
    if not 0 < n_workers <= room:
        raise InputError(
            f"Training asks for {n_workers or 1} {'GPU' if gpu else 'CPU'} worker(s), but the cluster has room "
            f"for {room}. Change resources.workers or resources.gpu."
        )
    layouts = [Layout(n_workers, n, gpu) for n in range(max(cpus for cpus, _ in machines), 0, -1)]
    return next(layout for layout in layouts if layout.fits(machines))


def wait_for_room(layout: Layout, seconds: float = REPLACEMENT_SECONDS) -> None:
    """Training does not shrink by itself: other workers would draw other dropout, and give another model."""
    deadline = time.monotonic() + seconds
    if not layout.fits(_live_nodes()):
        say("warning", f"The cluster has lost a node. Waiting up to {seconds:.0f} s for another.")
    while not layout.fits(_live_nodes()):
        if time.monotonic() > deadline:
            raise TabfraudError(
                f"The cluster no longer has room for {layout.n_workers} worker(s). Finished work is kept, and "
                "the same command resumes on the nodes that are up."
            )
        time.sleep(1)
