"""History features in Spark, against their definition."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from fraud_models.data.derived.derivation import Derivation
from fraud_models.data.erased import Erased
from fraud_models.data.history.span import Span
from spark_jobs.events import to_events
from spark_jobs.history import measures_column, unpacked, with_hashed_keys, with_measures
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
