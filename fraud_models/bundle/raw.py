"""The forms in which callers hold raw rows, as Arrow batches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fraud_models.data.features.transform import as_column, require_columns
from fraud_models.errors import InputError

_BATCH_ROWS = 65_536


def is_row(rows: Any) -> bool:
    """A dict is one row, unless all its values are columns."""
    return isinstance(rows, Mapping) and not (
        rows and all(isinstance(value, list | tuple) or np.ndim(value) for value in rows.values())
    )


def is_frame(rows: Any) -> bool:
    """Without importing pandas."""
    return hasattr(rows, "iloc") and hasattr(rows, "columns")


def _require(needed: Sequence[str], present: Sequence[Any]) -> None:
    require_columns(needed, present)
    if len(set(present)) < len(present) and (twice := [n for n in needed if present.count(n) > 1]):
        raise InputError(f"There are two columns named {twice[0]!r}. Drop one of them.")


def raw_batches(rows: Any, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """The named columns, in at least one batch."""
    table = _table(rows, names)
    for start in range(0, max(len(table), 1), _BATCH_ROWS):
        part = table.slice(start, _BATCH_ROWS)
        columns = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in part.columns]
        yield pa.record_batch(columns, names=list(names))


def _table(rows: Any, names: Sequence[str]) -> pa.Table:
    if isinstance(rows, pa.Table | pa.RecordBatch):
        _require(names, rows.schema.names)
        return pa.table(rows.select(names))
    if is_frame(rows):
        labels = [str(label) for label in rows.columns]  # as a file would have saved them
        _require(names, labels)
        return pa.table({name: as_column(rows[rows.columns[labels.index(name)]]) for name in names})
    if is_row(rows):
        rows = [rows]
    if isinstance(rows, Mapping):
        _require(names, list(rows))
        if len(lengths := {len(rows[name]) for name in names}) > 1:
            raise InputError(f"The columns must have one length, got {sorted(lengths)}.")
        return pa.table({name: as_column(rows[name]) for name in names})
    if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        for keys in {tuple(row) for row in rows}:
            _require(names, keys)
        return pa.table({name: as_column([row[name] for row in rows]) for name in names})
    raise InputError(
        f"Rows must be a dict, a list of dicts, a pandas frame or an Arrow table, got {type(rows).__name__}."
    )
