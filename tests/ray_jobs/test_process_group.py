import os
import sys

import pytest
import torch
import torch.distributed as dist

from ray_jobs.process_group import interface_of, join_group

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


@pytest.fixture
def join(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "")  # so that the variable is put back afterwards
    monkeypatch.delenv("GLOO_SOCKET_IFNAME")
    yield lambda device: join_group(
        dist.HashStore(), rank=0, n_workers=1, device=torch.device(device), address="127.0.0.1"
    )
    if dist.is_initialized():
        dist.destroy_process_group()


@pytest.mark.parametrize(
    ("address", "interface"), [("127.0.0.1", LOOPBACK), ("localhost", LOOPBACK), ("127.0.1.1", None)]
)
def test_an_address_names_the_interface_that_has_it(address, interface):
    assert interface_of(address) == interface


def test_gloo_uses_the_interface_of_the_nodes_address(join):
    assert dist.get_backend(join("cpu")) == "gloo"
    assert os.environ["GLOO_SOCKET_IFNAME"] == LOOPBACK


def test_an_interface_that_the_user_names_is_kept(join, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "absent0")
    with pytest.raises(RuntimeError, match="absent0"):
        join("cpu")


def test_nccl_is_told_the_workers_gpu(join):
    with pytest.raises(ValueError, match="device_id cuda:99"):  # torch checks the device that it is given
        join("cuda:99")
