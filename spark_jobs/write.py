"""Applies the transform and the weights on the executors, and writes a Delta table."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DoubleType, FloatType, IntegerType, StringType, StructField, StructType

from fraud_models.batch import feature_matrix
from fraud_models.config.schema import Data
from fraud_models.errors import InputError
from fraud_models.features.transform import FeatureTransform
from fraud_models.selection.weights import Events, Selection
from fraud_models.workdir.location import Location
from fraud_models.workdir.tables import SPLITS, TABLES
from spark_jobs.census import Census
from spark_jobs.events import number_columns, raw_column
from spark_jobs.fit import raw_features
from spark_jobs.read import spark_uri

CELLS_PER_FILE = 12_000_000
_CARRIED = ("id", "label", "split", "_key", "_time", "_entity", "_blocked", "_mature", "_segment")


@dataclass(frozen=True)
class Encoder:
    """From events to the rows of a table. Spark ships it to the executors."""

    data: Data
    features: list[str]
    transform: FeatureTransform
    selections: dict[str, Selection]  # by split

    def check_numbers(self, events: DataFrame) -> None:
        """Reads every number that could be at fault, so that no table is written before a refusal."""
        numerical = {feature.name for feature in self.transform.numerical}
        columns = {raw_column(i): name for i, name in enumerate(self.features) if name in numerical}
        columns = {
            column: name
            for column, name in (columns | number_columns(self.data)).items()
            if column == "_logged" or isinstance(events.schema[column].dataType, StringType)
        }

        def check(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for column, name in columns.items():
                    values = self.transform.notation.numbers(batch[column], name)
                    if column == "_logged":
                        _check_probabilities(values[batch["label"].is_valid().to_numpy(False)], name)
            yield from ()

        if columns:
            events.select("label", *columns).mapInArrow(check, "nothing int").count()

    def encode(self, events: DataFrame) -> DataFrame:
        carried = [events.schema[column] for column in _CARRIED if column in events.columns]
        numbers = number_columns(self.data)
        schema = StructType(
            [StructField(field.name, field.dataType) for field in carried[:3]]
            + [StructField("weight", DoubleType())]
            + [StructField(feature.column, FloatType()) for feature in self.transform.numerical]
            + [StructField(feature.column, IntegerType()) for feature in self.transform.categorical]
            + [StructField(field.name, field.dataType) for field in carried[3:]]
            + [StructField(column, DoubleType()) for column in numbers]
        )
        names = schema.names

        def encode_all(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            return (self._encode(batch, names) for batch in batches)

        used = [raw_column(i) for i, name in enumerate(self.features) if name in self.transform.names]
        return events.select(*(field.name for field in carried), *numbers, *used).mapInArrow(
            encode_all, schema
        )

    def _encode(self, events: pa.RecordBatch, names: list[str]) -> pa.RecordBatch:
        numbers, codes = self.transform.apply(raw_features(events, self.features))
        made = dict(zip(self.transform.columns, [*numbers.T, *codes.T], strict=True))
        for column, name in number_columns(self.data).items():
            made[column] = self.transform.notation.numbers(events[column], name)
        made["weight"] = np.full(len(events), np.nan)
        if events["label"].null_count == 0:
            key, blocked = (events[column].to_numpy(zero_copy_only=False) for column in ("_key", "_blocked"))
            matrix = feature_matrix(numbers, codes)
            selection = self.selections[events["split"][0].as_py()]  # a partition holds one split
            made["weight"] = selection.weights(Events(matrix, key, blocked, made.get("_logged")))
        columns = [pa.array(made[name], from_pandas=True) if name in made else events[name] for name in names]
        return pa.record_batch(columns, names=names)


def _check_probabilities(values: np.ndarray, name: str) -> None:
    if len(wrong := values[~((values > 0) & (values <= 1))]):
        raise InputError(
            f"data.label_probability column {name!r} holds {wrong[0]} on a labelled row. "
            "Each needs a value above 0 and at most 1."
        )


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

    def write(table: str) -> int:
        counts = {split: census.count(table=table, split=split) for split in splits}
        chosen = in_key_order(events.where(F.col("_table") == table), counts)
        write_table(encoder.encode(chosen), folder / table, since=since)
        return DeltaTable((folder / table).uri).version()

    # Much of a Delta write is planning and logging, which leaves cores idle for the other two.
    with ThreadPoolExecutor(len(TABLES)) as pool:
        return dict(zip(TABLES, pool.map(write, TABLES), strict=True))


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
