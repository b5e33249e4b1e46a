"""Scores a file or a Delta table, a batch at a time."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from fraud_models.bundle.bundle import Bundle
from fraud_models.errors import InputError
from fraud_models.sources.output import write_table
from fraud_models.sources.source import Source
from fraud_models.workdir.location import Location


def score_table(bundle: Bundle, source: Source, output: Location) -> int:
    """Writes each row's id and `score`, and returns how many. A model with no id numbers the rows from 1."""
    if output == source.location:
        raise InputError(f"The output would replace the input, {output}. Give it another name.")
    bundle.transform.require_columns(source.schema.names)
    id_column = bundle.id_column
    source.require([("The model's id", id_column)] if id_column else [])
    schema = pa.schema(
        [source.schema.field(id_column) if id_column else ("row", pa.int64()), ("score", pa.float64())]
    )

    def scored() -> Iterator[pa.RecordBatch]:
        n_done = 0
        for raw in source.batches(bundle.transform.names + ([id_column] if id_column else [])):
            ids = raw[id_column] if id_column else np.arange(n_done + 1, n_done + 1 + len(raw))
            yield pa.record_batch([ids, bundle.score(raw)], schema=schema)
            n_done += len(raw)

    return write_table(output, schema, scored())
