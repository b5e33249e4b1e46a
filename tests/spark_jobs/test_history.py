"""History features in Spark, against their definition."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from fraud_models.data.derived.derivation import Derivation
from fraud_models.data.erased import Erased
from fraud_models.data.history.settings import OUTCOMES
from fraud_models.data.history.span import Span
from spark_jobs.events import to_events
from spark_jobs.history import (
    FIRST_PARTITIONS,
    log_columns,
    measures_column,
    size_partitions_and_batches,
    unpacked,
    with_hashed_keys,
    with_measures,
)
from spark_jobs.history_table import Log
from spark_jobs.labels import with_delayed_labels, with_outcomes
from tests.history_support import MODES, assert_close, by_definition, data_for, history_for, random_log


@pytest.fixture
def small_batches(spark):
    before = spark.conf.get(key := "spark.sql.execution.arrow.maxRecordsPerBatch")
    spark.conf.set(key, 11)
    yield
    spark.conf.set(key, before)
    spark.catalog.clearCache()


@pytest.mark.parametrize("mode", MODES)
def test_the_table_job_and_the_scoring_job_give_the_defined_features(spark, small_batches, tmp_path, mode):
    (log, outcomes), data, history = random_log(4), data_for(mode), history_for(mode)
    traffic, listed = (
        spark.createDataFrame(pa.table(each.sample(frac=1, random_state=0))) for each in (log, outcomes)
    )

    def measured(frame, id_column):
        rows = frame.toArrow().combine_chunks().to_batches()[0]
        found = np.stack([unpacked(rows[measures_column(each)]) for each in history.lookups], axis=1)
        return found[np.argsort([int(name.split("-")[1]) for name in rows[id_column].to_pylist()])]

    events = to_events(traffic, data, [], Erased.open(str(tmp_path)))
    as_of = datetime(2025, 1, 1, tzinfo=UTC)
    events = (
        with_outcomes(events, listed, data, as_of) if data.outcomes else with_delayed_labels(events, data)
    )
    expected = by_definition(log, outcomes, mode)
    assert_close(
        measured(with_measures(with_hashed_keys(events, history), history, history.lookups), "id"), expected
    )

    table = Log.of(
        Derivation(history, Span(0, 0, np.inf)), traffic.union(traffic), listed if data.outcomes else None
    )
    assert_close(measured(table.measuring(traffic, traffic.columns, history.lookups), "id"), expected)


@pytest.mark.parametrize(
    ("n_rows", "before", "after"), [(0, 2, 2), (100, 2, 2), (2**23, 2, 4), (2**23, 200, 200)]
)
def test_a_large_log_gets_more_partitions_and_none_gets_fewer(spark, n_rows, before, after):
    session = spark.newSession()
    session.conf.set("spark.sql.shuffle.partitions", before)
    size_partitions_and_batches(session.range(n_rows))
    assert int(session.conf.get(FIRST_PARTITIONS)) == after


def test_the_rows_of_the_past_count_towards_the_partitions(spark):
    session, history = spark.newSession(), history_for(next(iter(MODES)))
    session.conf.set("spark.sql.shuffle.partitions", 2)

    def log(n_rows):
        return session.range(n_rows).select(*(F.col("id").alias(name) for name in log_columns(history)))

    def partitions(n_stored):
        rows, stored = (log(n).withColumns(columns) for n in (10, n_stored))
        with_measures(rows, history, history.lookups, stored)
        return int(session.conf.get(FIRST_PARTITIONS))

    columns = {"_time": F.timestamp_micros("_time"), OUTCOMES: F.array(OUTCOMES)}
    assert partitions(10) == 2
    assert partitions(2**23) >= 2**23 * 8 * len(log_columns(history)) / 2**25


def test_a_python_worker_reaches_the_jvm_over_a_unix_socket(spark):
    """Over TCP, a large log can leave both waiting forever."""

    def socket_families(batches):
        import socket

        import psutil

        list(batches)
        families = [each.family for each in psutil.Process().net_connections("all")]
        yield pa.record_batch({"is_unix": [family == socket.AF_UNIX for family in families]})

    found = spark.range(1, numPartitions=1).mapInArrow(socket_families, "is_unix boolean").collect()
    assert {row.is_unix for row in found} == {True}
