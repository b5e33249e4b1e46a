"""A folder of CSV files, as Spark writes one."""

from collections.abc import Callable, Iterator

import pyarrow as pa

from fraud_models.data.sources.delimited import is_blank
from fraud_models.data.sources.folder import partition_values
from fraud_models.errors import InputError
from fraud_models.storage.location import Location


def read_delimited_parts(
    folder: Location, parts: list[str], read: Callable[[Location], pa.RecordBatchReader]
) -> pa.RecordBatchReader:
    """Each part that is not empty has a header with the same columns. A partition's value is text, like the rest."""
    filled = [part for part in parts if not is_blank(folder / part)]
    if not filled:
        raise InputError(f"The files in {folder} are empty. They need a header row and the data.")

    def names(part: str) -> list[str]:
        own = read(folder / part).schema.names
        return own + [key for key in partition_values(part) if key not in own]

    expected = names(filled[0])
    for part in filled[1:]:
        if sorted(found := names(part)) != sorted(expected):
            column = min(set(found) ^ set(expected) or found)
            raise InputError(
                f"{folder / part} {'has' if column in found else 'lacks'} the column {column!r}, unlike "
                f'{filled[0]}. Each file needs the same header: in Spark, write with .option("header", True).'
            )

    def rows() -> Iterator[pa.RecordBatch]:
        for part in filled:
            for batch in read(folder / part):
                for key, value in partition_values(part).items():
                    if key not in batch.schema.names:
                        batch = batch.append_column(key, pa.repeat(pa.scalar(value, pa.string()), len(batch)))
                yield batch.select(expected)

    return pa.RecordBatchReader.from_batches(pa.schema([(name, pa.string()) for name in expected]), rows())
