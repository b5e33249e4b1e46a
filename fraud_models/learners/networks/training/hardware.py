"""Choices that follow the hardware. None is made by timing, so a run repeats."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import torch
import torch.utils.deterministic

from fraud_models.learners.networks.encoder import Encoder

_MIB = 2**20
_CUDA_ATTENTION_ROWS = 65_535  # the most that one call of its kernels takes


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bfloat16 natively. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    capabilities = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def micro_batch_rows(encoder: Encoder, device: torch.device, *, bfloat16: bool) -> int:
    """How many rows to compute at once: what fits the cache of a CPU, or the memory of a GPU."""
    block_bytes = encoder.block_elements * (2 if bfloat16 else 4)
    if device.type == "cuda":
        # The quarter leaves room for gradients, heads and the allocator's slack.
        budget = torch.cuda.get_device_properties(device).total_memory // 4
        row_bytes = block_bytes * encoder.architecture.n_blocks + 12 * sum(encoder.cardinalities)
        return max(1, min(budget // row_bytes, _CUDA_ATTENTION_ROWS))
    return max(1, _cache_bytes() // block_bytes)


@cache
def _cache_bytes() -> int:
    """The last-level cache, within limits: a server's is shared with many other cores."""
    sizes = []
    for path in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        with suppress(OSError, ValueError):
            sizes.append(int(path.read_text().strip().removesuffix("K")) * 1024)
    return min(max(max(sizes, default=16 * _MIB), 8 * _MIB), 32 * _MIB)


def seed_dropout(device: torch.device, seed: int) -> None:
    """Seed this device alone: `torch.manual_seed` visits every backend, too slowly for each micro-batch."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    else:
        torch.default_generator.manual_seed(seed)


@contextmanager
def repeatable_kernels(device: torch.device) -> Iterator[None]:
    """Keep CUDA from adding up gradients in an order that changes. The CPU kernels in use never do."""
    if device.type != "cuda" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    # Else every new tensor is first filled with NaN.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
