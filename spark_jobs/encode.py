"""Applies the transform and the weights on the executors."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import DoubleType, FloatType, IntegerType, StringType, StructField, StructType

from fraud_models.config.schema import Data
from fraud_models.data.batch import feature_matrix
from fraud_models.data.checks.heavy_rows import Heaviest
from fraud_models.data.features.transform import FeatureTransform
from fraud_models.data.selection.weights import Events, Selection
from fraud_models.errors import InputError
from spark_jobs.events import number_columns, raw_column
from spark_jobs.fit import raw_features

_CARRIED = ("id", "label", "split", "_key", "_time", "_entity", "_blocked", "_mature", "_segment")


@dataclass(frozen=True)
class Encoder:
    """From events to the rows of a table. Spark ships it to the executors."""

    data: Data
    features: list[str]
    transform: FeatureTransform
    selections: dict[str, Selection]  # by split
    selection_transform: FeatureTransform | None = (
        None  # that of the selection model, if `transform` has grown since
    )

    def check_numbers(self, events: DataFrame) -> list[Heaviest]:
        """Reads every number that could be at fault, so that no table is written before a refusal.

        Where the probability of a label is logged, the same pass returns the heaviest rows.
        """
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
                    values = self.transform.raw_numbers(batch[column], name)
                    if column == "_logged" and (labelled := batch["label"].is_valid()).true_count:
                        probabilities = values[labelled.to_numpy(False)]
                        _check_probabilities(probabilities, name)
                        found = Heaviest.among(batch.filter(labelled), self._capped(1 / probabilities))
                        yield pa.RecordBatch.from_pylist(list(map(asdict, found)))

        if not columns:
            return []
        schema = "split string, label long, id string, weight double, total double"
        found = events.select("split", "label", "id", *columns).mapInArrow(check, schema)
        return [Heaviest(*row) for row in found.collect()]

    def _capped(self, weights: np.ndarray) -> np.ndarray:
        return np.minimum(weights, self.data.max_weight or np.inf)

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
        numbers, codes = self.transform.apply(raw := raw_features(events, self.features))
        made = dict(zip(self.transform.columns, [*numbers.T, *codes.T], strict=True))
        for column, name in number_columns(self.data).items():
            made[column] = self.transform.notation.numbers(events[column], name)
        made["weight"] = np.full(len(events), np.nan)
        if len(events) and events["label"].null_count == 0:
            key, blocked = (events[column].to_numpy(zero_copy_only=False) for column in ("_key", "_blocked"))
            matrix = feature_matrix(
                *(self.selection_transform.apply(raw) if self.selection_transform else (numbers, codes))
            )
            logged, splits = made.get("_logged"), events["split"].dictionary_encode()
            ends = np.append(np.flatnonzero(np.diff(splits.indices.to_numpy())) + 1, len(events))
            for rows in map(slice, np.append(0, ends), ends):  # the rows come sorted by split
                known = Events(
                    matrix[rows], key[rows], blocked[rows], None if logged is None else logged[rows]
                )
                made["weight"][rows] = self._capped(
                    self.selections[splits[int(rows.start)].as_py()].weights(known)
                )
        columns = [pa.array(made[name], from_pandas=True) if name in made else events[name] for name in names]
        return pa.record_batch(columns, names=names)


def _check_probabilities(values: np.ndarray, name: str) -> None:
    if len(wrong := values[~((values > 0) & (values <= 1))]):
        raise InputError(
            f"data.label_probability column {name!r} holds {wrong[0]} on a labelled row. "
            "Each needs a value above 0 and at most 1."
        )
