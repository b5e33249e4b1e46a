"""Which features raised a row's score, for any model.

A feature is credited with the mean of two changes in log-odds: when the row loses its value for the typical
one, and when a typical row gains it. The first alone would miss causes that cover for each other, and the second
causes that only act together. Without interactions among three or more features, this is the Shapley value.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from fraud_models.data.batch import feature_matrix

N_REASONS = 3
REASON_COLUMNS = [f"{what}_{rank}" for rank in range(1, N_REASONS + 1) for what in ("reason", "value")]
_NOISE = 1e-4  # in log-odds; float32 arithmetic alone moves them by less

Margins = Callable[[np.ndarray, np.ndarray], np.ndarray]


def contributions(
    margins: Margins, numbers: np.ndarray, categories: np.ndarray, typical: np.ndarray
) -> np.ndarray:
    """[rows, features]. `typical` is one transformed row, its numbers first."""
    rows, n_numbers = feature_matrix(numbers, categories), numbers.shape[1]

    def margins_of(matrix: np.ndarray) -> np.ndarray:
        return margins(matrix[:, :n_numbers], matrix[:, n_numbers:].astype(np.int32))

    own, usual = margins_of(rows), margins_of(typical[None])
    credit = np.zeros(rows.shape)
    for feature, column in enumerate(rows.T):
        differs = ~np.isclose(column, typical[feature], rtol=0, atol=0, equal_nan=True)
        lost = rows[differs]
        lost[:, feature] = typical[feature]
        values, index = np.unique(column[differs], return_inverse=True)
        gained = np.tile(typical, (len(values), 1))
        gained[:, feature] = values
        credit[differs, feature] = (own[differs] - margins_of(lost) + margins_of(gained)[index] - usual) / 2
    return credit


def top_features(credit: np.ndarray) -> np.ndarray:
    """[rows, N_REASONS]: the features that raised each row most, then -1 where no more raised it."""
    padded = np.pad(credit, ((0, 0), (0, N_REASONS)))
    top = np.argsort(-padded, axis=1, kind="stable")[:, :N_REASONS]
    return np.where(np.take_along_axis(padded, top, axis=1) > _NOISE, top, -1)


def reason_columns(top: np.ndarray, raw: pa.RecordBatch, names: list[str]) -> list[pa.Array]:
    """REASON_COLUMNS. Raw values become text, since a column mixes those of several features."""
    cells = pa.concat_arrays([raw[name].cast(pa.large_string()) for name in names])
    columns = []
    for feature in top.T:
        columns.append(pa.array(names).take(pa.array(feature, mask=feature < 0)))
        cell = pa.array(feature * len(raw) + np.arange(len(raw)), mask=feature < 0)
        columns.append(cells.take(cell).cast(pa.string()))
    return columns
