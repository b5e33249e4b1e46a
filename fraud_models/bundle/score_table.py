"""Scores or embeds a file or a Delta table, a batch at a time."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from fraud_models.bundle.bundle import Bundle, free_name
from fraud_models.data.features.transform import column_labels
from fraud_models.data.sources.output import write_table
from fraud_models.data.sources.source import Source
from fraud_models.errors import InputError
from fraud_models.storage.location import Location

_ROW = "row"


def check_apart(table: Location, output: Location) -> None:
    here, there = f"{table}/", f"{output}/"
    if here.startswith(there) or there.startswith(here):
        raise InputError(f"The output would replace or mix with the input, {table}. Put it elsewhere.")


def columns_to_read(
    bundle: Bundle, source: Source, output: Location, needed: list[str] | None = None
) -> list[str]:
    """Refuses a source that lacks one of them, and an output that would harm the source."""
    check_apart(source.location, output)
    ids = [bundle.id_column] if bundle.id_column else []
    columns = column_labels(needed or bundle.columns, source.schema.names)
    source.require(("The model's id", column) for column in ids)
    return list(dict.fromkeys(ids + columns))


def score_table(bundle: Bundle, source: Source, output: Location, *, reasons: bool = False) -> int:
    """Writes each row's id and decision, and returns how many."""
    schema = bundle.decided_schema(reasons=reasons, beside=[bundle.id_column or _ROW])
    return _write(bundle, source, output, schema, lambda raw: bundle.decide(raw, reasons=reasons).columns)


def embed_table(bundle: Bundle, source: Source, output: Location) -> int:
    """Writes each row's id and embedding, and returns how many."""

    def embedded(raw: pa.RecordBatch) -> list[pa.Array]:
        found = bundle.embed(raw)
        return [pa.ListArray.from_arrays(np.arange(len(found) + 1) * found.shape[1], found.ravel())]

    name = free_name("embedding", [bundle.id_column or _ROW])
    return _write(
        bundle, source, output, pa.schema([(name, pa.list_(pa.float32()))]), embedded, bundle.deriving.columns
    )


def _write(
    bundle: Bundle,
    source: Source,
    output: Location,
    schema: pa.Schema,
    compute: Callable[[pa.RecordBatch], list[pa.Array]],
    needed: list[str] | None = None,
) -> int:
    """A model with no id numbers the rows from 1."""
    columns, id_column = columns_to_read(bundle, source, output, needed), bundle.id_column
    source = source if id_column else replace(source, keep_empty_rows=True)  # or the numbers would shift
    schema = schema.insert(0, source.schema.field(id_column) if id_column else pa.field(_ROW, pa.int64()))

    def computed() -> Iterator[pa.RecordBatch]:
        n_done = 0
        for raw in source.batches(columns):
            ids = raw[id_column] if id_column else np.arange(n_done + 1, n_done + 1 + len(raw))
            yield from pa.table([ids, *compute(raw)], schema=schema).to_batches()
            n_done += len(raw)

    return write_table(output, schema, computed())
