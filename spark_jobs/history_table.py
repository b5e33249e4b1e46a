"""A user's history table in the scoring job. Its rows are read by the same functions as in `tabfraud score`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

from fraud_models.bundle.raw import raw_batches
from fraud_models.data.derived.derivation import Derivation
from fraud_models.data.features.transform import column_labels
from fraud_models.data.history.settings import NO_OUTCOME, OUTCOMES, History, Lookup, Payments, key_column
from fraud_models.data.history.span import Span, warn_of_no_labels
from fraud_models.errors import InputError
from spark_jobs.history import AMOUNT, measures_column, unpacked, with_measures
from spark_jobs.read import named

_TIME = pa.timestamp("us", "UTC")


@dataclass(frozen=True)
class Log:
    history: History
    trained: Span
    payments: DataFrame

    @staticmethod
    def of(derivation: Derivation, table: DataFrame, outcomes: DataFrame | None = None) -> Log:
        history, span = derivation.history, derivation.span
        assert history and span  # noqa: PT018

        def read_payments(raw: pa.RecordBatch) -> dict[str, pa.Array]:
            payments = history.payments(raw)
            own = history.own_outcomes(raw, payments.time)
            return _columns(payments) | {
                "_id": pa.array(history.id_hashes(raw)),
                "_own": pa.array(own, mask=own == NO_OUTCOME),
            }

        def read_outcomes(raw: pa.RecordBatch) -> dict[str, pa.Array]:
            return {
                "_id": pa.array(history.id_hashes(raw, complete=False)),
                "_code": pa.array(history.listed_outcomes(raw)),
            }

        payments = _with_read(_plain(table, history.log_columns), history.log_columns, read_payments)
        payments = payments.dropDuplicates(["_id"]) if history.distinct_ids else payments
        coded = F.array_compact(F.array("_own"))
        if outcomes is not None:
            listed = _with_read(
                _plain(outcomes, history.outcome_columns), history.outcome_columns, read_outcomes
            )
            payments = payments.join(
                listed.groupBy("_id").agg(F.collect_list("_code").alias("_listed")), "_id", "left"
            )
            can_have_one = F.col("_own").isNotNull() | F.lit(not history.presumes_genuine)
            coded = F.coalesce(F.when(can_have_one, F.sort_array(F.concat(coded, "_listed"))), coded)
        kept = ["_time", AMOUNT, *map(key_column, range(len(history.keys)))]
        return Log(history, span, payments.select(*kept, coded.alias(OUTCOMES)).persist())

    def measuring(self, rows: DataFrame, names: list[str], lookups: Sequence[Lookup]) -> DataFrame:
        """Adds columns to rows whose own, in order, are the user's `names`."""
        history = self.history

        def read(raw: pa.RecordBatch) -> dict[str, pa.Array]:
            return _columns(history.payments(next(raw_batches(raw, history.columns))))

        rows = _with_read(rows, names, read).withColumn(OUTCOMES, F.lit(None).cast("array<long>"))
        times = F.min(F.unix_micros("_time")), F.max(F.unix_micros("_time"))
        logged, scored = (
            frame.agg(*times, F.max(F.size(OUTCOMES))).collect()[0] for frame in (self.payments, rows)
        )
        if logged[0] is None:
            raise InputError("The history table has no rows. Give the log of earlier payments.")
        if scored[0] is not None:
            self.trained.warn_of_table(*logged[:2], *scored[:2])
        if history.uses_labels and not logged[2]:
            warn_of_no_labels()
        return with_measures(rows, history, lookups, self.payments)


class Measured:
    """A past for rows that Spark has measured already. It hands out the `rest` of their batch in order."""

    rest: pa.RecordBatch

    def measure(self, lookups: Sequence[Lookup], payments: Payments) -> np.ndarray:
        rows, self.rest = self.rest[: len(payments.time)], self.rest[len(payments.time) :]
        return np.stack([unpacked(rows[measures_column(lookup)]) for lookup in lookups], axis=1)


def _columns(payments: Payments) -> dict[str, pa.Array]:
    keys = {key_column(i): pa.array(key) for i, key in enumerate(payments.keys.T)}
    return {
        "_time": pa.array(payments.time.astype(np.int64), _TIME),
        AMOUNT: pa.array(payments.amount),
        **keys,
    }


def _plain(table: DataFrame, names: list[str]) -> DataFrame:
    labels = column_labels(names, table.columns)
    return table.select(*(named(label).alias(f"c{i}") for i, label in enumerate(labels)))


def _with_read(
    rows: DataFrame, names: list[str], read: Callable[[pa.RecordBatch], dict[str, pa.Array]]
) -> DataFrame:
    """With the columns that `read` makes of each batch, which it sees under the user's `names`."""
    added = pa.record_batch(
        read(
            pa.RecordBatch.from_pylist([], to_arrow_schema(rows.schema, timezone="UTC")).rename_columns(names)
        )
    )

    def read_all(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            found = read(batch.rename_columns(names))
            yield pa.record_batch([*batch.columns, *found.values()], names=[*batch.schema.names, *found])

    return rows.mapInArrow(read_all, StructType([*rows.schema, *from_arrow_schema(added.schema)]))
