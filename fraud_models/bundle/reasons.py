"""Which features raised a row's score, for any model.

A feature is credited with the mean of two changes in log-odds: when the row loses its value for the typical
one, and when a typical row gains it. The first alone would miss causes that cover for each other, and the second
causes that only act together. Without interactions among three or more features, this is the Shapley value.
"""

import math
from collections.abc import Callable
from decimal import Decimal
from enum import Enum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraud_models.data.batch import feature_matrix
from fraud_models.data.features.transform import as_column

N_REASONS = 3
REASON_COLUMNS = [f"{what}_{rank}" for rank in range(1, N_REASONS + 1) for what in ("reason", "value")]
_NOISE = 1e-4  # in log-odds; float32 arithmetic alone moves them by less
_ROWS_AT_ONCE = 4096

Margins = Callable[[np.ndarray, np.ndarray], np.ndarray]
Swapped = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def contributions(
    margins: Margins, swapped: Swapped, numbers: np.ndarray, categories: np.ndarray, typical: np.ndarray
) -> np.ndarray:
    """[rows, features]. `typical` is one transformed row, its numbers first."""
    own, usual = margins(numbers, categories), margins(*_apart(typical[None], numbers.shape[1]))
    lost, gained = swapped(numbers, categories, typical)
    differs = _differs(feature_matrix(numbers, categories), typical)
    return np.where(differs, (own[:, None] - lost + gained - usual) / 2, 0).astype(np.float64)


def swapped_margins(
    margins: Margins, numbers: np.ndarray, categories: np.ndarray, typical: np.ndarray
) -> np.ndarray:
    """[2, rows, features]: the margin of the row with that feature's typical value, and of the typical row with the
    row's value. Where the two values are the same, it may be anything.
    """
    rows, n_numbers = feature_matrix(numbers, categories), numbers.shape[1]

    def altered(table: np.ndarray, row: np.ndarray, feature: np.ndarray, value: np.ndarray) -> np.ndarray:
        parts = []
        for part in (slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(row), _ROWS_AT_ONCE)):
            matrix = table[row[part]]
            matrix[np.arange(len(matrix)), feature[part]] = value[part]
            parts.append(margins(*_apart(matrix, n_numbers)))
        return np.concatenate(parts) if parts else np.empty(0, np.float32)

    row, feature = np.nonzero(_differs(rows, typical))
    value = rows[row, feature]
    _, first, index = np.unique(feature << 32 | value.view(np.uint32), return_index=True, return_inverse=True)
    lost = altered(rows, row, feature, typical[feature])
    gained = altered(typical[None], np.zeros_like(first), feature[first], value[first])[index]
    found = np.zeros((2, *rows.shape), lost.dtype)
    found[:, row, feature] = lost, gained
    return found


def _differs(rows: np.ndarray, typical: np.ndarray) -> np.ndarray:
    return (rows != typical) & ~(np.isnan(rows) & np.isnan(typical))


def _apart(rows: np.ndarray, n_numbers: int) -> tuple[np.ndarray, np.ndarray]:
    return rows[:, :n_numbers], rows[:, n_numbers:].astype(np.int32)


def top_features(credit: np.ndarray) -> np.ndarray:
    """[rows, N_REASONS]: the features that raised each row most, then -1 where no more raised it."""
    padded = np.pad(credit, ((0, 0), (0, N_REASONS)))
    top = np.argsort(-padded, axis=1, kind="stable")[:, :N_REASONS]
    return np.where(np.take_along_axis(padded, top, axis=1) > _NOISE, top, -1)


def reason_columns(top: np.ndarray, raw: pa.RecordBatch, names: list[str]) -> list[pa.Array]:
    """REASON_COLUMNS. Raw values become text, since a column mixes those of several features."""
    cells = pa.concat_arrays([_as_text(raw[name]) for name in names])
    columns = []
    for feature in top.T:
        columns.append(pa.array(names).take(pa.array(feature, mask=feature < 0)))
        cell = pa.array(feature * len(raw) + np.arange(len(raw)), mask=feature < 0)
        columns.append(cells.take(cell).cast(pa.string()))
    return columns


def _as_text(column: pa.Array) -> pa.Array:
    text = column.cast(pa.large_string())
    return pc.if_else(pc.is_nan(column), None, text) if pa.types.is_floating(column.type) else text


def json_value(value: Any) -> str | float | None:
    """A raw value as JSON can hold it: None if it is missing, and text where JSON has no such type or number."""
    if isinstance(value, Enum):
        return json_value(value.value)
    if isinstance(value, float | np.floating | Decimal):
        number = float(value)
        return number if math.isfinite(number) else None if math.isnan(number) else str(number)
    if isinstance(value, np.bool_ | np.integer | np.str_) and not isinstance(value, np.timedelta64):
        return value.item()
    if value is None or isinstance(value, str | int):
        return value
    return None if as_column([value]).null_count else str(value)
