"""Joins training workers in one torch process group. Only a worker imports this, since it loads torch."""

import os
import socket

import psutil
import torch
import torch.distributed as dist


def join_group(
    store: dist.Store, *, rank: int, n_workers: int, device: torch.device, address: str
) -> dist.ProcessGroup | None:
    """`address` is the one at which the other nodes reach this worker's node."""
    if interface := interface_of(address):
        # Gloo would offer its peers whatever the host's name resolves to, which on Debian is 127.0.1.1.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    on_gpu = device.type == "cuda"
    dist.init_process_group(
        "nccl" if on_gpu else "gloo",
        store=store,
        rank=rank,
        world_size=n_workers,
        device_id=device if on_gpu else None,  # NCCL's guess from the rank is wrong on unequal nodes
    )
    return dist.group.WORLD


def interface_of(address: str) -> str | None:
    """The network interface that has this address or host name. Behind address translation, none has."""
    resolved = {place[0] for *_, place in socket.getaddrinfo(address, None)}
    interfaces = psutil.net_if_addrs().items()
    return next((name for name, own in interfaces if resolved & {each.address for each in own}), None)
