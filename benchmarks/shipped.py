"""The model that a user ships, judged on later traffic. docs/results.md gives the protocol.

python -m benchmarks.shipped [--tables NAME ...] [--days N] [--folder DIR] [--cpus N] [--set KEY=VALUE ...]

It needs TABFRAUD_PUBLIC_DATA. The jobs are the product's own, on one Spark and without Ray.
"""

import argparse
import os
import shutil
import time
from contextlib import redirect_stdout
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from benchmarks.in_process import InProcess
from benchmarks.workspace import ROLES, configure
from fraud_models import InputError, load_bundle
from fraud_models.config.schema import Resources
from fraud_models.evaluation.metrics.bootstrap import paired_bootstrap
from fraud_models.lifecycle.refit import Candidate
from fraud_models.simulator.traffic import Traffic, simulate
from fraud_models.storage.location import Location

GIVEN_SHARE = 0.8
DECISIONS = {"review_budget": 0.01, "block_precision": 0.8}
TABLES = ("customs", "bitcoin", "handbook", "drifting", "steady")


def load(name: str) -> tuple[pd.DataFrame, pd.Series, dict[str, Any]]:
    """The rows in the order of time, their true labels, and the `data` section."""

    def public(file: str) -> pd.DataFrame:
        return pd.read_parquet(Path(os.environ["TABFRAUD_PUBLIC_DATA"]) / f"{file}.parquet")

    if name == "customs":
        rows = public("customs_declarations").drop(columns="Critical Fraud")
        codes = ["Office ID", "Import Type", "Import Use", "Payment Type", "Mode of Transport", "HS6 Code"]
        data = {
            "label": "Fraud",
            "id": "Declaration ID",
            "time": "Date",
            "categorical": codes,
            "label_delay": "1d",
        }
    elif name == "bitcoin":
        rows = public("bitcoin_otc").drop(columns="rating").astype({"rater": str, "ratee": str})
        data = {"label": "distrust", "time": "time", "label_delay": "1d"}
        data |= dict.fromkeys(["history", "counterparties"], ("rater", "ratee"))  # as `init` finds them
    elif name == "handbook":
        rows = public("handbook").drop(columns="TERMINAL_ID")
        data = {"label": "TX_FRAUD", "id": "TRANSACTION_ID", "time": "TX_DATETIME", "entity": "CUSTOMER_ID"}
        data["label_delay"] = "7d"
    else:
        traffic = Traffic(
            200_000, 20, n_days=150, fraud_rate=0.02, cg_rate=0.1, drift=4 * (name == "drifting")
        )
        rows = (
            pa.Table.from_batches(simulate(traffic)).to_pandas().drop(columns=["customer", "incumbent_score"])
        )
        return rows.drop(columns="true_fraud"), rows.true_fraud, ROLES | {"label_delay": "2d"}
    rows[data["time"]] = pd.to_datetime(rows[data["time"]], utc=True)
    rows = rows.sort_values(data["time"], kind="stable", ignore_index=True)
    return rows, rows[data["label"]].astype(int), data


def measure(name: str, spark: Any, folder: Path, n_days: int, overrides: list[str]) -> None:
    rows, truth, data = load(name)
    days = rows[data["time"]].dt.date
    first = days.iloc[round(GIVEN_SHARE * len(rows))]
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    file = configure(folder, pa.table(rows[days < first]), data, decisions=DECISIONS, refit=True)
    pipeline = InProcess.open(file, overrides)
    pipeline.spark = spark
    with redirect_stdout(None):
        pipeline.run()
    opened = partial(load_bundle, history=rows if "history" in data else None)
    Candidate.of(pipeline.plan()).tested_bundle.write(Location(folder / "tested"))
    shipped, later = opened(folder / "run/model"), rows[days >= first]
    alone = shipped.decide(later)
    tested = opened(folder / "tested").decide(later)
    print(f"\n{name}: {shipped.name}, on the {len(later):,} rows from {first}", flush=True)
    compare(truth, {"tested": tested, "refitted": alone})

    updated, held, started = [], 0, time.perf_counter()
    for day in (first + timedelta(n) for n in range(min(n_days, (days.iloc[-1] - first).days + 1))):
        rows[days < day].to_parquet(folder / "traffic.parquet")
        try:
            with redirect_stdout(None):
                pipeline.update(day, force=False)
        except InputError as error:
            held += 1
            print(f"  {day} was held back: {error}", flush=True)
        updated.append(opened(folder / "run/model").decide(rows[days == day]))
    if updated:
        seconds, both = (time.perf_counter() - started) / len(updated), pd.concat(updated)
        print(f"  {len(updated)} updates of {seconds:.0f} s each, {held} held back")
        compare(truth, {"left alone": alone.loc[both.index], "updated": both})


def compare(truth: pd.Series, decided: dict[str, pd.DataFrame]) -> None:
    """The first is the baseline."""
    baseline = next(iter(decided))
    label = truth[decided[baseline].index].to_numpy()
    found = paired_bootstrap(
        label, {k: v.score.to_numpy()[None] for k, v in decided.items()}, baseline=baseline
    )
    for name, each in decided.items():
        low, high = found[name].difference_interval
        blocked = label[each.decision == "block"]
        print(
            f"  {name:<11}AP {found[name].ap:.3f} ({low:+.3f} to {high:+.3f});"
            f" mean probability {each.score.mean():.4f} for {label.mean():.4f} ({label.sum():,} frauds); "
            f"reviews {np.mean(each.decision == 'review'):.2%}; "
            f"blocks {len(blocked):,} at a precision of {blocked.sum() / max(len(blocked), 1):.2f}",
            flush=True,
        )


def main() -> None:
    from spark_jobs.session import spark_session

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=TABLES)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--folder", type=Path, default=Path("runs/shipped"))
    parser.add_argument("--cpus", type=int, default=os.cpu_count())
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    overrides = ["seeds=1", f"resources.cpus={options.cpus}", *options.set]
    with spark_session(Resources(cpus=options.cpus)) as spark:
        for name in options.tables:
            measure(name, spark, options.folder.resolve() / name, options.days, overrides)


if __name__ == "__main__":
    main()
