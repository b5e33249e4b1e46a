"""Multi-head attention. Shapes are named as in `ft_transformer`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fraud_models.networks.dropout import drop


class Attention(nn.Module):
    def __init__(self, *, d_token: int, n_heads: int, dropout: float) -> None:
        super().__init__()
        self.n_heads, self.d_head, self.dropout = n_heads, d_token // n_heads, dropout
        self.query, self.key, self.value, self.output = (nn.Linear(d_token, d_token) for _ in range(4))
        for layer in (self.query, self.key, self.value, self.output):
            nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor, n_queries: int) -> Tensor:
        """[B, T, D] -> [B, Q, D]: what the first Q tokens gather from all of them."""
        q, k, v = (
            self._heads(self.query(x[:, :n_queries])),
            self._heads(self.key(x)),
            self._heads(self.value(x)),
        )
        rate = self.dropout if self.training else 0.0
        if x.is_cuda:
            mixed = functional.scaled_dot_product_attention(q, k, v, dropout_p=rate)
        else:
            shares, scale = drop(torch.softmax(q * self.d_head**-0.5 @ k.transpose(2, 3), 3), rate)
            mixed = shares @ v * scale
        return self.output(mixed.transpose(1, 2).flatten(2))

    def _heads(self, x: Tensor) -> Tensor:
        return x.reshape(-1, int(x.shape[1]), self.n_heads, self.d_head).transpose(1, 2)
