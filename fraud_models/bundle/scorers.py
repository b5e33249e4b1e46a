"""Applies a saved model to transformed rows, without torch. The file's extension says which runtime."""

from collections.abc import Callable
from pathlib import PurePath
from typing import Protocol

import numpy as np

from fraud_models.batch import feature_matrix


class Scorer(Protocol):
    def margins(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        """Each row's log-odds of fraud."""


class TreeScorer:
    def __init__(self, content: bytes) -> None:
        import lightgbm

        self._booster = lightgbm.Booster(model_str=content.decode())

    def margins(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        return np.asarray(self._booster.predict(feature_matrix(numbers, categories), raw_score=True))


class NetworkScorer:
    _ROWS_AT_ONCE = 256  # attention's memory grows with the square of the features

    def __init__(self, content: bytes) -> None:
        import onnxruntime

        self._session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        self._inputs = [given.name for given in self._session.get_inputs()]

    def margins(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        inputs = {"numbers": numbers, "categories": categories.astype(np.int64)}
        margins = np.empty(len(numbers), np.float32)
        for start in range(0, len(numbers), self._ROWS_AT_ONCE):
            rows = slice(start, start + self._ROWS_AT_ONCE)
            margins[rows] = self._session.run(None, {name: inputs[name][rows] for name in self._inputs})[0]
        return margins


_SCORERS: dict[str, Callable[[bytes], Scorer]] = {".txt": TreeScorer, ".onnx": NetworkScorer}


def load_scorer(file_name: str, content: bytes) -> Scorer:
    return _SCORERS[PurePath(file_name).suffix](content)
