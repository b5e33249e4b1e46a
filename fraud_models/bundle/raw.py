"""The forms in which callers hold raw rows, as Arrow batches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fraud_models.data.features.transform import as_column, column_labels
from fraud_models.errors import InputError

_BATCH_ROWS = 65_536
_MAPPINGS, _SCALARS = (dict, Mapping), {float, int, str, bool, type(None)}  # the quick checks come first


def is_row(rows: Any) -> bool:
    """A dict is one row, unless all its values are columns."""
    if not isinstance(rows, _MAPPINGS):
        return False
    for value in rows.values():
        if type(value) in _SCALARS or not (isinstance(value, list | tuple) or np.ndim(value)):
            return True
    return not rows


def is_frame(rows: Any) -> bool:
    """Without importing pandas."""
    return hasattr(rows, "iloc") and hasattr(rows, "columns")


def is_polars(rows: Any) -> bool:
    return type(rows).__module__.startswith("polars.dataframe")


def _labels(needed: Sequence[str], present: Sequence[Any]) -> list[Any]:
    labels, texts = column_labels(needed, present), [str(label) for label in present]
    if len(set(texts)) < len(texts) and (twice := [n for n in map(str, labels) if texts.count(n) > 1]):
        raise InputError(f"There are two columns named {twice[0]!r}. Drop one of them.")
    return labels


def raw_batches(rows: Any, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """The named columns, in at least one batch."""
    table = _table(rows, names)
    for start in range(0, max(len(table), 1), _BATCH_ROWS):
        part = table.slice(start, _BATCH_ROWS)
        columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in part.columns]
        yield pa.record_batch(columns, names=list(names))


def _table(rows: Any, names: Sequence[str]) -> pa.Table:
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return pa.table(rows.select(_labels(names, rows.schema.names)))
    if is_polars(rows):
        return rows[_labels(names, rows.columns)].to_arrow()
    if is_frame(rows):
        return pa.table([as_column(rows[label]) for label in _labels(names, list(rows.columns))], list(names))
    if is_row(rows):
        rows = [rows]
    if isinstance(rows, Mapping):
        labels = _labels(names, list(rows))
        if len(lengths := {len(rows[label]) for label in labels}) > 1:
            raise InputError(f"The columns must have one length, got {sorted(lengths)}.")
        return pa.table([as_column(rows[label]) for label in labels], list(names))
    if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        if any(_labels(names, keys) != list(names) for keys in {tuple(row) for row in rows}):
            rows = [dict(zip(names, map(row.get, _labels(names, list(row))), strict=True)) for row in rows]
        return pa.table({name: as_column([row[name] for row in rows]) for name in names})
    raise InputError(
        f"Rows must be a dict, a list of dicts, a pandas or polars frame or an Arrow table, got {type(rows).__name__}."
    )
