"""The form in which every model sees rows."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

MISSING_CODE, OTHER_CODE, FIRST_CODE = 0, 1, 2  # of a category


@dataclass(frozen=True)
class Batch:
    """B transformed rows, with M numerical and L categorical features. M or L may be zero."""

    numbers: np.ndarray  # float32 [B, M], roughly standard normal; NaN where missing
    categories: np.ndarray  # int32 [B, L], each from 0 to its feature's cardinality - 1
    label: np.ndarray  # float32 [B]: 1 fraud, 0 genuine, NaN unknown
    weight: np.ndarray  # float32 [B]

    def __len__(self) -> int:
        return len(self.label)

    def __getitem__(self, rows: slice | np.ndarray) -> "Batch":
        return Batch(*(getattr(self, field.name)[rows] for field in fields(self)))

    def matrix(self) -> np.ndarray:
        return feature_matrix(self.numbers, self.categories)

    def missing_shares(self) -> list[float]:
        return missing_shares(self.numbers, self.categories)

    @staticmethod
    def concatenate(batches: Sequence["Batch"]) -> "Batch":
        return Batch(*(np.concatenate([getattr(b, field.name) for b in batches]) for field in fields(Batch)))


def feature_matrix(numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """float32 [B, M + L], as LightGBM takes rows."""
    return np.concatenate([numbers, categories], axis=1, dtype=np.float32)


def missing_shares(numbers: np.ndarray, categories: np.ndarray) -> list[float]:
    """Of each feature."""
    return [*np.isnan(numbers).mean(axis=0).tolist(), *(categories == MISSING_CODE).mean(axis=0).tolist()]


def fill_missing(numbers: np.ndarray, fillers: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(numbers), fillers, numbers)
