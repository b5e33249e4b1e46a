"""Applies a saved model to transformed rows, without torch. The file's extension says which runtime.

A runtime only ever gets one thread, and `Model` spreads rows over its own. LightGBM keeps its thread count in
a global, so calls that asked for different counts could not safely overlap.
"""

import copy
import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from fraud_models.bundle.reasons import contributions, swapped_margins
from fraud_models.compiling import HAS_NUMBA
from fraud_models.data.batch import feature_matrix, fill_missing
from fraud_models.data.features.exact_values import ValueTable
from fraud_models.data.features.transform import FeatureTransform
from fraud_models.errors import InputError

if TYPE_CHECKING:
    from fraud_models.bundle.forest import Forest

_ROWS_PER_TASK = 2048

_Apply = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Scorer(Protocol):
    def margins(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        """Each row's log-odds of fraud. There is at least one row."""


class TreeScorer:
    """LightGBM itself, for an install without Numba."""

    def __init__(self, content: bytes) -> None:
        import lightgbm

        self._booster, self._local = lightgbm.Booster(model_str=content.decode()), threading.local()

    def margins(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        if len(numbers) == 1:
            if not hasattr(self._local, "one_row"):
                self._local.one_row = _OneRow(self._booster)
            return self._local.one_row(numbers[0], categories[0])
        matrix = np.ascontiguousarray(feature_matrix(numbers, categories))
        return np.asarray(self._booster.predict(matrix, raw_score=True, num_threads=1))


class _OneRow:
    """LightGBM's C call for a single row, which its Python package does not offer. It is prepared for one thread."""

    _RAW_SCORE, _FLOAT32 = 1, 0

    def __init__(self, booster: Any) -> None:
        from lightgbm.basic import _LIB, _safe_call

        self._row, self._margin = np.empty(booster.num_feature(), np.float32), np.empty(1)
        prepared, kinds = ctypes.c_void_p(), (self._RAW_SCORE, 0, -1, self._FLOAT32)
        _safe_call(
            _LIB.LGBM_BoosterPredictForMatSingleRowFastInit(
                booster._handle, *kinds, len(self._row), b"num_threads=1", ctypes.byref(prepared)
            )
        )
        weakref.finalize(self, lambda _: _LIB.LGBM_FastConfigFree(prepared), booster)
        row, margin = (ctypes.c_void_p(each.ctypes.data) for each in (self._row, self._margin))
        self._predict = partial(
            _LIB.LGBM_BoosterPredictForMatSingleRowFast, prepared, row, ctypes.byref(ctypes.c_int64()), margin
        )
        self._check = _safe_call

    def __call__(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        self._row[: len(numbers)], self._row[len(numbers) :] = numbers, categories
        self._check(self._predict())
        return self._margin.copy()


class NetworkScorer:
    _CELLS_AT_ONCE = 4096  # so that the activations stay in the processor's cache

    def __init__(self, content: bytes) -> None:
        import onnxruntime

        # Importing fraud_models has turned telemetry off, unless the caller had imported the runtime first.
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]
        self.has_embeddings = any(output.name == "embedding" for output in self._session.get_outputs())

    def margins(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        return self.output("margin", numbers, categories)

    def output(self, name: str, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        inputs = {"numbers": np.ascontiguousarray(numbers), "categories": categories.astype(np.int64, "C")}
        step = max(self._CELLS_AT_ONCE // (numbers.shape[1] + categories.shape[1]), 1)
        parts = [
            self._session.run([name], {key: inputs[key][start : start + step] for key in self._inputs})[0]
            for start in range(0, len(numbers), step)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


@dataclass(frozen=True)
class _Member:
    """One model of a weighted sum, and what it is given of the transformed rows."""

    scorer: Scorer
    weight: float
    values: ValueTable
    fillers: np.ndarray | None  # of missing numbers
    is_transformer: bool

    @staticmethod
    def of(saved: Mapping[str, Any], files: Mapping[str, bytes], transform: FeatureTransform) -> "_Member":
        content = files[saved["file"]]
        values = ValueTable.from_bytes(*(files[saved[key]] for key in ("values", "folds") if key in saved))
        if PurePath(saved["file"]).suffix == ".onnx":
            scorer: Scorer = NetworkScorer(content)
        else:
            scorer = _trees(content, len(transform.numerical) + values.width, len(transform.categorical))
        fillers = transform.zero_scores() if saved["missing_as_zero"] else None
        return _Member(scorer, saved["weight"], values, fillers, saved.get("transformer", False))

    @property
    def forest(self) -> "Forest | None":
        """The scorer, if it is compiled trees that take the transformed rows as they are."""
        if isinstance(self.scorer, NetworkScorer | TreeScorer) or self.values or self.fillers is not None:
            return None
        return cast("Forest", self.scorer)

    def margins(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        return self.scorer.margins(self._given(numbers, categories), categories)

    def swapped_margins(self, numbers: np.ndarray, categories: np.ndarray, typical: np.ndarray) -> np.ndarray:
        if forest := self.forest:
            return forest.swapped_margins(numbers, categories, typical)
        return swapped_margins(self.margins, numbers, categories, typical)

    def embeddings(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        network = cast(NetworkScorer, self.scorer)
        return network.output("embedding", self._given(numbers, categories), categories)

    def _given(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        """With terms by fold, rows are taken for those that it has learned."""
        numbers = numbers if self.fillers is None else fill_missing(numbers, self.fillers)
        return self.values.extend(numbers, categories, own=self.values.terms_by_fold.size > 0)


def _trees(content: bytes, n_numbers: int, n_categories: int) -> Scorer:
    if not HAS_NUMBA:
        return TreeScorer(content)
    # It gives the same margins, and Numba loads its cached loops sooner than LightGBM imports scikit-learn.
    from fraud_models.bundle.forest import Forest

    return Forest(content, n_numbers, n_categories)


class Model:
    """The weighted sum of the log-odds of a manifest's `members`."""

    def __init__(
        self,
        members: Sequence[Mapping[str, Any]],
        files: Mapping[str, bytes],
        transform: FeatureTransform,
        threads: int | None = None,
    ) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"threads must be at least 1, got {threads}.")
        self._curves = transform.curves
        self._members = [_Member.of(each, files, transform) for each in members]
        self._threads = threads or os.cpu_count() or 1

    def margins(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        return self._on_threads(self._margins, numbers, categories) if len(numbers) else np.empty(0)

    def before_curves(self) -> "Model | None":
        """The same model for what `FeatureTransform.read` gives, if it is one set of compiled trees."""
        member, *others = self._members
        if others or member.weight != 1 or not (forest := member.forest):
            return None
        model = copy.copy(self)
        model._members = [replace(member, scorer=forest.before(self._curves))]
        return model

    def margin(self, row: np.ndarray) -> np.ndarray:
        """Of one row from `FeatureTransform.read_row`, with no dimension, for a model that `before_curves` gave."""
        return np.array(cast("Forest", self._members[0].scorer).margin(row), np.float32)

    def contributions(self, numbers: np.ndarray, categories: np.ndarray, typical: np.ndarray) -> np.ndarray:
        """[B, M + L]: each feature's credit, as `reasons` defines it."""
        if not len(numbers):
            return np.empty((0, len(typical)))
        credit = partial(contributions, self._margins, self._swapped_margins, typical=typical)
        return self._on_threads(credit, numbers, categories)

    def embeddings(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        """[B, D], from the first Transformer, or else the first other network."""
        networks = [each for each in self._members if getattr(each.scorer, "has_embeddings", False)]
        if not networks:
            raise InputError(
                "This model has no network that gives embeddings. Write one that has, with "
                "`tabfraud export CONFIG ft-small-imputed -o FOLDER`."
            )
        embed = max(networks, key=lambda each: each.is_transformer).embeddings
        if not len(numbers):  # one row tells their width
            return embed(*(np.zeros((1, each.shape[1]), each.dtype) for each in (numbers, categories)))[:0]
        return self._on_threads(embed, numbers, categories)

    def _on_threads(self, apply: _Apply, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        if len(numbers) <= _ROWS_PER_TASK:
            return apply(numbers, categories)
        parts = [slice(start, start + _ROWS_PER_TASK) for start in range(0, len(numbers), _ROWS_PER_TASK)]
        if self._threads == 1:
            return np.concatenate([apply(numbers[part], categories[part]) for part in parts])
        with ThreadPoolExecutor(self._threads) as pool:
            return np.concatenate(list(pool.map(lambda p: apply(numbers[p], categories[p]), parts)))

    def _margins(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        return self._sum(lambda member: member.margins(numbers, categories))

    def _swapped_margins(
        self, numbers: np.ndarray, categories: np.ndarray, typical: np.ndarray
    ) -> np.ndarray:
        return self._sum(lambda member: member.swapped_margins(numbers, categories, typical))

    def _sum(self, of: Callable[[_Member], np.ndarray]) -> np.ndarray:
        total = None
        for member in self._members:
            margins = of(member) if member.weight == 1 else member.weight * of(member)
            total = margins if total is None else np.add(total, margins, dtype=np.float64)
        assert total is not None
        # Rounded as the scores saved in training are, on which calibration and thresholds were fitted.
        return total.astype(np.float32)
