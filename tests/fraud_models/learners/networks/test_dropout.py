import pytest
import torch

from fraud_models.learners.networks.attention import Attention
from fraud_models.learners.networks.dropout import drop
from fraud_models.learners.networks.ft_transformer import FeedForward


@pytest.mark.parametrize("rate", [0.0, 0.1, 0.2, 0.5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_rate_is_within_one_in_256_and_the_mean_is_kept(rate, dtype):
    torch.manual_seed(0)
    kept, scale = drop(torch.ones(1001, 999, dtype=dtype), rate)
    assert (kept == 0).float().mean().item() == pytest.approx(rate, abs=1 / 256)
    assert kept.float().mean().item() * scale == pytest.approx(1, abs=0.003)


def test_masks_follow_torchs_random_state():
    torch.manual_seed(0)
    first, second = (drop(torch.ones(100), 0.5)[0] for _ in range(2))
    torch.manual_seed(0)
    assert torch.equal(drop(torch.ones(100), 0.5)[0], first)
    assert not torch.equal(first, second)


@torch.no_grad()
def test_layers_give_on_average_what_they_give_without_dropout():
    torch.manual_seed(0)
    x = torch.randn(1, 3, 8).expand(20_000, -1, -1)
    attention = Attention(d_token=8, n_heads=2, dropout=0.5)
    for layer, arguments in ((attention, (x, 3)), (FeedForward(d_token=8, d_ffn=8, dropout=0.5), (x,))):
        noisy = layer.train()(*arguments)
        assert noisy.std(0).min() > 0
        torch.testing.assert_close(noisy.mean(0), layer.eval()(*arguments)[0], atol=0.01, rtol=0)
