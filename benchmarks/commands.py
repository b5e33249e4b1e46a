"""Seconds that each command takes, start to exit, on tables of different shapes.

python -m benchmarks.commands [SHAPE ...]

The search has 5 trials of 100 trees, there is one seed and the network gets one epoch of each phase, so that what grows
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
    "search": {"trials": 5, "max_trees": 100},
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
    "long": (
        "2,000,000 rows x 31, 100,000 categories",
        lambda: traffic(2_000_000, 30, n_categorical=1, n_categories=100_000),
    ),
}


def seconds(*arguments: str | Path) -> float:
    start = time.perf_counter()
    tabfraud(*arguments)
    return time.perf_counter() - start


def commands(folder: Path, file: str) -> dict[str, list[str | Path]]:
    source, model = folder / "traffic.parquet", folder / "run/model"
    return {
        "init": ["init", source, "--label", "is_fraud", "-o", folder / "new.yaml"],
        **{stage: [stage, file] for stage in ("prepare", "tune", "pretrain", "finetune", "report")},
        "rerun": ["run", file],
        "export": ["export", file, "ft-small-ssl", "-o", folder / "exported"],
        "score": ["score", model, source, "-o", folder / "s.csv"],
        "drift": ["drift", model, source],
    }


def further_commands(file: str, some_id: str) -> dict[str, list[str | Path]]:
    """A study of two shares, and two strategies over the last ten days."""
    daily = [
        file,
        "--set=data.label_delay=0",
        "--set=daily.strategy=incremental",
        "--set=daily.start=2024-03-21",
        "--set=daily.strategies=[incremental, window-lgbm]",
    ]
    return {
        "dry run": ["run", file, "--dry-run", "--set=seeds=2"],
        "study": ["study", file, "--set=models=[lgbm-cg]", "--set=study.shares=[0.5]"],
        "backtest": ["backtest", *daily],
        "first update": ["update", *daily, "--as-of=2024-03-28", "--force"],
        "next update": ["update", *daily, "--as-of=2024-03-29", "--force"],
        "rollback": ["rollback", *daily],
        "erase": ["erase", *daily, "--id", some_id],
    }


def main() -> None:
    print(f"--help: {np.median([seconds('--help') for _ in range(5)]):.2f} s")
    for shape in sys.argv[1:] or SHAPES:
        described, make = SHAPES[shape]
        with tempfile.TemporaryDirectory() as folder:
            table = make()
            file = configure(Path(folder), table, **SETTINGS)
            lines = commands(Path(folder), file)
            if shape in ("narrow", "long"):
                lines |= further_commands(file, table["txn"][-len(table) // 20].as_py())
            times = ", ".join(f"{key} {seconds(*line):.1f} s" for key, line in lines.items())
            print(f"{described}: {times}", flush=True)


if __name__ == "__main__":
    main()
