"""Writes the Delta tables. Each file holds one split or several small days, in the order of split and `_key`."""

import math
from collections.abc import Collection, Mapping

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from fraud_models.storage.delta import data_files, open_delta
from fraud_models.storage.location import Location
from spark_jobs.read import spark_uri

SHARED_FILE_CELLS = 2_000_000  # Each file has a fixed cost, so small days share one, up to this size.
CELLS_PER_FILE = 12_000_000
# Later stages read the files themselves, so a cluster's defaults must not merge, cut or remap them.
_PLAIN_FILES = {
    "spark.databricks.delta.autoCompact.enabled": "false",
    "spark.databricks.delta.stats.collect": "true",
    "spark.sql.files.maxRecordsPerFile": "0",
    "spark.sql.parquet.outputTimestampType": "INT96",
}
_TABLE_DEFAULTS = "spark.databricks.delta.properties.defaults."


def in_key_order(events: DataFrame, rows_by_split: Mapping[str, int], *, sharing: bool = False) -> DataFrame:
    """One sorted partition for each file: a range of `_key` in one split or, with `sharing`, some whole days.

    The stored order within a split is then random, as training needs it, and owes nothing to the source's order.
    """
    places, n_files, room = ["'', array(0, 1)"], 0, 0
    for split, n_rows in rows_by_split.items():
        if n_cells := n_rows * len(events.columns):
            own = 0 if n_cells <= room else math.ceil(n_cells / CELLS_PER_FILE)
            places.append(f"'{split}', array({n_files if own else n_files - 1}, {own or 1})")
            n_files, room = n_files + own, (SHARED_FILE_CELLS * sharing if own else room) - n_cells
    place = F.try_element_at(F.expr(f"map({', '.join(places)})"), F.col("split"))
    within = F.least(F.floor((F.col("_key") / 2.0**64 + 0.5) * place[1]), place[1] - 1)
    ordered = events.repartitionById(max(n_files, 1), (place[0] + within).cast("int"))
    return ordered.sortWithinPartitions(*["split"] * sharing, "_key")


def is_among(splits: Collection[str]) -> Column:
    """As one expression: thousands of days would each be a call into the JVM."""
    return (
        F.expr(f"split IN ({', '.join(repr(split) for split in sorted(splits))})") if splits else F.lit(False)
    )


def use_plain_files(spark: SparkSession) -> None:
    for key in spark.conf.getAll:
        if key.startswith(_TABLE_DEFAULTS):
            spark.conf.unset(key)
    for key, value in _PLAIN_FILES.items():
        spark.conf.set(key, value)


def amend_table(rows: DataFrame, folder: Location, since: str, *, is_empty: bool) -> None:
    """Replaces the rows from that day on. A table that would stay as it is gets no commit."""
    delta = open_delta(folder)
    files, columns = data_files(folder, delta), {field.name for field in delta.schema().fields}
    if not is_empty or any(file.last >= since for file in files) or set(rows.columns) - columns:
        # Where no row stays, Delta need not search the files for those that go.
        write_table(rows, folder, since=since if any(file.first < since for file in files) else None)


def write_table(
    rows: DataFrame, folder: Location, *, since: str | None = None, dictionaries: bool = False
) -> None:
    """Replaces the table or, with `since`, its rows from that day on.

    Normal scores rarely repeat, so trying Parquet's dictionaries on them wastes a fifth of the time.
    """
    rows.sparkSession.conf.set("parquet.enable.dictionary", dictionaries)  # Delta passes on no such option
    options = {
        **(
            {"replaceWhere": f"split >= '{since}'", "mergeSchema": "true"}
            if since
            else {"overwriteSchema": "true"}
        ),
        "optimizeWrite": "false",
        "delta.dataSkippingStatsColumns": "split",  # so that no id or feature value enters the log
    }
    rows.write.format("delta").mode("overwrite").options(**options).save(spark_uri(folder))
