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
from functools import reduce
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fraud_models.errors import InputError
from fraud_models.workdir.location import Location

_SEPARATORS = ",;\t|"
_HEAD_LINES = 200
_BLOCK_BYTES = 16 * 2**20


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: list[str]
    n_lines: int  # up to and including the header
    consistent: bool  # most rows are as wide as the header


def read_delimited(file: Location, encoding: str, *, keep_empty: bool = False) -> pa.RecordBatchReader:
    """Every column comes as text: what it means is decided once, for all formats, by the transform.

    A row of separators alone is a blank row, unless `keep_empty` makes it one whose values are all missing.
    """
    with _explained(file, encoding), _lines(file, encoding, "strict") as text:
        head = list(islice(text, _HEAD_LINES))
        layout = _best_layout(head, file)
    # A column without a name is an index, or comes from a trailing separator.
    named = {str(i): name for i, name in enumerate(layout.header) if name}
    schema = pa.schema([(name, pa.string()) for name in named.values()])

    def rows() -> Iterator[pa.RecordBatch]:
        with _explained(file, encoding), file.fs.open_input_stream(file.path) as stream:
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
                _refuse_swallowed_rows(batch, layout, file)
                filled = reduce(pc.or_, [column.is_valid() for column in batch.columns])
                yield (batch if keep_empty else batch.filter(filled)).rename_columns(schema.names)

    return pa.RecordBatchReader.from_batches(
        schema, rows() if any(map(str.strip, head[layout.n_lines :])) else []
    )


def _lines(file: Location, encoding: str, errors: str) -> io.TextIOWrapper:
    return io.TextIOWrapper(file.fs.open_input_stream(file.path), encoding, errors)


def _best_layout(head: list[str], file: Location) -> _Layout:
    if "\x00" in "".join(head[:2])[:10]:  # as in the first bytes of every workbook, and of UTF-16
        raise InputError(
            f"{file} is not a text file in this encoding. If it is a workbook, export it as CSV. If it was saved "
            "as Unicode text, set data.encoding: utf-16."
        )
    head = [line.removeprefix("\ufeff") for line in head]
    if not (layouts := [layout for separator in _SEPARATORS if (layout := _layout(head, separator))]):
        raise InputError(f"{file} is empty. It needs a header row and the data.")
    return max(layouts, key=lambda x: (len(x.header) > 1, x.consistent, -x.n_lines, len(x.header)))


def _layout(head: list[str], separator: str) -> _Layout | None:
    """The header is the first row that fills more than half as many cells as the fullest: a title does not."""
    reader = csv.reader(head, delimiter=separator)
    rows = [(row, reader.line_num, sum(bool(cell.strip()) for cell in row)) for row in reader]
    fullest = max((n_filled for *_, n_filled in rows), default=0)
    for row, n_lines, n_filled in rows:
        if n_filled > fullest / 2:
            widths = [len(other) for other, at, filled in rows if filled and at >= n_lines]
            return _Layout(
                separator, [cell.strip() for cell in row], n_lines, widths.count(len(row)) > 0.8 * len(widths)
            )
    return None


def _refuse_swallowed_rows(batch: pa.RecordBatch, layout: _Layout, file: Location) -> None:
    """A stray quote makes one cell of the rows after it. Such a cell has about a row's separators on each line."""
    for column in batch.columns:
        for cell in column.filter(pc.match_substring(column, "\n")).to_pylist():
            n_rows = sum(bool(line.strip()) for line in cell.splitlines()[1:])
            if n_rows and cell.count(layout.separator) >= 0.9 * n_rows * (len(layout.header) - 1):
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
                f"{file} is not {encoding} text{_first_undecodable(file, encoding)}. Set data.encoding, such as "
                "cp1252 for Excel on Windows, or save the file as UTF-8."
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
