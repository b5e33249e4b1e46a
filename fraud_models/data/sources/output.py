"""Writes a table for the user, as Parquet or CSV. It appears whole or not at all."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from fraud_models.data.features.parsing import NUMBER, is_text
from fraud_models.data.sources.source import format_of
from fraud_models.errors import InputError
from fraud_models.storage.location import Location


def write_table(file: Location, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> int:
    """Returns the number of rows."""
    n_rows = 0
    with table_writer(file, schema) as write:
        for batch in batches:
            write(batch)
            n_rows += len(batch)
    return n_rows


@contextmanager
def table_writer(file: Location, schema: pa.Schema) -> Iterator[Any]:
    """Gives a function that takes the next batch."""
    name = file.name.lower()
    if format_of(name) is None or file.is_folder():
        raise InputError(f"The output {file} must be a file whose name ends in .parquet, .csv or .tsv.")
    with ExitStack() as stack:
        stream = stack.enter_context(file.replacing())
        if format_of(name) == "parquet":
            yield stack.enter_context(pyarrow.parquet.ParquetWriter(stream, schema)).write_batch
            return
        for field in schema:
            kind = field.type.storage_type if isinstance(field.type, pa.BaseExtensionType) else field.type
            if pa.types.is_nested(kind) or "binary" in str(kind):
                raise InputError(
                    f"CSV cannot hold column {field.name!r}, of type {field.type}. Write .parquet."
                )
        if name.endswith(".gz"):
            stream = stack.enter_context(pa.CompressedOutputStream(stream, "gzip"))
        separator = {"tsv": "\t", "psv": "|"}.get(name.removesuffix(".gz")[-3:], ",")
        options = pyarrow.csv.WriteOptions(delimiter=separator)
        header = _defused_batch(pa.RecordBatch.from_pylist([], schema)).schema
        writer = stack.enter_context(pyarrow.csv.CSVWriter(stream, header, write_options=options))
        yield lambda batch: writer.write_batch(_defused_batch(batch))


def _defused_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = [
        _defused(column.cast(pa.string())) if is_text(column.type) else column for column in batch.columns
    ]
    return pa.record_batch(columns, names=_defused(pa.array(batch.schema.names)).to_pylist())


def _defused(text: pa.Array) -> pa.Array:
    """An apostrophe goes before text that a spreadsheet would run as a formula."""
    marked = pc.replace_substring_regex(text, r"^(\s*[=+\-@]|[\t\r])", r"'\1")
    return pc.if_else(pc.match_substring_regex(text, NUMBER), text, marked)
