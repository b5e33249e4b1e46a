"""Every network of a plan on one Ray Train worker group, since starting one takes seconds."""

import socket
import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray import train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.train.v2.api.exceptions import ControllerError, WorkerGroupError

from fraud_models.data.tables.tables import Tables
from fraud_models.errors import explained
from fraud_models.learners.networks.learners import NetworkWork
from fraud_models.lifecycle.plan import Plan
from fraud_models.progress import say
from fraud_models.storage.layout import LOGS
from fraud_models.storage.location import Location
from ray_jobs.cluster import WORKER_ENVIRONMENT
from ray_jobs.resources import Layout, wait_for_room


class _SharedDevices(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see a node's other GPUs


@dataclass
class _Backend(BackendConfig):
    """Ray's torch backend would open its rendezvous on every network interface, so workers meet by themselves."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedDevices


def train_networks(plan: Plan, works: dict[NetworkWork, str], layout: Layout) -> None:
    """`works` maps each piece of work to its model's name, in an order that puts pre-training first."""
    tables = plan.tables
    while True:
        wait_for_room(layout)
        try:
            DataParallelTrainer(
                lambda: _work_through(tables, works, layout),
                backend_config=_Backend(),
                scaling_config=train.ScalingConfig(
                    num_workers=layout.n_workers,
                    use_gpu=layout.gpu,
                    resources_per_worker={"CPU": layout.cpus_each},
                ),
                run_config=_run_config(Location(plan.config.workdir) / LOGS / "train"),
            ).fit()
            return
        except WorkerGroupError as error:
            failures = list(error.worker_failures.values())  # when one fails, the others lose their peer
            raise next(filter(explained, failures), failures[0]) from error
        except ControllerError as error:
            if not isinstance(error.controller_failure, WorkerGroupStartupTimeoutError):
                raise
            say(
                "warning",
                "Still waiting for room. If other jobs hold the cluster, lower resources.workers.",
            )


def _run_config(storage: Location) -> Any:
    """Checkpoints are the stages' own, so Ray resumes nothing. It would also retry errors that can only repeat."""
    return train.RunConfig(  # type: ignore[call-arg]  # Ray picks these classes when it is imported
        name=f"networks-{uuid.uuid4().hex[:8]}",
        storage_path=storage.path,
        storage_filesystem=storage.fs,
        failure_config=train.FailureConfig(controller_failure_limit=0),  # type: ignore[call-arg]
        worker_runtime_env={"env_vars": WORKER_ENVIRONMENT},
    )


def _work_through(tables: Tables, works: dict[NetworkWork, str], layout: Layout) -> None:
    """Runs on each worker."""
    import torch

    from fraud_models.learners.networks.trainer import NetworkTrainer

    torch.set_num_threads(layout.cpus_each)
    device = torch.device("cpu")
    if layout.gpu:
        from ray.train.torch import get_device

        torch.cuda.set_device(device := get_device())
    group = _process_group(layout.n_workers, device)
    NetworkTrainer(tables, device, group, on_epoch=train.report).train_all(works)


def _process_group(n_workers: int, device: Any) -> Any:
    """The first worker listens on its node's Ray address alone, which is loopback when Ray is embedded."""
    import torch.distributed as dist

    from ray_jobs.process_group import join_group

    if n_workers == 1:
        return None
    node = ray.util.get_node_ip_address()
    rank, address, descriptor = train.get_context().get_world_rank(), None, None
    if rank == 0:
        listener = socket.create_server((node, 0))
        address, descriptor = listener.getsockname()[:2], listener.detach()
    host, port = broadcast_from_rank_zero(address)
    store = dist.TCPStore(host, port, n_workers, is_master=rank == 0, master_listen_fd=descriptor)
    return join_group(store, rank=rank, n_workers=n_workers, device=device, address=node)
