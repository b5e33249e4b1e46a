"""Our FT-Transformer on Adult, with the official recipe, against its authors' test accuracy.

python -m benchmarks.published_adult [--seeds N]
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from fraud_models.config.schema import Data
from fraud_models.data.batch import Batch
from fraud_models.data.features.fit import fit_transform
from fraud_models.learners.networks.architecture import Architecture
from fraud_models.learners.networks.ft_transformer import FTTransformer
from fraud_models.learners.networks.objectives.supervised import Supervised
from fraud_models.learners.networks.training.loop import fit, predict
from fraud_models.learners.networks.training.schedule import Schedule

PUBLISHED, TOLERANCE = 0.8574, 0.004  # Gorishniy et al. (2021): the mean of 15 seeds, SD 0.0012
OFFICIAL = Architecture(d_token=192, n_heads=8, n_blocks=3, d_ffn=256)
SCHEDULE = Schedule(
    epochs=200, batch_size=256, learning_rate=1e-4, weight_decay=1e-5, patience=16, min_progress=0
)


def accuracy_on_test(table: pa.RecordBatch, seed: int) -> tuple[float, int]:
    """With the number of epochs that it took."""
    label = np.char.startswith(np.array(table["income"].to_pylist()), ">").astype(np.float32)
    is_test = np.array(table["split"].to_pylist()) == "test"
    valid, train = np.split(
        np.random.default_rng(0).permutation(np.flatnonzero(~is_test)), [(~is_test).sum() // 5]
    )
    raw = table.drop_columns(["income", "split"])
    transform, _ = fit_transform(raw.take(train), Data(source="", label="income"), typed=True)
    rows = Batch(*transform.apply(raw), label, np.ones_like(label))

    def batches(epoch: int) -> Iterator[Batch]:
        order = np.random.default_rng([seed, epoch]).permutation(train)
        return (rows[order[i : i + SCHEDULE.batch_size]] for i in range(0, len(order), SCHEDULE.batch_size))

    torch.manual_seed(seed)
    shape = {"n_numbers": len(transform.numerical), "cardinalities": transform.cardinalities}
    model = Supervised(FTTransformer(**shape, architecture=OFFICIAL))
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    history = fit(
        model, train=batches, valid=lambda: [rows[valid]], schedule=SCHEDULE, seed=seed, device=device
    )
    return float(np.mean((predict(model, rows[is_test], device) > 0) == label[is_test])), len(history)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    table = (
        pq.read_table(Path(os.environ["TABFRAUD_PUBLIC_DATA"]) / "adult.parquet")
        .combine_chunks()
        .to_batches()[0]
    )
    accuracies = []
    for seed in range(parser.parse_args().seeds):
        accuracy, n_epochs = accuracy_on_test(table, seed)
        accuracies.append(accuracy)
        print(f"seed {seed}: test accuracy {accuracy:.4f} after {n_epochs} epochs", flush=True)
    verdict = "within" if abs(np.mean(accuracies) - PUBLISHED) <= TOLERANCE else "beyond"
    print(f"mean {np.mean(accuracies):.4f}, published {PUBLISHED}: {verdict} {TOLERANCE}")


if __name__ == "__main__":
    main()
