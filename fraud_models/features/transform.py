"""The fitted transform: quantiles to a normal scale for numbers, and vocabularies for categories."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraud_models.errors import InputError, suggestion
from fraud_models.features.parsing import Notation

MISSING_CODE, OTHER_CODE, FIRST_CODE = 0, 1, 2


def as_float32(values: np.ndarray) -> np.ndarray:
    """A float32 column and its printed form then agree exactly. What overflows is infinite, so extreme."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32)


@dataclass(frozen=True)
class Numerical:
    name: str  # in the source
    column: str  # in the Delta tables
    knots: list[float]  # raw values, rising
    scores: list[float]  # the normal quantile of each knot's mid-rank

    @cached_property
    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        return np.array(self.knots), np.array(self.scores)

    def apply(self, values: np.ndarray) -> np.ndarray:
        result = np.interp(as_float32(values), *self._curve).astype(np.float32)
        # With one knot, np.interp answers for NaN too.
        return np.where(np.isnan(values), np.float32("nan"), result) if len(self.knots) == 1 else result


@dataclass(frozen=True)
class Categorical:
    name: str
    column: str
    vocabulary: list[str]

    @property
    def cardinality(self) -> int:
        return FIRST_CODE + len(self.vocabulary)

    @cached_property
    def _names(self) -> pa.Array:
        return pa.array(self.vocabulary, pa.string())

    def apply(self, names: pa.Array) -> np.ndarray:
        codes = pc.add(pc.index_in(names, self._names), FIRST_CODE).fill_null(OTHER_CODE)
        return pc.if_else(names.is_null(), MISSING_CODE, codes).to_numpy().astype(np.int32)


@dataclass(frozen=True)
class FeatureTransform:
    numerical: list[Numerical]
    categorical: list[Categorical]
    notation: Notation

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.numerical] + [feature.name for feature in self.categorical]

    @property
    def columns(self) -> list[str]:
        return [feature.column for feature in self.numerical] + [f.column for f in self.categorical]

    @property
    def cardinalities(self) -> list[int]:
        return [feature.cardinality for feature in self.categorical]

    def apply(self, raw: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """Numbers (float32 [B, M], NaN where missing) and category codes (int32 [B, L]), column-major."""
        self.require_columns(raw.schema.names)
        numbers = np.empty((len(raw), len(self.numerical)), np.float32, order="F")
        for i, number in enumerate(self.numerical):
            numbers[:, i] = number.apply(self.notation.numbers(raw[number.name], number.name))
        codes = np.empty((len(raw), len(self.categorical)), np.int32, order="F")
        for i, category in enumerate(self.categorical):
            codes[:, i] = category.apply(self.notation.categories(raw[category.name]))
        return numbers, codes

    def require_columns(self, present: list[str]) -> None:
        if absent := sorted(set(self.names) - set(present)):
            hint = suggestion(absent[0], others) if (others := set(present) - set(self.names)) else ""
            hint = hint if hint.endswith("?") else " Add it, even if it is empty."
            raise InputError(
                f"The model needs the column {', '.join(map(repr, absent))}, which is missing.{hint}"
            )

    def zero_scores(self) -> np.ndarray:
        """What a raw zero becomes in each numerical feature: the paper's stand-in for a missing number."""
        return np.array([feature.apply(np.zeros(1))[0] for feature in self.numerical], np.float32)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "FeatureTransform":
        notation = saved["notation"]
        return FeatureTransform(
            [Numerical(**feature) for feature in saved["numerical"]],
            [Categorical(**feature) for feature in saved["categorical"]],
            Notation(tuple(notation["missing"]), notation["decimal"], tuple(notation["units"])),
        )
