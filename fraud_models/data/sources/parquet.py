"""A Parquet file, or a folder of them."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.dataset

from fraud_models.config.spelling import ROW_NUMBERS
from fraud_models.errors import InputError
from fraud_models.storage.location import Location

BATCH_ROWS = 32_768
_FOOTERS_AT_ONCE = 32


def read_parquet(location: Location, columns: list[str] | None) -> pa.RecordBatchReader:
    """Without `columns`, only the schema, whose columns every file must have."""
    dataset = _dataset(location)
    if columns is None:
        _refuse_unlike_files(dataset)
        return pa.RecordBatchReader.from_batches(dataset.schema, [])
    # A scanner of the whole would read far ahead of a slow consumer, and hold most of the file.
    groups = (group for file in dataset.get_fragments() for group in file.split_by_row_group())
    batches = (
        b for group in groups for b in group.to_batches(dataset.schema, columns, batch_size=BATCH_ROWS)
    )
    return pa.RecordBatchReader.from_batches(pa.schema(map(dataset.schema.field, columns)), batches)


def is_partitioned(location: Location) -> bool:
    return any(map(_partition_keys, _dataset(location).get_fragments()))


def _dataset(location: Location) -> pyarrow.dataset.Dataset:
    return pyarrow.dataset.dataset(location.path, filesystem=location.fs, partitioning="hive")


def _partition_keys(file: pyarrow.dataset.Fragment) -> list[str]:
    return list(pyarrow.dataset.get_partition_keys(file.partition_expression))


def _refuse_unlike_files(dataset: pyarrow.dataset.Dataset) -> None:
    """Arrow and Spark go by one file: they leave out what only others have, and read what those lack as missing."""

    def names(file: pyarrow.dataset.Fragment) -> set[str]:
        found = {*file.physical_schema.names, *_partition_keys(file)} if file.count_rows() else expected
        return found - set(ROW_NUMBERS)

    expected = set(dataset.schema.names) - set(ROW_NUMBERS)
    with ThreadPoolExecutor(_FOOTERS_AT_ONCE) as pool:
        for path, found in zip(dataset.files, pool.map(names, dataset.get_fragments()), strict=True):
            if found != expected:
                column = min(found ^ expected)
                raise InputError(
                    f"{path} {'has' if column in found else 'lacks'} the column {column!r}, unlike other files of "
                    "its folder. Save them with the same columns, or as one Delta table."
                )
