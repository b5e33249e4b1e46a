"""Fits work to the cluster. Ray would wait forever for workers that it cannot place."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from fraud_models.config.schema import Resources
from fraud_models.errors import InputError, TabfraudError
from fraud_models.progress import say

MAX_CPU_WORKERS = 8  # beyond this, a worker's slice of a batch is too small
REPLACEMENT_SECONDS = 120  # for a lost node
_PATIENCE_SECONDS = 60  # between two warnings that no GPU is free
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


def cuda_fault() -> str | None:
    """Why torch cannot compute on a GPU in this process, or None if it can."""
    import torch

    try:
        (torch.ones(1, device="cuda") + 1).item()
    except (AssertionError, RuntimeError) as error:  # a build without CUDA raises the first
        return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
    return None


def _cuda_fault_on_ray() -> str | None:
    import ray

    # The worker exits afterwards: on macOS, LightGBM would crash in a process that has loaded torch.
    task = ray.remote(num_cpus=0, num_gpus=1, max_calls=1)(cuda_fault).remote()
    while not ray.wait([task], timeout=_PATIENCE_SECONDS)[0]:
        say("warning", "Still waiting for a free GPU. To train on CPUs, set resources.gpu to false.")
    return ray.get(task)


def _trains_on_gpus(asked: bool | None, machines: Machines, gpu_fault: Callable[[], str | None]) -> bool:
    """Ray counts Apple's, AMD's and Intel's GPUs too, and NVIDIA's whatever their driver, so one is tried."""
    if asked is False or not any(gpus for _, gpus in machines):
        return bool(asked)
    if (fault := gpu_fault()) is None:
        return True
    if asked:
        raise InputError(
            f"resources.gpu is true, but torch cannot use the GPU through CUDA: {fault}. "
            "Set it to false to train on CPUs."
        )
    say("note", f"Networks train on CPUs, since torch cannot use the GPU through CUDA: {fault}.")
    return False


def worker_layout(
    resources: Resources, machines: Machines, gpu_fault: Callable[[], str | None] = _cuda_fault_on_ray
) -> Layout:
    """By default one worker for each GPU or, without GPUs, for each core: workers use cores better than threads."""
    gpu = _trains_on_gpus(resources.gpu, machines, gpu_fault)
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
