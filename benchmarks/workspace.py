"""Simulated tables and their configurations, for the benchmarks that run whole jobs."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fraud_models.simulator.traffic import Traffic, simulate

TABFRAUD = Path(sys.executable).parent / "tabfraud"
ROLES = {"label": "is_fraud", "id": "txn", "time": "ts", "control_group": "in_cg", "blocked": "was_blocked"}


def simulated(traffic: Traffic) -> pa.Table:
    return pa.Table.from_batches(simulate(traffic)).drop_columns(
        ["true_fraud", "customer", "incumbent_score"]
    )


def configure(folder: Path, table: pa.Table, roles: dict[str, Any] = ROLES, **settings: Any) -> str:
    """Writes the table and a configuration for it, and returns the latter's path. It refits only if asked to."""
    pq.write_table(table, folder / "traffic.parquet", row_group_size=100_000)
    config = {"workdir": "run", "data": {"source": "traffic.parquet", **roles}, "refit": False, **settings}
    (folder / "run.yaml").write_text(json.dumps(config))
    return str(folder / "run.yaml")


def tabfraud(*arguments: str | Path) -> None:
    subprocess.run([TABFRAUD, *arguments], check=True, stdout=subprocess.DEVNULL)
