"""A supervised training step, with dropout and AdamW, against the official FT-Transformer.

Run as `python -m benchmarks.training_step [--device cuda]`. It needs torch, numpy and rtdl_revisiting_models.
"""

import argparse
import statistics
import timeit
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import rtdl_revisiting_models as rtdl
import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.timing import compare
from fraud_models.data.batch import Batch
from fraud_models.learners.networks.architecture import Architecture, architecture
from fraud_models.learners.networks.dropout import drop
from fraud_models.learners.networks.ft_transformer import FTTransformer
from fraud_models.learners.networks.objectives.supervised import Supervised
from fraud_models.learners.networks.training import hardware
from fraud_models.learners.networks.training.optimizer import Optimizer
from fraud_models.learners.networks.training.schedule import schedule
from fraud_models.learners.networks.training.step import Stepper


@dataclass(frozen=True)
class Case:
    name: str
    architecture: Architecture
    n_numbers: int
    n_rows: int
    target: float


CASES = {
    "cpu": [
        Case("FT-base, 105 features", architecture("base", paper=True), 105, n_rows=256, target=5),
        Case("30 features, width 64, 3 blocks", Architecture(64, 8, 3, d_ffn=85), 30, n_rows=1024, target=3),
    ],
    "cuda": [Case("FT-large, 105 features", architecture("large", paper=True), 105, n_rows=512, target=2)],
}


def official_twin(ours: Supervised) -> rtdl.FTTransformer:
    """The official network, with the shape and the weights of ours."""
    encoder, shape = ours.encoder, ours.encoder.architecture
    twin = rtdl.FTTransformer(
        n_cont_features=encoder.n_numbers,
        cat_cardinalities=list(encoder.cardinalities),
        d_out=2,
        n_blocks=shape.n_blocks,
        d_block=shape.d_token,
        attention_n_heads=shape.n_heads,
        attention_dropout=shape.attention_dropout,
        ffn_d_hidden=shape.d_ffn,
        ffn_d_hidden_multiplier=None,
        ffn_dropout=shape.ffn_dropout,
        residual_dropout=0.0,
    )
    twin.load_state_dict(official_names(ours.state_dict(), encoder))
    return twin


def official_names(ours: dict[str, Tensor], encoder: FTTransformer) -> dict[str, Tensor]:
    """Our weights, or their gradients, laid out as the official network has them."""
    bias = ours["encoder.tokenizer.bias"]
    theirs = {"cls_embedding.weight": ours["encoder.tokenizer.cls"]}
    if encoder.n_numbers:
        theirs["cont_embeddings.weight"] = ours["encoder.tokenizer.numbers"][:, 0]
        theirs["cont_embeddings.bias"] = bias[: encoder.n_numbers]
    if encoder.cardinalities:
        theirs["cat_embeddings.bias"] = bias[encoder.n_numbers :]
        for i, table in enumerate(ours["encoder.tokenizer.categories"].split(list(encoder.cardinalities))):
            theirs[f"cat_embeddings.embeddings.{i}.weight"] = table

    layers = {"output.normalization": ["encoder.norm"], "output.linear": ["head"]}
    for i in range(len(encoder.blocks)):
        block = {
            "attention.W_q": ["attention.query"],
            "attention.W_k": ["attention.key"],
            "attention.W_v": ["attention.value"],
            "attention.W_out": ["attention.output"],
            "ffn_normalization": ["ffn_norm"],
            "ffn.linear1": ["ffn.value", "ffn.gate"],
            "ffn.linear2": ["ffn.output"],
        } | ({"attention_normalization": ["attention_norm"]} if i else {})
        for name, parts in block.items():
            layers[f"blocks.{i}.{name}"] = [f"encoder.blocks.{i}.{part}" for part in parts]
    for name, parts in layers.items():
        for kind in ("weight", "bias"):
            theirs[f"backbone.{name}.{kind}"] = torch.cat([ours[f"{part}.{kind}"] for part in parts])
    return theirs


def official_loss(twin: rtdl.FTTransformer, batch: Batch, device: torch.device) -> Tensor:
    numbers, categories, label = (
        torch.tensor(x, device=device) if x.size else None
        for x in (batch.numbers, batch.categories.astype(np.int64), batch.label.astype(np.int64))
    )
    assert label is not None
    return functional.cross_entropy(twin(numbers, categories), label)


def check_same_step(
    shape: Architecture, cardinalities: list[int], batch: Batch, device: torch.device
) -> None:
    """Without dropout: the same loss and gradients in float32, and nearly so in bfloat16."""
    shape = replace(shape, attention_dropout=0.0, ffn_dropout=0.0)
    encoder = FTTransformer(n_numbers=batch.numbers.shape[1], cardinalities=cardinalities, architecture=shape)
    ours = Supervised(encoder)
    twin = official_twin(ours).to(device)
    expected = official_loss(twin, batch, device)
    expected.backward()
    theirs = {name: parameter.grad for name, parameter in twin.named_parameters()}

    def flatten(gradients: dict[str, Tensor]) -> Tensor:
        return torch.cat([gradients[name].flatten() for name in theirs])

    # On a few rows, bfloat16 moves the gradient by up to a tenth, in the official network too.
    for mixed_precision, tolerance in ((False, 1e-4), (True, 0.25)):
        loss = Stepper(ours, device=device, mixed_precision=mixed_precision).backward(batch, (0,))
        gradients = {name: p.grad for name, p in ours.named_parameters() if p.grad is not None}
        error = (flatten(official_names(gradients, encoder)) - flatten(theirs)).norm() / flatten(
            theirs
        ).norm()
        assert abs(loss - expected.item()) < tolerance / 10, f"the losses differ: {loss} and {expected}"
        assert error < tolerance, f"the gradients differ by {error:.2g} with {mixed_precision=}"


def run(case: Case, device: torch.device) -> None:
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    batch = Batch(
        numbers=rng.standard_normal((case.n_rows, case.n_numbers), np.float32),
        categories=np.zeros((case.n_rows, 0), np.int32),
        label=(rng.random(case.n_rows) < 0.1).astype(np.float32),
        weight=np.ones(case.n_rows, np.float32),
    )
    check_same_step(case.architecture, [], batch[:32], device)
    for rate in (case.architecture.attention_dropout, case.architecture.ffn_dropout):
        dropped = (drop(torch.ones(4_000_000, device=device), rate)[0] == 0).float().mean()
        assert abs(dropped - rate) < 1 / 256, f"a dropout rate of {rate} drops {dropped}"

    ours = Supervised(
        FTTransformer(n_numbers=case.n_numbers, cardinalities=[], architecture=case.architecture)
    )
    twin = official_twin(ours).to(device)
    recipe = schedule("supervised", "base", paper=True, n_rows=case.n_rows)
    stepper, optimizer = Stepper(ours, device=device), Optimizer(ours, recipe)
    adamw = torch.optim.AdamW(
        twin.make_parameter_groups(), recipe.learning_rate, weight_decay=recipe.weight_decay
    )

    def our_step() -> None:
        with hardware.repeatable_kernels(device):
            stepper.backward(batch, (optimizer.n_steps,))
            optimizer.step()
        _wait(device)

    def official_step(bfloat16: bool) -> None:
        adamw.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            loss = official_loss(twin, batch, device)
        loss.backward()
        adamw.step()
        _wait(device)

    peers = {"rtdl_revisiting_models in float32": partial(official_step, False)}
    if hardware.has_bfloat16(device):
        peers["rtdl_revisiting_models in bf16"] = partial(official_step, True)
    name = f"Training step, {case.name}, batch {case.n_rows:,}"
    seconds = statistics.median(compare(name, ours=our_step, peers=peers, target=case.target).ours)
    achieved, peak = _flops_per_row(ours.encoder) * case.n_rows / seconds, _matrix_rate(device)
    print(
        f"  {case.n_rows / seconds:,.0f} rows/s, {achieved / peak:.0%} of the device's measured matrix rate"
    )


def _flops_per_row(encoder: FTTransformer) -> int:
    """Of the matrix products, forward and backward. The last block has one query."""
    shape, n_tokens = encoder.architecture, encoder.n_tokens
    per_key = 2 * shape.d_token**2
    per_query = shape.d_token * (2 * shape.d_token + 3 * shape.d_ffn + 2 * n_tokens)
    return 6 * (shape.n_blocks * n_tokens * per_key + ((shape.n_blocks - 1) * n_tokens + 1) * per_query)


def _matrix_rate(device: torch.device) -> float:
    """Operations per second in a large product, at the precision that we train in."""
    n = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(n, n, device=device).to(
        torch.bfloat16 if hardware.has_bfloat16(device) else torch.float32
    )

    def multiply() -> None:
        torch.mm(matrix, matrix)
        _wait(device)

    return 2 * n**3 / min(timeit.repeat(multiply, number=1, repeat=8))


def _wait(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=list(CASES), default="cpu")
    device = torch.device(parser.parse_args().device)
    if device.type == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device")
    for case in CASES[device.type]:
        run(case, device)


if __name__ == "__main__":
    main()
