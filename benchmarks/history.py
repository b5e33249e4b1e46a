"""History features against Spark's window functions, and a live score with its update.

python -m benchmarks.history [--rows 1000000 10000000] [--parts spark live] [--folder DIR]

The log has three keys, and one merchant holds 30% of its rows. Each side runs in a process of its own, after the same
work on a small log has warmed its JVM.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from benchmarks.footprint import measure
from benchmarks.in_process import InProcess
from benchmarks.workspace import configure, tabfraud
from fraud_models.bundle.bundle import load_bundle
from fraud_models.config.schema import Data, Resources
from fraud_models.data.features.clock import DAY
from fraud_models.data.history.measures import HALF_LIVES, MEASURES
from fraud_models.data.history.settings import History, key_column
from spark_jobs.history import (
    measures_column,
    size_partitions_and_batches,
    unpacked,
    with_hashed_keys,
    with_measures,
)
from spark_jobs.labels import with_delayed_labels
from spark_jobs.session import spark_session

KEYS, N_DAYS, DELAY_DAYS, BUSY_SHARE = ["card", "merchant", "device"], 90, 7, 0.3
DATA = {
    "label": "label",
    "id": "txn",
    "time": "ts",
    "amount": "amount",
    "history": KEYS,
    "label_delay": f"{DELAY_DAYS}d",
}
EXACT = [
    list(MEASURES).index(f"days since the {which} with {{key}}")
    for which in ("first payment", "last payment", "last known fraud")
]
WARMING_ROWS, LIVE_PAYMENTS = 100_000, 5_000


def log(n_rows: int) -> pa.Table:
    """In the order of time. Some values of each key are riskier than the rest."""
    rng = np.random.default_rng(0)
    keys = [rng.integers(n_rows // rows_each, size=n_rows) for rows_each in (50, 500, 20)]
    keys[1][rng.random(n_rows) < BUSY_SHARE] = 1
    times = np.datetime64("2024-01-01", "us") + np.sort(rng.integers(N_DAYS * DAY, size=n_rows))
    named = {
        name: pc.binary_join_element_wise(name, pc.cast(key, "string"), "-")
        for name, key in zip(KEYS, keys, strict=True)
    }
    label = rng.random(n_rows) < 0.003 + 0.2 * sum(key % 100 == 0 for key in keys)
    columns = {"txn": np.arange(n_rows), "ts": pa.array(times, pa.timestamp("us", "UTC")), **named}
    return pa.table(
        columns | {"amount": rng.lognormal(3, 1, n_rows).round(2), "label": label.astype(np.int32)}
    )


def ours(rows: DataFrame) -> DataFrame:
    data = Data(source="", **DATA)
    history = History.of(data, "", salt=1)
    keys = (F.col(name).alias(key_column(i)) for i, name in enumerate(KEYS))
    events = rows.select("txn", F.col("ts").alias("_time"), F.col("amount").alias("_amount"), "label", *keys)
    return with_measures(
        with_hashed_keys(with_delayed_labels(events, data), history), history, history.lookups
    )


def windows(rows: DataFrame) -> DataFrame:
    """The same measures over hard windows, as differences of running totals.

    By default Spark sums a sliding frame anew for each row, which is quadratic on the busy merchant.
    """
    rows, delay, added = rows.withColumn("t", F.unix_micros("ts")), int(DELAY_DAYS * DAY), {}
    for key in KEYS:

        def before(micros: float, key: str = key) -> Any:
            return (
                Window.partitionBy(key).orderBy("t").rangeBetween(Window.unboundedPreceding, -int(micros) - 1)
            )

        def within(value: Any, start: float, span: float, before: Any = before) -> Any:
            return F.sum(value).over(before(start)) - F.coalesce(
                F.sum(value).over(before(start + span)), F.lit(0)
            )

        for name, span in HALF_LIVES.items():
            count, frauds = within(F.lit(1), 0, span), within("label", delay, span)
            added[f"{key}_count_{name}"], added[f"{key}_frauds_{name}"] = count, frauds
            added[f"{key}_amount_{name}"] = F.try_divide(F.col("amount") * count, within("amount", 0, span))
            added[f"{key}_rate_{name}"] = F.try_divide(frauds, within(F.lit(1), delay, span))
        last_fraud = F.max(F.when(F.col("label") == 1, F.col("t") + delay)).over(before(delay))
        for i, then in enumerate([F.min("t").over(before(0)), F.max("t").over(before(0)), last_fraud]):
            added[f"{key}_days_{i}"] = (F.col("t") - then) / DAY
        added[f"{key}_last_label"] = F.last("label").over(before(delay))
    return rows.withColumns(added)


def time_side(side: str, folder: Path, n_rows: int) -> None:
    """Prints its seconds, and the totals on the small log of the features that both sides compute exactly."""
    with spark_session(Resources(spark_memory="2g")) as spark:
        work = {"ours": ours, "windows": windows}[side]
        small = work(spark.read.parquet(str(folder / f"{WARMING_ROWS}.parquet"))).toArrow().combine_chunks()
        if side == "ours":
            lookups = History.of(Data(source="", **DATA), "", salt=1).lookups
            exact = np.hstack([unpacked(small[measures_column(each)].chunk(0))[:, EXACT] for each in lookups])
        else:
            exact = np.column_stack(
                [small[f"{key}_days_{i}"].to_numpy() for key in KEYS for i in range(len(EXACT))]
            )
        large = spark.read.parquet(str(folder / f"{n_rows}.parquet"))
        # The peer gains from our number of partitions too, and is not charged for finding it.
        if side == "windows":
            size_partitions_and_batches(large)
        started = time.perf_counter()
        work(large).write.format("noop").mode("overwrite").save()
        print(json.dumps([time.perf_counter() - started, np.nansum(exact, axis=0, dtype=float).tolist()]))


def compare_on_spark(folder: Path, sizes: list[int]) -> None:
    for n_rows in (WARMING_ROWS, *sizes):
        pq.write_table(log(n_rows), folder / f"{n_rows}.parquet", row_group_size=100_000)
    for n_rows in sizes:
        found = {}
        for side in ("ours", "windows"):
            used = measure(
                [
                    sys.executable,
                    "-m",
                    "benchmarks.history",
                    f"--side={side}",
                    f"--folder={folder}",
                    f"--rows={n_rows}",
                ]
            )
            found[side] = json.loads(next(line for _, line in used.lines if line.startswith("[")))
            worker = f", a Python worker {used.gigabytes('pyspark.worker'):.2f} GB" if side == "ours" else ""
            print(
                f"{n_rows:,} rows, {side}: {found[side][0]:.1f} s; the JVM {used.gigabytes('java'):.2f} GB{worker}",
                flush=True,
            )
        np.testing.assert_allclose(found["ours"][1], found["windows"][1], rtol=1e-5)
        print(f"  {found['windows'][0] / found['ours'][0]:.2f}x; target 2x", flush=True)


def time_live(folder: Path, n_rows: int) -> None:
    """A run's own bundle and store, and then the log's last payments one at a time."""
    rows, n_known = log(n_rows), n_rows - LIVE_PAYMENTS
    settings = {"models": ["lgbm-imputed"], "seeds": 1, "search": {"trials": 4}}
    pipeline = InProcess.open(configure(folder, rows[:n_known], DATA, **settings), [])
    with spark_session(Resources()) as pipeline.spark, redirect_stdout(None):
        pipeline.run()
    pq.write_table(rows, folder / "whole.parquet")
    started = time.perf_counter()
    tabfraud(
        "score",
        folder / "run/model",
        folder / "whole.parquet",
        "-o",
        folder / "scores.parquet",
        "--history",
        folder / "whole.parquet",
    )
    print(f"score --history on {n_rows:,} rows: {time.perf_counter() - started:.1f} s")

    time_payments(folder, rows[n_known:].to_pylist())


def time_payments(folder: Path, payments: list[dict[str, Any]]) -> None:
    shutil.rmtree(folder / "copy", ignore_errors=True)
    model = load_bundle(shutil.copytree(folder / "run/model", folder / "copy"), threads=1)
    os.sync()  # or the first checkpoint would wait for the copy to reach the disk
    seconds, scores = [], []
    for payment in payments:
        times = [time.perf_counter()]
        scores.append(model.score(payment))
        times.append(time.perf_counter())
        model.record_payment(payment)
        seconds.append(np.diff([*times, time.perf_counter()]))
        model.record_outcome(payment["txn"], payment["label"])
    np.testing.assert_allclose(
        scores, pq.read_table(folder / "scores.parquet")["score"][-len(payments) :], atol=1e-5
    )
    busy = np.array([payment["merchant"] == "merchant-1" for payment in payments])
    for name, chosen in (("the busy merchant", busy), ("other merchants", ~busy)):
        ms = 1000 * np.array(seconds)[1:][chosen[1:]]
        (scoring, recording), both = np.median(ms, axis=0), ms.sum(axis=1)
        print(
            f"Live, {name}: score {scoring:.2f} ms, record {recording:.2f} ms; both {np.median(both):.2f} ms "
            f"(mean {both.mean():.2f}, 99th percentile {np.quantile(both, 0.99):.2f}); target 0.5 ms"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--parts", nargs="+", choices=["spark", "live"], default=["spark", "live"])
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (options.folder or Path(scratch)).resolve()).mkdir(parents=True, exist_ok=True)
        if options.side:
            time_side(options.side, folder, options.rows[0])
            return
        if "spark" in options.parts:
            compare_on_spark(folder, options.rows)
        if "live" in options.parts:
            time_live(folder, options.rows[0])


if __name__ == "__main__":
    main()
