"""CSV as people save it: any usual separator, a title above the header, blank rows.

Only the layout is worked out from the first rows. The rest is read strictly, so a broken row is an error
and never makes a lenient reader drop the rows above it.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fraud_models.config.spelling import MISSING_WORDS
from fraud_models.errors import InputError
from fraud_models.storage.location import Location

_SEPARATORS = ",;\t|"
_HEAD_LINES, _BLANK_BYTES = 200, 1024
_BLOCK_BYTES = 16 * 2**20
_DIGITS_ALONE = re.compile(r"\W*\d[\d\W]*([TEe][-+]?\d.*)?$")  # a number or a time
_SPARK_PART = re.compile(r"part-\d+-[\da-f]{8}-")
_SPARK_CELL = re.compile(rb'(?<![^,;\t|\n])"(?:[^"\\]|\\["\\])*+"(?![^,;\t|\r\n])')
_NO_NAMES = {*MISSING_WORDS, "-"} - {""}


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: list[str]
    n_lines: int  # up to and including the header
    consistent: bool  # most rows are as wide as the header


def read_delimited(
    file: Location, encoding: str, *, keep_empty: bool = False, known_column: str | None = None
) -> pa.RecordBatchReader:
    """Every column comes as text: what it means is decided once, for all formats, by the transform.

    A row of separators alone is a blank row, unless `keep_empty` makes it one whose values are all missing.
    `known_column` tells the header of a single column from a title, where its values hold separators.
    """
    with _explained(file, encoding), _lines(file, encoding, "strict") as text:
        head = list(islice(text, _HEAD_LINES))
        layout, line_end = _best_layout(head, file, known_column), "\r" if text.newlines == "\r" else "\n"
    # A column without a name is an index, or comes from a trailing separator.
    named = {str(i): name for i, name in enumerate(layout.header) if name}
    schema = pa.schema([(name, pa.string()) for name in named.values()])

    def rows() -> Iterator[pa.RecordBatch]:
        with _explained(file, encoding), _bytes(file) as stream:
            columns = [str(i) for i in range(len(layout.header))]
            for batch in pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    column_names=columns, skip_rows=layout.n_lines, encoding=encoding, block_size=_BLOCK_BYTES
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.separator,
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: "error" if row.text.strip(f" {_SEPARATORS}") else "skip",
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(columns, pa.string()),
                    include_columns=list(named),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            ):
                _refuse_swallowed_rows(batch, layout, line_end, file)
                yield (batch if keep_empty else _without_blank_rows(batch)).rename_columns(schema.names)

    has_rows = len(head) == _HEAD_LINES or any(map(str.strip, head[layout.n_lines :]))
    return pa.RecordBatchReader.from_batches(schema, rows() if has_rows else [])


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    blank = pa.scalar(True)
    for column in batch.columns:
        blank = pc.and_(blank, pc.utf8_is_space(column).fill_null(True))
        if not blank.true_count:
            return batch
    return batch.filter(pc.invert(blank))


def is_blank(file: Location) -> bool:
    with _bytes(file) as stream:
        start = stream.read(_BLANK_BYTES)
    return len(start) < _BLANK_BYTES and not start.strip()


def _bytes(file: Location) -> pa.NativeFile:
    gzipped = file.name.lower().endswith(".gz") and file.fs.get_file_info(file.path).size
    stream = file.fs.open_input_stream(file.path, "gzip" if gzipped else None)
    return pa.TransformInputStream(stream, _StandardQuotes()) if _SPARK_PART.match(file.name) else stream


class _StandardQuotes:
    """Inside a quoted cell, Spark puts a backslash before a quote or a backslash. The standard doubles the quote.

    Arrow's own escape character would also remove backslashes from unquoted cells, where Spark adds none.
    """

    def __init__(self) -> None:
        self._unfinished_line = b""

    def __call__(self, block: pa.Buffer) -> bytes:
        """An empty block ends the stream."""
        text = self._unfinished_line + block.to_pybytes()
        end = text.rfind(b"\n") + 1 if len(block) else len(text)
        text, self._unfinished_line = text[:end], text[end:]
        return _SPARK_CELL.sub(self._standard, text) if b"\\" in text else text

    @staticmethod
    def _standard(cell: re.Match[bytes]) -> bytes:
        return b"\\".join(piece.replace(b'\\"', b'""') for piece in cell[0].split(b"\\\\"))


def _lines(file: Location, encoding: str, errors: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(_bytes(file), encoding, errors)


def _best_layout(head: list[str], file: Location, known_column: str | None = None) -> _Layout:
    if "\x00" in "".join(head[:2])[:10]:  # as in the first bytes of every workbook, and of UTF-16
        raise InputError(
            f"{file} is not a text file in this encoding. If it is a workbook, export it as CSV. If it was saved "
            "as Unicode text, set data.encoding: utf-16 (in `score` and `drift`, --encoding)."
        )
    head = [line.removeprefix("\ufeff") for line in head]
    if not (layouts := [layout for separator in _SEPARATORS if (layout := _layout(head, separator))]):
        raise InputError(f"{file} is empty. It needs a header row and the data.")
    return max(
        layouts,
        key=lambda x: (known_column in x.header, len(x.header) > 1, x.consistent, -x.n_lines, len(x.header)),
    )


def _layout(head: list[str], separator: str) -> _Layout | None:
    """The header is the first row that fills more than half as many cells as the fullest: a title does not.

    In a narrow file a title may. A row of names follows it then, and it has a width of its own, begins like
    "Exported:", or would leave one of those names at the top of a column of numbers.
    """
    reader = csv.reader(head, delimiter=separator)
    rows = [(row, reader.line_num, sum(bool(cell.strip()) for cell in row)) for row in reader]
    if not (fullest := max((n_filled for *_, n_filled in rows), default=0)):
        return None

    def headed_by(least_filled: float) -> _Layout:
        row, n_lines = next((row, at) for row, at, n_filled in rows if n_filled >= least_filled)
        widths = [len(other) for other, at, filled in rows if filled and at >= n_lines]
        return _Layout(
            separator, [cell.strip() for cell in row], n_lines, widths.count(len(row)) > 0.8 * len(widths)
        )

    first, full = headed_by((fullest + 1) / 2), headed_by(fullest)
    if not full.consistent or any(map(_DIGITS_ALONE.match, full.header)):
        return first
    if not first.consistent or first.header[0].endswith(":"):
        return full
    rows_between = any(filled and first.n_lines < at < full.n_lines for _, at, filled in rows)
    if rows_between or not first.header[0] or _NO_NAMES & {cell.lower() for cell in full.header}:
        return first
    below = (row for row, at, _ in rows if at > full.n_lines and len(row) == len(full.header))
    numbers = ([bool(_DIGITS_ALONE.match(cell)) for cell in column] for column in zip(*below, strict=True))
    return full if any(sum(column) > len(column) / 2 for column in numbers) else first


def _refuse_swallowed_rows(batch: pa.RecordBatch, layout: _Layout, line_end: str, file: Location) -> None:
    """A stray quote makes one cell of the rows after it. Such a cell has about a row's separators on each line."""
    n_separators = len(layout.header) - 1
    for position, column in zip(map(int, batch.schema.names), batch.columns, strict=True):
        for cell in column.filter(pc.match_substring(column, line_end)).to_pylist():
            later = cell.partition(line_end)[2]
            n_rows = sum(bool(line.strip()) for line in later.splitlines())
            # The last of those rows is taken in at least as far as this column.
            if (
                n_rows
                and cell.count(layout.separator) >= 0.9 * n_rows * n_separators
                and later.count(layout.separator) >= 0.9 * ((n_rows - 1) * n_separators + position)
            ):
                raise InputError(
                    f"In {file}, the quote before {cell.splitlines()[0][:60]!r} is not closed on its row, and "
                    f"takes in the next {n_rows:,}. Remove or close it."
                )


@contextmanager
def _explained(file: Location, encoding: str) -> Iterator[None]:
    csv.field_size_limit(max(csv.field_size_limit(), _BLOCK_BYTES))
    try:
        yield
    except LookupError:
        raise InputError(
            f"There is no encoding {encoding!r}. Usual ones are utf-8, utf-16 and cp1252."
        ) from None
    except (UnicodeError, pa.ArrowInvalid, csv.Error) as error:
        if isinstance(error, UnicodeError) or "UTF8" in str(error):
            raise InputError(
                f"{file} is not {encoding} text{_first_undecodable(file, encoding)}. Set data.encoding (in `score` "
                "and `drift`, --encoding), such as cp1252 for Excel on Windows, or save the file as UTF-8."
            ) from None
        fix = "Every row needs as many fields as the header."
        if re.search("straddl|field limit", str(error)):
            fix = f"A row is longer than the limit of {_BLOCK_BYTES // 2**20} MB, or a quote is never closed."
        raise InputError(f"Cannot read {file} as CSV. {fix} The reader said: {str(error)[:300]}") from None


def _first_undecodable(file: Location, encoding: str) -> str:
    """Words that name its column and its value."""
    with suppress(UnicodeError, csv.Error), _lines(file, encoding, "replace") as text:
        head = list(islice(text, _HEAD_LINES))
        layout = _best_layout(head, file)
        for row in csv.reader(chain(head, text), delimiter=layout.separator):
            for name, cell in zip(layout.header, row, strict=False):
                if "\N{REPLACEMENT CHARACTER}" in cell:
                    return f": column {name!r} holds {cell[:60]!r}"
    return ""
