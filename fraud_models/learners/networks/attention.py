"""Multi-head attention. Shapes are named as in `ft_transformer`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fraud_models.learners.networks.dropout import drop


class Attention(nn.Module):
    def __init__(self, *, d_token: int, n_heads: int, dropout: float) -> None:
        super().__init__()
        self.n_heads, self.d_head, self.dropout = n_heads, d_token // n_heads, dropout
        self.query, self.key, self.value, self.output = (nn.Linear(d_token, d_token) for _ in range(4))
        for layer in (self.query, self.key, self.value, self.output):
            nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor, n_queries: int) -> Tensor:
        """[B, T, D] -> [B, Q, D]: what the first Q tokens gather from all of them."""
        x = for_products(x)
        q = self._heads(self.query(first_tokens(x, n_queries)))
        k, v = self._heads(self.key(x)), self._heads(self.value(x))
        attend = functional.scaled_dot_product_attention if x.is_cuda else _attend_on_cpu
        mixed = attend(q, k, v, dropout_p=self.dropout if self.training else 0.0)
        return self.output(mixed.transpose(1, 2).flatten(2))

    def _heads(self, x: Tensor) -> Tensor:
        return x.reshape(-1, int(x.shape[1]), self.n_heads, self.d_head).transpose(1, 2)


def for_products(x: Tensor) -> Tensor:
    """Cast once for several layers; autocast would cast, and add up gradients in float32, for each."""
    device = x.device.type
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x


def first_tokens(x: Tensor, n: int) -> Tensor:
    """`x[:, :n]`, without the copy that its backward pass makes even when that is all of `x`."""
    return x if n == x.shape[1] else x[:, :n]


def _attend_on_cpu(q: Tensor, k: Tensor, v: Tensor, *, dropout_p: float) -> Tensor:
    """[B, H, Q or T, D / H] -> [B, H, Q, D / H]. On narrow heads, plain products beat the fused kernel."""
    n_queries, n_keys, d_head = int(q.shape[2]), int(k.shape[2]), int(q.shape[3])
    # torch's softmax is up to six times slower on rows that leave a 64-byte register partly filled.
    lanes = 64 // k.element_size()
    pad = n_queries > 1 and (n_keys < lanes or n_keys % lanes >= lanes // 2) and not torch.jit.is_tracing()
    if pad:
        k, v = (functional.pad(x, (0, 0, 0, -n_keys % lanes)) for x in (k, v))
    scores = (q * d_head**-0.5) @ k.contiguous().transpose(2, 3)
    if pad:
        scores.detach()[..., n_keys:] = -torch.inf  # no share, and so no gradient, goes to the padding
    shares, scale = drop(scores.softmax(3), dropout_p)
    return shares @ v * scale
