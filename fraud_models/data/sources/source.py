"""A user's table: Delta, Parquet or CSV."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from fraud_models.config.spelling import ROW_NUMBERS
from fraud_models.data.sources.delimited import read_delimited
from fraud_models.data.sources.delimited_parts import read_delimited_parts
from fraud_models.data.sources.folder import parts_of
from fraud_models.errors import InputError, suggestion
from fraud_models.storage.delta import is_delta, open_delta, without_views
from fraud_models.storage.location import Location

if TYPE_CHECKING:
    from fraud_models.data.sources.parquet import ParquetFiles

Format = Literal["delta", "parquet", "csv"]
_UNREADABLE_PART = re.compile(r"(?i)\.(json|orc|avro|[ctp]sv(?!(\.gz)?$))(\.\w+)?$")
# deltalake's words for a table feature that it lacks
_DELTA_FEATURE = re.compile(
    r"Unsupported table features required: \[(.+?)\]|Feature '(.+?)' is not supported|(?i:(catalog.?(?:managed|owned)))"
)


def format_of(name: str) -> Format | None:
    name = name.lower()
    if name.endswith((".parquet", ".pq")):
        return "parquet"
    return "csv" if name.removesuffix(".gz").endswith((".csv", ".tsv", ".psv", ".txt")) else None


def _format_of_parts(folder: Location) -> Format:
    """Hive's Parquet files have no extension."""
    parts = parts_of(folder)
    if not parts:
        raise InputError(f"The folder {folder} holds no data files. Check the path.")
    if unreadable := next(filter(_UNREADABLE_PART.search, parts), None):
        raise InputError(f"Cannot read {folder / unreadable}. Save the parts as .parquet, .csv or .csv.gz.")
    examples = {format_of(part) == "csv": part for part in parts}
    if len(examples) > 1:
        raise InputError(
            f"{folder} holds both {examples[True]} and {examples[False]}. A folder's files must be all CSV or "
            "all Parquet: move the others, or name one file."
        )
    return "csv" if True in examples else "parquet"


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
            return Source(location, "delta" if is_delta(location) else _format_of_parts(location), encoding)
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
    def parts(self) -> list[str] | None:
        """A plain folder's data files. None for a single file."""
        return parts_of(self.location) if self.location.is_folder() else None

    @cached_property
    def parquet(self) -> "ParquetFiles":
        from fraud_models.data.sources.parquet import ParquetFiles

        with self._reading():
            return ParquetFiles(self.location, self.parts)

    @cached_property
    def version(self) -> str:
        """As it was before the first read."""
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

    def require_unchanged(self) -> None:
        """Call it after the last read: what was read may mix two versions unless the source is still the first.

        A Delta table may have later versions, as long as it is the same table and keeps the files of this one.
        """
        version, now = self.version, replace(self)
        try:
            same = now.version == version or (self.format == "delta" and self._is_kept_by(now))
        except (InputError, OSError):
            same = False
        if not same:
            raise InputError(
                f"{self.location} changed while it was being read. Run the command again once it is whole, and "
                "leave it as it is until then. Only a Delta table can take new rows during a run."
            ) from None

    def _is_kept_by(self, later: "Source") -> bool:
        if later.delta.metadata().id != self.delta.metadata().id:
            return False
        with self._reading():
            superseded = set(self.delta.file_uris()) - set(later.delta.file_uris())
        return all(Location(uri).is_file() for uri in superseded)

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

    def approximate_rows(self) -> int:
        """Without reading them: as the metadata has it, or else from the files' sizes."""
        with self._reading():
            if self.format == "parquet":
                return self.parquet.n_rows()
            if self.format == "delta" and (n_rows := self.delta.count()):
                return n_rows
        files = self.location.files()
        n_cells = sum(info.size // (2 if info.extension in ("gz", "parquet") else 6) for info in files)
        return n_cells // len(self.schema)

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
        if self.format != "delta":  # whose files never change
            self.require_unchanged()

    def _reader(self, columns: list[str] | None) -> pa.RecordBatchReader:
        if self.format == "csv":
            read = partial(
                read_delimited,
                encoding=self.encoding,
                keep_empty=self.keep_empty_rows,
                known_column=self.known_column,
            )
            return (
                read_delimited_parts(self.location, self.parts, read) if self.parts else read(self.location)
            )
        if self.format == "delta":
            in_order = {"datafusion.execution.target_partitions": "1"}  # parallel scans interleave at random
            reader = pa.RecordBatchReader.from_stream(self.delta.scan(columns, session_config=in_order))
            return reader.cast(without_views(reader.schema))
        return self.parquet.read(columns or self.parquet.schema.names)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        plain = self.format != "delta"
        try:
            if plain:
                _ = self.version
            yield
        except Exception as error:  # each reader has errors of its own, with no common base
            if plain:
                self.require_unchanged()
            if isinstance(error, InputError | MemoryError):
                raise
            if not plain and (found := _DELTA_FEATURE.search(str(error))):
                feature = next(filter(None, found.groups()))
                raise InputError(
                    f"The Delta table {self.location} uses the table feature {feature[0].lower()}{feature[1:]}, "
                    "which tabfraud cannot read. Copy its rows to a Delta table without that feature, or to Parquet."
                ) from None
            reason = str(error).strip().splitlines()[0]
            raise InputError(f"Cannot read {self.location} as {self.format}: {reason}") from None
