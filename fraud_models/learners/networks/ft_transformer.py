"""The FT-Transformer encoder (Gorishniy et al., 2021).

Shapes: B rows, M numbers, L categories, T = 1 + M + L tokens (CLS first), Q of them queries,
D the token width, H heads.
"""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from fraud_models.learners.networks.architecture import Architecture
from fraud_models.learners.networks.attention import Attention, first_tokens, for_products
from fraud_models.learners.networks.dropout import drop
from fraud_models.learners.networks.encoder import Encoder


class FeedForward(nn.Module):
    """ReGLU. Its two halves are separate layers, so that neither pass splits or joins the widest tensor."""

    def __init__(self, *, d_token: int, d_ffn: int, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        self.value = nn.Linear(d_token, d_ffn)
        self.gate = nn.Linear(d_token, d_ffn)
        self.output = nn.Linear(d_ffn, d_token)

    def forward(self, x: Tensor) -> Tensor:
        rows = for_products(x).flatten(0, 1)
        hidden, scale = drop(
            self.value(rows) * self.gate(rows).relu_(), self.dropout if self.training else 0.0
        )
        return functional.linear(hidden, self.output.weight * scale, self.output.bias).view_as(x)


class Block(nn.Module):
    def __init__(self, architecture: Architecture, *, first: bool) -> None:
        super().__init__()
        d_token = architecture.d_token
        # Normalising the tokenizer's output would erase the size of each number.
        self.attention_norm = nn.Identity() if first else nn.LayerNorm(d_token)
        self.attention = Attention(
            d_token=d_token, n_heads=architecture.n_heads, dropout=architecture.attention_dropout
        )
        self.ffn_norm = nn.LayerNorm(d_token)
        self.ffn = FeedForward(d_token=d_token, d_ffn=architecture.d_ffn, dropout=architecture.ffn_dropout)

    def forward(self, x: Tensor, n_queries: int) -> Tensor:
        """[B, T, D] -> [B, Q, D]."""
        x = first_tokens(x, n_queries) + self.attention(self.attention_norm(x), n_queries)
        return x + self.ffn(self.ffn_norm(x))


class FTTransformer(Encoder):
    def __init__(self, *, n_numbers: int, cardinalities: Sequence[int], architecture: Architecture) -> None:
        super().__init__(n_numbers=n_numbers, cardinalities=cardinalities, architecture=architecture)
        self.blocks = nn.ModuleList(Block(architecture, first=i == 0) for i in range(architecture.n_blocks))
        self.norm = nn.LayerNorm(architecture.d_token)

    @property
    def block_elements(self) -> int:
        shape = self.architecture
        return self.n_tokens * (12 * shape.d_token + 4 * shape.d_ffn + 3 * shape.n_heads * self.n_tokens)

    def forward(self, numbers: Tensor, categories: Tensor) -> Tensor:
        """Each row's CLS embedding, [B, D]. The last block computes no other token."""
        return self._encode(numbers, categories, n_outputs=1)[:, 0]

    def encode_tokens(self, numbers: Tensor, categories: Tensor) -> Tensor:
        """The embeddings of CLS and of each feature, [B, T, D]."""
        return self._encode(numbers, categories, n_outputs=self.n_tokens)

    def _encode(self, numbers: Tensor, categories: Tensor, n_outputs: int) -> Tensor:
        x = self.tokenizer(numbers, categories)
        for block in self.blocks:
            x = block(x, n_outputs if block is self.blocks[-1] else self.n_tokens)
        return self.norm(x)
