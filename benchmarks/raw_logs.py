"""From a raw log to a shipped model, as a newcomer gets there. docs/results.md gives the protocol.

python -m benchmarks.raw_logs [--tables NAME ...] [--folder DIR] [--cpus N] [--set KEY=VALUE ...]

It needs TABFRAUD_PUBLIC_DATA. The jobs are the product's own, on one Spark and without Ray.
"""

import argparse
import json
import os
import shutil
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.cells import CG_RATE, EXAMPLES
from benchmarks.in_process import InProcess
from benchmarks.shipped import GIVEN_SHARE
from benchmarks.workspace import tabfraud
from fraud_models.bundle.bundle import load_bundle
from fraud_models.config.load import load_config
from fraud_models.config.schema import Resources
from fraud_models.evaluation.metrics.bootstrap import paired_bootstrap
from fraud_models.simulator.labelled_table import TRUTH, biased_table
from fraud_models.simulator.traffic import Traffic
from fraud_models.storage.location import Location

TABLES = ("bitcoin", "amazon", "customs", "customs-without-history", "handbook", "handbook-biased")
RIVALS = ("lgbm-cg", "lgbm-pooled")


def load(name: str) -> tuple[pd.DataFrame, str, np.ndarray, list[str]]:
    """The rows in order, the label's column, the true labels, and what `init` is told besides the label."""

    def public(file: str, ids: list[str]) -> pd.DataFrame:
        rows = pd.read_parquet(Path(os.environ["TABFRAUD_PUBLIC_DATA"]) / f"{file}.parquet")
        return rows.astype(dict.fromkeys(ids, str))

    if name == "bitcoin":
        rows, label, told = (
            public("bitcoin_otc", ["rater", "ratee"]).drop(columns="rating"),
            "distrust",
            ["1d"],
        )
        rows = rows.sort_values("time", kind="stable")
    elif name == "amazon":
        rows = public("amazon_access", []).astype(str)
        return rows, "ACTION", (rows.ACTION == "0").to_numpy(int), ["--positive=0", "--negative=1"]
    elif name.startswith("customs"):
        rows = public("customs_declarations", []).drop(columns=["Declaration ID", "Critical Fraud"])
        label, told = "Fraud", ["1d", *["--set=data.history=[]"] * (name != "customs")]
        quantities = ["Tax Rate", "Net Mass", "Item Price", label]
        codes = [column for column in rows.select_dtypes("number") if column not in quantities]
        rows = rows.astype(dict.fromkeys(codes, str)).sort_values("Date", kind="stable")
    else:
        rows, label, told = public("handbook", ["CUSTOMER_ID", "TERMINAL_ID"]), "TX_FRAUD", ["7d"]
        raw = ["TX_DATETIME", "CUSTOMER_ID", "TERMINAL_ID", "TX_AMOUNT", label]
        if name == "handbook-biased":  # the incumbent has the book's own features, and blocks 1%
            data = load_config(str(EXAMPLES / "handbook-labelled.yaml")).data
            rows = biased_table(data, None, Traffic(1000, block_rate=0.01, cg_rate=CG_RATE)).to_pandas()
            rows = rows.astype({"CUSTOMER_ID": str, "TERMINAL_ID": str})
            return (
                rows[[*raw, "in_cg", "was_blocked"]],
                label,
                rows[TRUTH].to_numpy(),
                ["--set=data.label_delay=7d"],
            )
        rows = rows[raw]
    return rows, label, rows[label].to_numpy(int), [f"--set=data.label_delay={told[0]}", *told[1:]]


def measure(name: str, spark: Any, folder: Path, overrides: list[str]) -> None:
    rows, label, truth, told = load(name)
    n_given, started = round(GIVEN_SHARE * len(rows)), time.perf_counter()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    rows[:n_given].to_parquet(folder / "log.parquet", index=False)
    tabfraud("init", folder / "log.parquet", f"--label={label}", *told, "-o", folder / "run.yaml")
    pipeline = InProcess.open(str(folder / "run.yaml"), overrides)
    pipeline.spark = spark
    with redirect_stdout(None):
        pipeline.run()
    seconds, models = time.perf_counter() - started, [pipeline.workdir / "model"]
    results = json.loads((pipeline.workdir / "results.json").read())
    for rival in RIVALS if name == "handbook-biased" else ():
        other = InProcess.open(str(folder / "run.yaml"), [*overrides, f"models={rival}"])
        other.spark = spark
        with redirect_stdout(None):
            other.run(["tune"])
            other.export(rival, Location(folder / rival))
        models.append(Location(folder / rival))

    bundles = [load_bundle(each.uri, history=rows) for each in models]
    scores = {each.name: each.score(rows[n_given:])[None] for each in bundles}
    found = paired_bootstrap(truth[n_given:], scores, baseline=bundles[0].name)
    print(f"\n{name}, in {seconds:.0f} s. {' '.join(results['derived'])}")
    for model, each in found.items():
        low, high = each.difference_interval
        print(f"  {model:<13}AP {each.ap:.3f} ({low:+.3f} to {high:+.3f})", flush=True)


def main() -> None:
    from spark_jobs.session import spark_session

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--folder", type=Path, default=Path("runs/raw-logs"))
    parser.add_argument("--cpus", type=int, default=os.cpu_count())
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    with spark_session(Resources(cpus=options.cpus)) as spark:
        for name in options.tables:
            overrides = [f"resources.cpus={options.cpus}", *options.set]
            measure(name, spark, options.folder.resolve() / name, overrides)


if __name__ == "__main__":
    main()
