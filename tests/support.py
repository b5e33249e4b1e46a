"""Ways to set up a run that the fixtures and the tests share."""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable

from fraud_models.config.load import load_config
from fraud_models.data.tables.tables import TABLES
from fraud_models.simulator.traffic import Traffic, simulate
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage

TABFRAUD = str(Path(sys.executable).parent / "tabfraud")
ROLES = {
    "label": "is_fraud",
    "id": "txn",
    "time": "ts",
    "control_group": "in_cg",
    "blocked": "was_blocked",
    "entity": "customer",
    "scores": ["incumbent_score"],
}
QUICK = {
    "split": {"valid_from": "2024-02-20", "test_from": "2024-03-10"},
    "refit": False,
    "seeds": 2,
    "search": {"trials": 5},
    "pretrain": {"epochs": 1},
    "finetune": {"epochs": 3},
}


def simulated(**settings):
    return pa.Table.from_batches(simulate(Traffic(**settings)))


def configure(folder, data, **settings):
    """Writes `folder/run.yaml`, for `folder/traffic.parquet` unless `data` names a source, and loads it."""
    file = Path(folder) / "run.yaml"
    file.write_text(json.dumps({"workdir": "run", "data": {"source": "traffic.parquet"} | data, **settings}))
    return load_config(str(file))


def stored_rows(config):
    """All three tables as deltalake reads them, with a `table` column, indexed by id."""
    import pandas as pd

    frames = [
        pa.table(DeltaTable(f"{config.workdir}/tables/{name}").scan()).to_pandas().assign(table=name)
        for name in TABLES
    ]
    return pd.concat([frame for frame in frames if len(frame)]).set_index("id").sort_index()


def compact(folder):
    """As a lakehouse's nightly job does to every table."""
    table = DeltaTable(folder)
    table.optimize.compact()
    table.vacuum(0, dry_run=False, enforce_retention_duration=False)


def tabfraud(*arguments, cwd=None):
    return subprocess.run(
        [TABFRAUD, *map(str, arguments)], capture_output=True, text=True, cwd=cwd, timeout=1200
    )


def outcome(workdir):
    """All that a finished run has learned and measured. Two runs are the same if this is."""
    workdir = Location(workdir)
    stages = [Stage(folder) for folder in (workdir / "stages").folders() if "report" not in folder.name]
    results = (workdir / "results.json").read_json()
    del results["lineage"], results["shipped"]["release"]
    return (
        {stage.name: stage.manifest for stage in stages if stage.done},
        results,
        Stage(workdir / "model").manifest["files"],
    )
