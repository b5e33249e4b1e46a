"""One LightGBM fit, stopped early by validation AP."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import lightgbm as lgb
import numpy as np

from fraud_models.batch import Batch
from fraud_models.metrics.ranking import average_precision
from fraud_models.trees.binning import Binned
from fraud_models.trees.space import MAX_TREES, PATIENCE, Settings, lightgbm_parameters

MODEL_FILE = "model.txt"


@dataclass
class Boosted:
    booster: lgb.Booster
    history: list[float] = field(default_factory=list)  # validation AP after each round
    best_round: int = 0
    n_trees: int = 0  # at the best round. A round whose sample allows no split adds no tree

    @property
    def valid_ap(self) -> float:
        return self.history[self.best_round]

    def margins(self, batch: Batch, *, n_threads: int) -> np.ndarray:
        options = {"num_iteration": self.n_trees, "raw_score": True, "num_threads": n_threads}
        return np.asarray(self.booster.predict(batch.matrix(), **options))  # type: ignore[arg-type]

    def text(self) -> str:
        return self.booster.model_to_string(num_iteration=self.n_trees)


def boost(
    data: Binned, settings: Settings, *, seed: int, n_threads: int, max_trees: int = MAX_TREES
) -> Boosted:
    """Settings under which no tree can split give a constant model, which simply loses."""
    *_, fit = islice(grow(data, settings, seed, n_threads), max_trees)
    return fit


def grow(data: Binned, settings: Settings, seed: int, n_threads: int) -> Iterator[Boosted]:
    """Yields the one growing fit after each tree."""
    booster = lgb.Booster(lightgbm_parameters(settings, seed=seed, n_threads=n_threads), data.train)
    booster.add_valid(data.valid, "valid")
    fraud, weight = np.asarray(data.valid.get_label()) == 1, data.valid.get_weight()

    def measure(score: np.ndarray, _: lgb.Dataset) -> tuple[str, float, bool]:
        return "ap", average_precision(fraud, score, weight), True  # type: ignore[arg-type]

    fit = Boosted(booster)
    for round_ in range(MAX_TREES):
        booster.update()
        fit.history.append(booster.eval_valid(measure)[0][2])
        if round_ == 0 or fit.history[-1] > fit.valid_ap:
            fit.best_round, fit.n_trees = round_, booster.current_iteration()
        yield fit
        if round_ - fit.best_round >= PATIENCE:
            return
