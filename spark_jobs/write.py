"""Writes the Delta tables, each file with one split and in `_key` order."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from fraud_models.data.tables.tables import SPLITS, TABLES
from fraud_models.storage.delta import open_delta, was_compacted
from fraud_models.storage.location import Location
from spark_jobs.census import Census
from spark_jobs.encode import Encoder
from spark_jobs.read import spark_uri

CELLS_PER_FILE = 12_000_000
# Later stages read the files themselves, so a cluster's defaults must not merge, cut or remap them.
_PLAIN_FILES = {
    "spark.databricks.delta.autoCompact.enabled": "false",
    "spark.databricks.delta.stats.collect": "true",
    "spark.sql.files.maxRecordsPerFile": "0",
    "spark.sql.parquet.outputTimestampType": "INT96",
}
_TABLE_DEFAULTS = "spark.databricks.delta.properties.defaults."


def in_key_order(events: DataFrame, rows_by_split: dict[str, int]) -> DataFrame:
    """One partition for each file: a single split, and a range of `_key`, sorted.

    The stored order is then random, as training needs it, and owes nothing to the source's order.
    """
    places, first = [], 0
    for split, n_rows in rows_by_split.items():
        n_files = math.ceil(n_rows * len(events.columns) / CELLS_PER_FILE)
        places += [F.lit(split), F.array(F.lit(first), F.lit(n_files))]
        first += n_files
    place = F.try_element_at(F.create_map(*places), F.col("split")) if places else F.array(F.lit(0), F.lit(1))
    within = F.least(F.floor((F.col("_key") / 2.0**64 + 0.5) * place[1]), place[1] - 1)
    return events.repartitionById(max(first, 1), (place[0] + within).cast("int")).sortWithinPartitions("_key")


def write_tables(
    events: DataFrame,
    encoder: Encoder,
    census: Census,
    folder: Location,
    *,
    splits: Sequence[str] = SPLITS,
    since: str | None = None,
) -> dict[str, int]:
    """Returns each table's Delta version."""
    _write_plain_files(events.sparkSession)

    def write(table: str) -> int:
        if since:
            _restore_layout(events.sparkSession, folder / table)
        counts = {split: census.count(table=table, split=split) for split in splits}
        chosen = in_key_order(events.where(F.col("_table") == table), counts)
        write_table(encoder.encode(chosen), folder / table, since=since)
        return open_delta(folder / table).version()

    # Much of a Delta write is planning and logging, which leaves cores idle for the other two.
    with ThreadPoolExecutor(len(TABLES)) as pool:
        return dict(zip(TABLES, pool.map(write, TABLES), strict=True))


def _write_plain_files(spark: SparkSession) -> None:
    for key in spark.conf.getAll:
        if key.startswith(_TABLE_DEFAULTS):
            spark.conf.unset(key)
    for key, value in _PLAIN_FILES.items():
        spark.conf.set(key, value)


def _restore_layout(spark: SparkSession, folder: Location) -> None:
    """OPTIMIZE, which lakehouses run on every table, merges the files of several splits."""
    if was_compacted(open_delta(folder)):
        rows = spark.read.format("delta").load(spark_uri(folder))
        counts = {row["split"]: row["count"] for row in rows.groupBy("split").count().sort("split").collect()}
        write_table(in_key_order(rows, counts), folder)


def write_table(
    rows: DataFrame, folder: Location, *, since: str | None = None, dictionaries: bool = False
) -> None:
    """Replaces the table or, with `since`, its rows from that day on.

    Normal scores rarely repeat, so trying Parquet's dictionaries on them wastes a fifth of the time.
    """
    rows.sparkSession.conf.set("parquet.enable.dictionary", dictionaries)  # Delta passes on no such option
    options = {
        **({"replaceWhere": f"split >= '{since}'"} if since else {"overwriteSchema": "true"}),
        "optimizeWrite": "false",
        "delta.dataSkippingStatsColumns": "split",  # so that no id or feature value enters the log
    }
    rows.write.format("delta").mode("overwrite").options(**options).save(spark_uri(folder))
