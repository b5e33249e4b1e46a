"""Applies the transform and the weights on the executors."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import (
    DoubleType,
    FloatType,
    IntegerType,
    LongType,
    StringType,
    StructField,
    StructType,
)

from fraud_models.config.schema import Data
from fraud_models.data.batch import feature_matrix
from fraud_models.data.checks.heavy_rows import Heaviest
from fraud_models.data.features.transform import FeatureTransform
from fraud_models.data.history.settings import OUTCOMES, key_column
from fraud_models.data.selection.weights import Events, Selection
from fraud_models.errors import InputError
from spark_jobs.derive import Deriver, raw_features
from spark_jobs.events import number_columns, raw_column

_CARRIED = ("id", "label", "split", "_key", "_time", "_entity", "_blocked", "_mature", "_segment")


@dataclass(frozen=True)
class Encoder:
    """From events to the rows of a table. Spark ships it to the executors."""

    data: Data
    features: list[str]
    transform: FeatureTransform
    selections: dict[str, Selection]  # by split
    # That of the selection model, if `transform` has grown since.
    selection_transform: FeatureTransform | None = None
    deriver: Deriver = field(default_factory=Deriver)

    def check_numbers(self, events: DataFrame) -> list[Heaviest]:
        """Reads every number and time that could be at fault, so that no table is written before a refusal.

        Where the probability of a label is logged, the same pass returns the heaviest rows.
        """
        numerical = {feature.name for feature in self.transform.numerical}
        columns = {raw_column(i): name for i, name in enumerate(self.features) if name in numerical}
        columns = {
            column: name
            for column, name in (columns | number_columns(self.data)).items()
            if column == "_logged" or isinstance(events.schema[column].dataType, StringType)
        }

        derivation = self.deriver.derivation
        times = [raw_column(self.features.index(name)) for name in derivation.times]

        def check(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                if times:
                    derivation.of_times(raw_features(batch, self.features), np.zeros(len(batch)))
                for column, name in columns.items():
                    values = self.transform.raw_numbers(batch[column], name)
                    if column == "_logged" and (labelled := batch["label"].is_valid()).true_count:
                        probabilities = values[labelled.to_numpy(False)]
                        _check_probabilities(probabilities, name)
                        found = Heaviest.among(batch.filter(labelled), self._capped(1 / probabilities))
                        yield pa.RecordBatch.from_pylist(list(map(asdict, found)))

        if not columns and not times:
            return []
        schema = "split string, label long, id string, weight double, total double"
        found = events.select("split", "label", "id", *columns, *times).mapInArrow(check, schema)
        return [Heaviest(*row) for row in found.collect()]

    def _capped(self, weights: np.ndarray) -> np.ndarray:
        return np.minimum(weights, self.data.max_weight or np.inf)

    def encode(self, events: DataFrame) -> DataFrame:
        deriver, of_history = self.deriver, map(key_column, range(len(self.data.history)))
        for_later = [*of_history, OUTCOMES] if self.data.history or deriver.stored else []
        carried = [events.schema[column] for column in (*_CARRIED, *for_later) if column in events.columns]
        numbers = number_columns(self.data)
        schema = StructType(
            [StructField(each.name, each.dataType) for each in carried[:3]]
            + [StructField("weight", DoubleType())]
            + [StructField(feature.column, FloatType()) for feature in self.transform.numerical]
            + [StructField(feature.column, IntegerType()) for feature in self.transform.categorical]
            + [StructField(each.name, each.dataType) for each in carried[3:]]
            + [StructField(column, DoubleType()) for column in numbers]
            + [StructField(column, LongType()) for column in deriver.stored]
        )
        names = schema.names

        def encode_all(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            return (self._encode(batch, names) for batch in batches)

        needed = {*self.transform.names, *deriver.derivation.sources}
        used = [raw_column(i) for i, name in enumerate(self.features) if name in needed]
        read = events.select(*(each.name for each in carried), *numbers, *used, *deriver.columns)
        return read.mapInArrow(encode_all, schema)

    def _encode(self, events: pa.RecordBatch, names: list[str]) -> pa.RecordBatch:
        numbers, codes = self.transform.apply(raw := self.deriver.raw(events, self.features))
        made = dict(zip(self.transform.columns, [*numbers.T, *codes.T], strict=True))
        for column, name in number_columns(self.data).items():
            made[column] = self.transform.notation.numbers(events[column], name)
        if stored := self.deriver.stored:
            cells = self.deriver.derivation.tallied_cells(raw, self.deriver.notation)
            made |= dict(zip(stored, cells.T, strict=True))
        made["weight"] = np.full(len(events), np.nan)
        if len(events) and events["label"].null_count == 0:
            key, blocked = (events[column].to_numpy(zero_copy_only=False) for column in ("_key", "_blocked"))
            matrix = feature_matrix(
                *(self.selection_transform.apply(raw) if self.selection_transform else (numbers, codes))
            )
            logged, splits = made.get("_logged"), events["split"].dictionary_encode()
            ends = np.append(np.flatnonzero(np.diff(splits.indices.to_numpy())) + 1, len(events))
            for rows in map(slice, np.append(0, ends), ends, strict=False):  # the rows come sorted by split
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
