"""A Parquet file, or a folder of them."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.dataset

from fraud_models.config.spelling import ROW_NUMBERS
from fraud_models.errors import InputError
from fraud_models.storage.location import Location

BATCH_ROWS = 32_768
_FOOTERS_AT_ONCE = 32
_ALIKE = {  # Parquet stores each as its value here
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
}


class ParquetFiles:
    """Every file must have the same columns. Each is read in a type that holds the values of all files."""

    def __init__(self, location: Location, parts: list[str] | None) -> None:
        """`parts` are the files to read, if `location` is a folder."""
        self._dataset = pyarrow.dataset.dataset(
            location.path if parts is None else [f"{location.path}/{part}" for part in parts],
            format="parquet",
            filesystem=location.fs,
            partitioning="hive",
            partition_base_dir=location.path,
        )
        self._files = list(self._dataset.get_fragments())
        self.is_partitioned = any(map(_partition_keys, self._files))
        stored = self._stored_types()
        self.schema = pa.schema(
            _common_field(field, stored.get(field.name, {})) for field in self._dataset.schema
        )
        self.converted = [  # the columns that some file stores in another type than `schema` has
            field.name for field in self.schema if set(stored.get(field.name, ())) - {_as_stored(field.type)}
        ]

    def n_rows(self) -> int:
        return sum(file.count_rows() for file in self._files)

    def read(self, columns: list[str]) -> pa.RecordBatchReader:
        # A scanner of the whole would read far ahead of a slow consumer, and hold most of the file.
        groups = (group for file in self._files if file.count_rows() for group in file.split_by_row_group())
        batches = (
            b for group in groups for b in group.to_batches(self.schema, columns, batch_size=BATCH_ROWS)
        )
        return pa.RecordBatchReader.from_batches(pa.schema(map(self.schema.field, columns)), batches)

    def _stored_types(self) -> dict[str, dict[pa.DataType, str]]:
        """Each column's types, with the first file that has each.

        Arrow and Spark go by one file: they leave out what only others have, and read what those lack as missing.
        """
        expected = set(self._dataset.schema.names) - set(ROW_NUMBERS)
        stored: dict[str, dict[pa.DataType, str]] = {name: {} for name in expected}
        with ThreadPoolExecutor(_FOOTERS_AT_ONCE) as pool:
            schemas = pool.map(lambda file: file.physical_schema if file.count_rows() else None, self._files)
            for file, schema in zip(self._files, schemas, strict=True):
                if schema is None:
                    continue
                keys = _partition_keys(file)
                if (found := {*schema.names, *keys} - set(ROW_NUMBERS)) != expected:
                    column = min(found ^ expected)
                    raise InputError(
                        f"{file.path} {'has' if column in found else 'lacks'} the column {column!r}, unlike other "
                        "files of its folder. Save them with the same columns, or as one Delta table."
                    )
                for field in schema:
                    if field.name in stored and field.name not in keys:
                        stored[field.name].setdefault(_as_stored(field.type), file.path)
        return stored


def _partition_keys(file: pyarrow.dataset.Fragment) -> list[str]:
    return list(pyarrow.dataset.get_partition_keys(file.partition_expression))


def _as_stored(kind: pa.DataType) -> pa.DataType:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return _ALIKE.get(kind, kind)


def _common_field(first: pa.Field, stored: dict[pa.DataType, str]) -> pa.Field:
    """Integers beside floats become floats. Half floats are widened, as Spark and most of Arrow cannot use them."""
    kinds = [pa.float32() if pa.types.is_float16(kind) else kind for kind in stored]
    if not kinds or kinds == [_as_stored(first.type)]:
        return first
    try:
        return pa.unify_schemas([pa.schema({first.name: k}) for k in kinds], promote_options="permissive")[0]
    except pa.ArrowException:
        found = " and ".join(f"{kind} in {path}" for kind, path in stored.items())
        raise InputError(
            f"The files of a folder need the same types, but column {first.name!r} is {found}. "
            "Save them with one type, or as one Delta table."
        ) from None
