"""What the replay asks of a model."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from fraud_models.config.strategies import Strategy
from fraud_models.data.batch import Batch
from fraud_models.lifecycle.days import Days


class Learner(Protocol):
    """It uses one thread, so the same rows and seed give the same model in a backtest and in an update."""

    def learn(self, rows: Batch, seed: int, margins: np.ndarray | None = None) -> None:
        """Trains anew or, given the present model's `margins` on these rows, trains on. Only networks can."""

    def margins(self, rows: Batch) -> np.ndarray:
        """Each row's log-odds of fraud."""

    def save(self) -> dict[str, bytes]: ...

    def restore(self, files: Mapping[str, bytes]) -> None: ...

    def export(self) -> dict[str, bytes]:
        """One model file for a bundle."""


def make_learner(strategy: Strategy, days: Days) -> Learner:
    """Imports torch or LightGBM, never both."""
    if strategy.learner == "trees":
        from fraud_models.lifecycle.trees import TreeLearner

        return TreeLearner(days.tables.transform)
    from fraud_models.lifecycle.network import NetworkLearner

    return NetworkLearner(strategy, days)
