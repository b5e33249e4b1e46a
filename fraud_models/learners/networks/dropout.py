"""Dropout that costs eight random bits per element on a CPU, where torch's own takes half of a step."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional


def drop(x: Tensor, rate: float) -> tuple[Tensor, float]:
    """Zero a share `rate` of `x` (on a CPU, the nearest multiple of 1/256), following torch's random state.

    Also returns the factor that restores the mean, for the caller to apply to a smaller tensor.
    """
    if rate == 0:
        return x, 1.0
    if x.device.type != "cpu":
        return functional.dropout(x, rate), 1.0
    threshold = round(rate * 256)
    generator = np.random.SFC64(int(torch.randint(2**62, ())))
    noise = generator.random_raw(x.numel() // 8 + 1).view(np.uint8)[: x.numel()]
    # torch converts bytes to floats eight times faster than it converts booleans.
    keep = torch.from_numpy((noise >= threshold).view(np.uint8))
    return x * keep.view(x.shape).to(x.dtype), 256 / (256 - threshold)


class Dropout(nn.Dropout):
    """For a library's network, in place of torch's layer."""

    def forward(self, x: Tensor) -> Tensor:
        kept, scale = drop(x, self.p if self.training else 0.0)
        return kept if scale == 1 else kept.mul_(scale)
