"""Seconds that each command takes, start to exit, on tables of different shapes.

python -m benchmarks.commands [SHAPE ...]

The search has 5 trials, there is one seed and the network gets one epoch of each phase, so that what grows
with the shape shows.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.workspace import configure, simulated, tabfraud
from fraud_models.simulator.traffic import Traffic

SETTINGS = {
    "models": ["lgbm-sr", "ft-small-ssl"],
    "seeds": 1,
    "search": {"trials": 5},
    "pretrain": {"epochs": 1},
    "finetune": {"epochs": 1},
}


def traffic(n_rows: int, n_features: int, *, n_categorical: int = 0, n_categories: int = 0) -> pa.Table:
    table, rng = (
        simulated(Traffic(n_rows, n_features, fraud_rate=0.03, cg_rate=0.1, seed=7)),
        np.random.default_rng(0),
    )
    for i in range(n_categorical):
        table = table.append_column(
            f"code_{i}", pa.array(np.char.add("c", rng.integers(0, n_categories, n_rows).astype(str)))
        )
    return table


SHAPES = {
    "narrow": ("20,000 rows x 5", lambda: traffic(20_000, 5)),
    "wide": ("20,000 rows x 500", lambda: traffic(20_000, 500)),
    "categorical": (
        "20,000 rows, 45 of 50 categorical",
        lambda: traffic(20_000, 5, n_categorical=45, n_categories=200),
    ),
    "long-tail": (
        "500,000 rows x 11, 100,000 categories",
        lambda: traffic(500_000, 10, n_categorical=1, n_categories=100_000),
    ),
}


def seconds(*arguments: str | Path) -> float:
    start = time.perf_counter()
    tabfraud(*arguments)
    return time.perf_counter() - start


def main() -> None:
    print(f"--help: {np.median([seconds('--help') for _ in range(5)]):.2f} s")
    for shape in sys.argv[1:] or SHAPES:
        described, make = SHAPES[shape]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            file, source = configure(folder, make(), **SETTINGS), folder / "traffic.parquet"
            commands = {"init": ["init", source, "--label", "is_fraud", "-o", folder / "new.yaml"]}
            commands |= {stage: [stage, file] for stage in ("prepare", "tune", "finetune", "report")}
            commands |= {
                "rerun": ["run", file],
                "score": ["score", folder / "run/model", source, "-o", folder / "s.csv"],
            }
            print(
                f"{described}: "
                + ", ".join(f"{key} {seconds(*line):.1f} s" for key, line in commands.items()),
                flush=True,
            )


if __name__ == "__main__":
    main()
