import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.training_step import check_same_step, official_twin
from fraud_models.data.batch import Batch
from fraud_models.learners.networks.architecture import Architecture, architecture
from fraud_models.learners.networks.ft_transformer import FTTransformer
from fraud_models.learners.networks.objectives.self_supervised import SelfSupervised
from fraud_models.learners.networks.objectives.supervised import Supervised

NO_CATEGORIES = torch.zeros(2, 0, dtype=torch.int32)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


# 32 tokens need no padding in attention; the other counts do.
@pytest.mark.parametrize(
    ("size", "n_numbers", "cardinalities"),
    [("base", 7, [3, 1, 11]), ("small", 31, []), ("small", 0, [5, 2]), ("large", 2, [4])],
)
def test_outputs_and_gradients_equal_the_official_network(size, n_numbers, cardinalities):
    rng = np.random.default_rng(0)
    batch = Batch(
        numbers=rng.standard_normal((16, n_numbers), np.float32),
        categories=(rng.random((16, len(cardinalities))) * cardinalities).astype(np.int32),
        label=rng.integers(0, 2, 16).astype(np.float32),
        weight=np.ones(16, np.float32),
    )
    shape = architecture(size, paper=True)
    ours = Supervised(FTTransformer(n_numbers=n_numbers, cardinalities=cardinalities, architecture=shape))
    numbers, categories = torch.tensor(batch.numbers), torch.tensor(batch.categories)
    logits = official_twin(ours).eval()(numbers if n_numbers else None, categories if cardinalities else None)

    torch.testing.assert_close(ours.eval().margin(numbers, categories), logits[:, 1] - logits[:, 0])
    check_same_step(shape, cardinalities, batch, torch.device("cpu"))


@pytest.mark.parametrize(
    ("size", "official", "in_table_1"), [("base", 595_074, 614_000), ("large", 7_186_562, 7_791_000)]
)
def test_parameter_counts_are_the_papers(size, official, in_table_1):
    encoder = FTTransformer(n_numbers=105, cardinalities=[], architecture=architecture(size, paper=True))
    assert count(Supervised(encoder)) == official
    assert count(SelfSupervised(encoder, paper=True)) == pytest.approx(in_table_1, rel=0.005)


@pytest.mark.parametrize("paper", [True, False])
def test_only_the_paper_takes_a_missing_number_for_zero(paper):
    encoder = FTTransformer(n_numbers=2, cardinalities=[], architecture=architecture("small", paper=paper))
    torch.nn.init.normal_(encoder.tokenizer.numbers)  # as if trained
    missing, zero = encoder.eval()(torch.tensor([[torch.nan, 1.0], [0.0, 1.0]]), NO_CATEGORIES)
    assert missing.isfinite().all()
    assert torch.allclose(missing, zero, atol=1e-6) == paper


def test_a_number_is_embedded_linearly_within_a_bin_and_bends_between_bins():
    shape = replace(architecture("small", paper=False), n_bins=2)
    tokenizer = FTTransformer(n_numbers=1, cardinalities=[], architecture=shape).tokenizer
    torch.nn.init.normal_(tokenizer.numbers)
    token = {x: tokenizer(torch.tensor([[x]]), NO_CATEGORIES[:1])[0, 1] for x in (-1.0, 0.0, 1.0, 2.0)}
    assert torch.allclose(token[1.0], (token[0.0] + token[2.0]) / 2, atol=1e-5)
    assert not torch.allclose(token[0.0], (token[-1.0] + token[1.0]) / 2, atol=1e-2)


def test_the_cls_query_alone_gives_what_all_queries_give():
    encoder = FTTransformer(n_numbers=4, cardinalities=[], architecture=architecture("small", paper=False))
    block, tokens = encoder.eval().blocks[-1], torch.randn(3, 5, encoder.architecture.d_token)
    torch.testing.assert_close(block(tokens, 1), block(tokens, 5)[:, :1])


@pytest.mark.parametrize(("n_numbers", "cardinalities"), [(0, []), (-1, [2, 2]), (1, [0])])
def test_impossible_features_are_refused(n_numbers, cardinalities):
    with pytest.raises(ValueError, match="got"):
        FTTransformer(
            n_numbers=n_numbers, cardinalities=cardinalities, architecture=architecture("small", paper=True)
        )


def test_heads_must_divide_the_token_width():
    with pytest.raises(ValueError, match="n_heads must divide d_token"):
        Architecture(d_token=10, n_heads=4, n_blocks=1, d_ffn=8)


def test_settings_need_no_torch_and_the_loop_needs_nothing_but_torch_and_numpy():
    script = """
import sys
import fraud_models.learners.networks.architecture, fraud_models.learners.networks.training.schedule
assert "torch" not in sys.modules
import fraud_models.learners.networks.objectives.registry, fraud_models.learners.networks.training.loop
print(*{"onnx", "safetensors", "pyarrow", "pydantic", "scipy", "pandas", "ray"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert result.stdout.split() == []
