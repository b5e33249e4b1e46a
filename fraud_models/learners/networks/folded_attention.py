"""Trained attention, rearranged for scoring. Shapes are named as in `ft_transformer`."""

import torch
from torch import Tensor, nn

from fraud_models.learners.networks.attention import Attention, first_tokens

MAX_HEADS = 2  # with more, the folded matrices are larger than the four that they replace


class FoldedAttention(nn.Module):
    """Each head's key matrix is folded into its query's, and its value matrix into the output's.

    Tokens are then their own keys and values, and no tensor is transposed to split or join the heads.
    The key's bias drops out, since it moves all of a query's scores alike.
    """

    @torch.no_grad()
    def __init__(self, attention: Attention) -> None:
        super().__init__()
        n_heads, d_head = attention.n_heads, attention.d_head
        self.n_heads, self.d_token = n_heads, n_heads * d_head
        layers = (attention.query, attention.key, attention.value)
        query, key, value = (layer.weight.view(n_heads, d_head, -1) for layer in layers)  # [H, D / H, D]
        to_tokens = key.transpose(1, 2) * d_head**-0.5
        self.query = nn.Linear(self.d_token, n_heads * self.d_token, device="meta")
        self.query.weight = nn.Parameter((to_tokens @ query).flatten(0, 1))
        self.query.bias = nn.Parameter((to_tokens @ attention.query.bias.view(n_heads, d_head, 1)).flatten())
        output = attention.output.weight.view(-1, n_heads, d_head)
        self.output = nn.Linear(n_heads * self.d_token, self.d_token, device="meta")
        self.output.weight = nn.Parameter(torch.einsum("ohe,hed->ohd", output, value).flatten(1))
        self.output.bias = nn.Parameter(attention.output(attention.value.bias))  # a query's shares sum to 1

    def forward(self, x: Tensor, n_queries: int) -> Tensor:
        """[B, T, D] -> [B, Q, D]."""
        queries = self.query(first_tokens(x, n_queries).reshape(-1, self.d_token))
        shares = (queries.view(-1, n_queries * self.n_heads, self.d_token) @ x.transpose(1, 2)).softmax(2)
        mixed = (shares @ x).view(-1, self.n_heads * self.d_token)
        return self.output(mixed).view(-1, n_queries, self.d_token)


def fold_attention(network: nn.Module) -> nn.Module:
    """In place, wherever folding is faster."""
    for module in list(network.modules()):
        for name, child in module.named_children():
            if isinstance(child, Attention) and child.n_heads <= MAX_HEADS:
                setattr(module, name, FoldedAttention(child))
    return network
