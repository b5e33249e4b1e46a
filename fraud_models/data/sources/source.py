"""A user's table: Delta, Parquet or CSV."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa

from fraud_models.config.spelling import ROW_NUMBERS
from fraud_models.data.sources.delimited import read_delimited
from fraud_models.errors import InputError, suggestion
from fraud_models.storage.delta import is_delta, open_delta, without_views
from fraud_models.storage.location import Location

Format = Literal["delta", "parquet", "csv"]


def format_of(name: str) -> Format | None:
    name = name.lower()
    if name.endswith((".parquet", ".pq")):
        return "parquet"
    return "csv" if name.removesuffix(".gz").endswith((".csv", ".tsv", ".psv", ".txt")) else None


@dataclass(frozen=True)
class Source:
    location: Location
    format: Format
    encoding: str
    keep_empty_rows: bool = False  # of a CSV file
    known_column: str | None = None  # one that a CSV file's header has

    @staticmethod
    def open(uri: str, encoding: str = "utf-8") -> "Source":
        location = Location(uri)
        if location.is_folder():
            return Source(location, "delta" if is_delta(location) else "parquet", encoding)
        if not location.is_file():
            raise InputError(f"There is no file or folder at {location}. Check the path.")
        if file_format := format_of(location.name):
            return Source(location, file_format, encoding)
        raise InputError(
            f"Cannot tell the format of {location} from its extension. Give a Delta table's folder, "
            "or save the table as .parquet, .csv, .tsv or .csv.gz."
        )

    @cached_property
    def delta(self) -> Any:
        """Opened once, so that every later read sees the same version."""
        with self._reading():
            return open_delta(self.location)

    @cached_property
    def version(self) -> str:
        if self.format == "delta":
            return f"Delta version {self.delta.version()} of table {self.delta.metadata().id}"
        # A copy or an archive can put the old modification time on new content, but not the time of change.
        local = self.location.is_local
        files = [
            (info.path, info.size, Path(info.path).stat().st_ctime_ns if local else info.mtime_ns)
            for info in self.location.files()
        ]
        digest = hashlib.sha256(repr(files).encode()).hexdigest()[:16]
        return f"{sum(size for _, size, _ in files):,} bytes, listing {digest}"

    @cached_property
    def schema(self) -> pa.Schema:
        with self._reading():
            schema = self._reader(None).schema
        if repeated := [name for name, n in Counter(schema.names).items() if n > 1]:
            raise InputError(f"{self.location} has two columns named {repeated[0]!r}. Rename one of them.")
        return schema

    @property
    def names(self) -> list[str]:
        """The columns, without the row numbers that pandas saves."""
        return [name for name in self.schema.names if name not in ROW_NUMBERS]

    def require(self, columns: Iterable[tuple[str, str]]) -> None:
        """`columns` pairs each column with the setting that names it."""
        for key, column in columns:
            if column not in self.schema.names:
                raise InputError(
                    f"{key} names the column {column!r}, which {self.location} does not have."
                    + suggestion(column, self.names)
                )

    def batches(self, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
        """The rows in the file's order. Every CSV column is text."""
        columns = list(columns or self.names)
        with self._reading():
            for batch in self._reader(columns):
                yield batch.select(columns)

    def _reader(self, columns: list[str] | None) -> pa.RecordBatchReader:
        if self.format == "csv":
            return read_delimited(
                self.location, self.encoding, keep_empty=self.keep_empty_rows, known_column=self.known_column
            )
        if self.format == "delta":
            in_order = {"datafusion.execution.target_partitions": "1"}  # parallel scans interleave at random
            reader = pa.RecordBatchReader.from_stream(self.delta.scan(columns, session_config=in_order))
            return reader.cast(without_views(reader.schema))
        from fraud_models.data.sources.parquet import read_parquet

        return read_parquet(self.location, columns)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (InputError, MemoryError):
            raise
        except Exception as error:  # each reader has errors of its own, with no common base
            reason = str(error).strip().splitlines()[0]
            raise InputError(f"Cannot read {self.location} as {self.format}: {reason}") from None
