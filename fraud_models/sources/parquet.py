"""A Parquet file, or a folder of them."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.dataset

from fraud_models.errors import InputError
from fraud_models.workdir.location import Location

BATCH_ROWS = 32_768
_FOOTERS_AT_ONCE = 32


def read_parquet(location: Location, columns: list[str] | None) -> pa.RecordBatchReader:
    """Without `columns`, only the schema, which every file must share."""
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

    def storage(file: pyarrow.dataset.Fragment) -> dict[str, str]:
        stored = {column.path: column.physical_type for column in file.metadata.schema}
        return dict.fromkeys(_partition_keys(file), "a folder's name") | stored

    with ThreadPoolExecutor(_FOOTERS_AT_ONCE) as pool:
        stored = pool.map(storage, dataset.get_fragments())
        first = next(stored, {})
        for path, other in zip(dataset.files[1:], stored, strict=True):
            if other != first:
                column, _ = min(first.items() ^ other.items())
                raise InputError(
                    f"Column {column!r} is {first.get(column, 'absent')} in {dataset.files[0]}, but "
                    f"{other.get(column, 'absent')} in {path}. A folder's files need the same columns and types. "
                    "Save them alike, or as one Delta table."
                )
