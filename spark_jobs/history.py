"""Gives each row the measures of its keys' past, with one shuffle and one pass for each key.

A partition is sorted by bucket of keys and by time, and streamed. However busy a key is, only its state is held.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, BinaryType, MapType, StringType, StructField, StructType

from fraud_models.data.features.clock import read_times
from fraud_models.data.history.measures import MEASURES, TIME_BITS
from fraud_models.data.history.settings import OUTCOMES, History, Lookup, key_column
from spark_jobs.read import BATCH_BYTES

_SHORT_ROW = 2000  # bytes, of which a batch holds as much as Spark allows by default
_CELL_BYTES = 16  # besides its text
_PARTITION_BYTES = 2**25  # before the measures are added
FIRST_PARTITIONS = "spark.sql.adaptive.coalescePartitions.initialPartitionNum"
AMOUNT = "_paid"  # as history reads it
MEASURES_PREFIX, MEASURES_BYTES = "_measures_", 4 * len(MEASURES)


def measures_column(lookup: Lookup) -> str:
    """A row's measures travel as one cell of bytes, which Spark moves far faster than that many floats."""
    return f"{MEASURES_PREFIX}{lookup.of}_{lookup.by}"


def unpacked(column: pa.Array) -> np.ndarray:
    """[rows, measures]"""
    cells = column.cast(pa.binary(MEASURES_BYTES))
    values = np.frombuffer(
        cells.buffers()[1] or b"", np.float32, len(cells) * len(MEASURES), cells.offset * MEASURES_BYTES
    )
    return values.reshape(-1, len(MEASURES))


def log_columns(history: History) -> list[str]:
    """What a payment needs to count in the past of others. If its outcomes are null, it does not count."""
    return ["_time", AMOUNT, OUTCOMES, *map(key_column, range(len(history.keys)))]


def size_partitions_and_batches(rows: DataFrame, others: DataFrame | None = None) -> None:
    """Sets up the session for a log of this size. The `others` travel beside the rows, with most cells empty.

    A partition that fits in memory is sorted without spilling. Spark measures an Arrow batch anew after each row,
    which is slower than writing it, so batches of short rows are cut by their count alone.
    """
    settings, kinds = rows.sparkSession.conf, {field.name: field.dataType for field in rows.schema}
    texts = [name for name, kind in kinds.items() if isinstance(kind, StringType | BinaryType)]
    sizes = rows.select(*(F.octet_length(name).alias(name) for name in texts))
    sizes = sizes if others is None else sizes.unionByName(others.select(), allowMissingColumns=True)
    n_rows, *lengths = sizes.agg(F.count("*"), *map(F.max, texts), *map(F.sum, texts)).collect()[0]
    longest = sum(filter(None, lengths[: len(texts)])) + _CELL_BYTES * len(kinds)
    n_bytes = sum(filter(None, lengths[len(texts) :])) + _CELL_BYTES * len(kinds) * n_rows
    current = settings.get(FIRST_PARTITIONS, None) or settings.get("spark.sql.shuffle.partitions")
    settings.set(FIRST_PARTITIONS, max(int(current or 1), n_bytes // _PARTITION_BYTES))
    nested = {name for name, kind in kinds.items() if isinstance(kind, ArrayType | MapType | StructType)}
    if longest <= _SHORT_ROW and nested <= {OUTCOMES}:
        settings.set(BATCH_BYTES, 2**31 - 1)


def with_hashed_keys(events: DataFrame, history: History) -> DataFrame:
    """From the keys and the amount as the source has them."""

    def computed(function: partial, column: Column | str, kind: str) -> Column:
        def on_arrow(values: pa.Array) -> pa.Array:
            return pa.array(function(values))

        return F.arrow_udf(on_arrow, kind)(column)  # type: ignore[call-overload]

    hashed = {
        key_column(i): computed(partial(history.hasher.column, name=name), key_column(i), "long")
        for i, name in enumerate(history.keys)
    }
    amount = computed(partial(history.amounts), "_amount", "double") if history.amount else F.lit(np.nan)
    return events.withColumns(hashed | {AMOUNT: amount})


def with_measures(
    rows: DataFrame, history: History, lookups: Sequence[Lookup], others: DataFrame | None = None
) -> DataFrame:
    """`rows` and `others` have the log's columns, and together they are the log. Only `rows` are returned."""
    size_partitions_and_batches(rows, others)
    log = rows.select(log_columns(history)).where(F.col(OUTCOMES).isNotNull())
    others = others.select(log_columns(history)) if others is not None else None
    for lookup in lookups:
        # A row is both a question and an event, unless it asks under another key than it counts under.
        is_own, slot = lookup.of == lookup.by, key_column(lookup.by)
        stream = rows.withColumn("_asks", F.lit(True))
        for events in (each for each in (others, None if is_own else log) if each is not None):
            steering = F.col(key_column(lookup.of)).alias(slot), F.lit(False).alias("_asks")
            counted = events.select("_time", AMOUNT, OUTCOMES, *steering)
            stream = stream.unionByName(counted, allowMissingColumns=True)
        schema = StructType([*rows.schema.toNullable(), StructField(measures_column(lookup), BinaryType())])
        ordered = stream.repartition(slot).sortWithinPartitions(_by_bucket_and_time(slot))
        rows = ordered.mapInArrow(partial(_measured, lookup=lookup, names=schema.names), schema)
    return rows


def _by_bucket_and_time(key: str) -> Column:
    """Spark has a radix sort for one integer, which is several times as fast as comparing two columns."""
    limit = 2 ** (TIME_BITS - 1)  # 285 years either side of 1970
    time = F.least(F.greatest(F.unix_micros("_time"), F.lit(-limit)), F.lit(limit - 1)) + limit
    return F.shiftleft(F.shiftright(key, TIME_BITS), TIME_BITS) + time


def _measured(
    batches: Iterable[pa.RecordBatch], lookup: Lookup, names: list[str]
) -> Iterator[pa.RecordBatch]:
    from fraud_models.data.history.replay import Stream  # so that only jobs with history import Numba

    stream = Stream()
    for batch in filter(len, batches):
        key, amount, asks = (batch[name].to_numpy(False) for name in (key_column(lookup.by), AMOUNT, "_asks"))
        counts = (~asks | (lookup.of == lookup.by)) & batch[OUTCOMES].is_valid().to_numpy(False)
        time = read_times(batch["_time"], None, "_time")
        measures = stream.measure(key, time, amount, batch[OUTCOMES], asks=asks, counts=counts)
        cells = pa.Array.from_buffers(
            pa.binary(MEASURES_BYTES), len(measures), [None, pa.py_buffer(measures)]
        )
        kept = batch.select(names[:-1])
        kept = kept if asks.all() else kept.filter(asks)
        yield pa.record_batch([*kept.columns, cells.cast(pa.binary())], names=names)
