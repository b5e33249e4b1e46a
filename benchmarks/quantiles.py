"""Quantile fit, transform and write, against Spark ML's QuantileDiscretizer and a plain copy.

python -m benchmarks.quantiles [--rows N] [--features N] [--repeats N]

All sides read one Parquet file and write a Delta table, in one Spark whose start is not timed.
The peer and the copy keep Parquet's dictionaries, as they would by default.
"""

import argparse
import tempfile
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.ml.feature import QuantileDiscretizer
from pyspark.sql import functions as F
from scipy.special import ndtr

from benchmarks.timing import Comparison, time_in_turns
from benchmarks.workspace import configure
from fraud_models.config.load import load_config
from fraud_models.data.features.fit import fit_transform
from fraud_models.data.selection.weights import Selection
from fraud_models.data.sources.inputs import Inputs
from fraud_models.data.sources.source import Source
from fraud_models.storage.location import Location
from spark_jobs.build_tables import build_tables
from spark_jobs.derive import raw_features
from spark_jobs.encode import Encoder
from spark_jobs.events import raw_columns
from spark_jobs.fit import draw_sample
from spark_jobs.session import spark_session
from spark_jobs.write import write_table

N_BUCKETS = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--features", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder), options.rows, options.features, options.repeats)


def run(folder: Path, n_rows: int, n_features: int, repeats: int) -> None:
    rng, names = np.random.default_rng(0), [f"x{i}" for i in range(n_features)]
    columns = {name: rng.lognormal(sigma=1 + i % 3, size=n_rows) for i, name in enumerate(names)}
    table = pa.table(
        {"id": np.arange(n_rows), "label": (rng.random(n_rows) < 0.01).astype(np.int32), **columns}
    )
    config = load_config(configure(folder, table, {"label": "label", "id": "id"}))
    outputs = {side: Location(folder / side) for side in ("ours", "peer", "copy")}

    with spark_session(config.resources) as spark:
        source = spark.read.parquet(config.data.source).withColumn("split", F.lit("train"))
        fixed = {"_table": "cg", "_blocked": False, "_mature": True, "_time": 0}
        events = source.select(
            "id",
            "label",
            "split",
            F.xxhash64("id").alias("_key"),
            *(F.lit(value).alias(column) for column, value in fixed.items()),
            *(value.alias(column) for column, value in raw_columns(source, config.data, names).items()),
        )

        def ours() -> None:
            sample = raw_features(draw_sample(events, n_rows, names), names)
            transform, _ = fit_transform(sample, config.data, typed=True)
            write_table(
                Encoder(config.data, names, transform, {"train": Selection("none", 1)}).encode(events),
                outputs["ours"],
            )

        def peer() -> None:
            buckets = [f"bucket_{name}" for name in names]
            model = QuantileDiscretizer(numBuckets=N_BUCKETS, inputCols=names, outputCols=buckets).fit(source)
            write_table(model.transform(source).drop(*names), outputs["peer"], dictionaries=True)

        def copy() -> None:
            write_table(source, outputs["copy"], dictionaries=True)

        def whole_job() -> None:
            with redirect_stdout(StringIO()):
                build_tables(spark, config, Inputs.open(config))

        for side in (copy, ours, peer):
            side()
        check_ranks(table, outputs, names)
        ours_s, peer_s, copy_s, job_s = time_in_turns([ours, peer, copy, whole_job], repeats)
    shape = f"{n_rows:,} rows x {n_features}"
    print(Comparison(f"Quantile fit, transform and write, {shape}", "QuantileDiscretizer", ours_s, peer_s, 4))
    print(Comparison("The same against a plain copy", "the copy", ours_s, copy_s, 0.5))
    print(Comparison("The whole table job, with checks and shuffle", "QuantileDiscretizer", job_s, peer_s))


def check_ranks(table: pa.Table, outputs: dict[str, Location], names: list[str]) -> None:
    """Every cell of each side against its exact rank, and against the other side."""
    ours, peer = (
        pa.Table.from_batches(Source.open(outputs[side].uri).batches()).sort_by("id")
        for side in ("ours", "peer")
    )
    gaps = []
    for name in names:
        exact = np.empty(len(table))
        exact[np.argsort(table[name].to_numpy())] = (np.arange(len(table)) + 0.5) / len(table)
        a, b = ndtr(ours[name].to_numpy()), (peer[f"bucket_{name}"].to_numpy() + 0.5) / N_BUCKETS
        gaps.append([np.abs(a - exact).max(), np.abs(b - exact).max(), np.abs(a - b).max()])
    ours_gap, peer_gap, to_middle = np.max(gaps, axis=0)
    to_bucket = to_middle - 0.5 / N_BUCKETS
    print(f"Largest error in a rank: ours {ours_gap:.4f}, the peer's {peer_gap:.4f}")
    print(
        f"Our worst cell is {to_bucket:.4f} from the peer's bucket, {to_middle:.4f} from its middle",
        flush=True,
    )
    assert max(ours_gap, peer_gap, to_bucket) <= 0.002


if __name__ == "__main__":
    main()
