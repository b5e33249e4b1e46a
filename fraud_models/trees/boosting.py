"""One LightGBM fit, stopped early by validation AP."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import lightgbm as lgb
import numpy as np

from fraud_models.batch import Batch
from fraud_models.metrics.ranking import average_precision
from fraud_models.trees.binning import Binned
from fraud_models.trees.space import MAX_TREES, PATIENCE, Settings, lightgbm_parameters

MODEL_FILE = "model.txt"


@dataclass(frozen=True)
class Boosted:
    booster: lgb.Booster
    history: list[float]  # validation AP after each tree

    @property
    def n_trees(self) -> int:
        return int(np.argmax(self.history)) + 1

    @property
    def valid_ap(self) -> float:
        return max(self.history)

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

    fit = Boosted(booster, [])
    while len(fit.history) < MAX_TREES:
        booster.update()
        fit.history.append(booster.eval_valid(measure)[0][2])
        yield fit
        if len(fit.history) - fit.n_trees >= PATIENCE:
            return
