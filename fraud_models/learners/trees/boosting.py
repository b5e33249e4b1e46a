"""One LightGBM fit. Given validation rows, it stops early by their AP or, in our space, by their loss."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, islice

import lightgbm as lgb
import numpy as np

from fraud_models.data.batch import Batch
from fraud_models.evaluation.metrics.ranking import average_precision
from fraud_models.learners.trees.binning import Binned
from fraud_models.learners.trees.space import PATIENCE, Settings, badness, lightgbm_parameters

MODEL_FILE = "model.txt"
# A leaf's rows lie far apart in a long column, so each costs a cache miss there. A second copy of the bins, row
# by row, costs one miss for all of its features.
ROW_WISE_FROM = 1_000_000


@dataclass
class Boosted:
    booster: lgb.Booster
    history: list[dict[str, float]] = field(default_factory=list)  # each round's `valid_ap` or `valid_loss`
    best_round: int = 0
    n_trees: int = 0  # at the best round. A round whose sample allows no split adds no tree

    @property
    def result(self) -> dict[str, float]:
        return self.history[self.best_round] | {"n_trees": self.n_trees}

    def margins(self, batch: Batch, *, n_threads: int) -> np.ndarray:
        options = {"num_iteration": self.n_trees, "raw_score": True, "num_threads": n_threads}
        return np.asarray(self.booster.predict(batch.matrix(), **options))  # type: ignore[arg-type]

    def text(self) -> str:
        return self.booster.model_to_string(num_iteration=self.n_trees)


def boost(data: Binned, settings: Settings, *, seed: int, n_threads: int, max_trees: int) -> Boosted:
    """Settings under which no tree can split give a constant model, which simply loses."""
    *_, fit = islice(grow(data, settings, seed, n_threads), max_trees)
    return fit


def grow(data: Binned, settings: Settings, seed: int, n_threads: int) -> Iterator[Boosted]:
    """Yields the one growing fit after each tree."""
    parameters = lightgbm_parameters(settings, seed=seed, n_threads=n_threads, space=data.space)
    if data.train.num_data() >= ROW_WISE_FROM:
        parameters |= {"force_col_wise": False, "force_row_wise": True}
    booster = lgb.Booster(parameters, data.train)
    fit = Boosted(booster)
    while data.valid is None:
        booster.update()
        fit.n_trees = booster.current_iteration()
        yield fit
    booster.add_valid(data.valid, "valid")
    fraud, weight = np.asarray(data.valid.get_label()) == 1, data.valid.get_weight()

    def measure(score: np.ndarray, _: lgb.Dataset) -> tuple[str, float, bool]:
        return "ap", average_precision(fraud, score, weight), True  # type: ignore[arg-type]

    for round_ in count():
        booster.update()
        by_ap = data.space == "paper"
        fit.history.append(
            {"valid_ap" if by_ap else "valid_loss": booster.eval_valid(measure if by_ap else None)[0][2]}
        )
        if round_ == 0 or badness(fit.history[-1]) < badness(fit.result):
            fit.best_round, fit.n_trees = round_, booster.current_iteration()
        yield fit
        if round_ - fit.best_round >= PATIENCE:
            return
