"""Chooses among a plan's trained models, on the validation rows alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from fraud_models.config.models import BLEND, MODELS
from fraud_models.data.tables.rows import read_columns
from fraud_models.errors import InputError
from fraud_models.evaluation.metrics.bootstrap import is_reliable, paired_bootstrap
from fraud_models.evaluation.metrics.ranking import average_precision
from fraud_models.learners.work import read_scores
from fraud_models.lifecycle.plan import Fit, Plan

TIE = 0.005  # validation APs this close, relative to the best, are tied


@dataclass(frozen=True)
class Recipe:
    """A model's name and its tuned settings: all that is needed to train it again on other rows."""

    model: str
    settings: dict[str, Any] | None  # None if it has not been tuned


@dataclass(frozen=True)
class Choice:
    plan: Plan

    @cached_property
    def _rows(self) -> pa.Table:
        require_trained(self.plan)
        return read_columns(self.plan.tables, dict(self.plan.fits[0].work.scored)["valid"], ["_entity"])

    def _scores(self, fit: Fit) -> np.ndarray:
        return read_scores(fit.work.stage(self.plan.tables), "valid")

    @cached_property
    def _by_seed(self) -> dict[str, dict[Fit, float]]:
        label, weight = self._rows["label"].to_numpy(), self._rows["weight"].to_numpy()
        found: dict[str, dict[Fit, float]] = {name: {} for name in self.plan.models}
        for fit in self.plan.fits:
            found[fit.model][fit] = average_precision(label, self._scores(fit), weight)
        return found

    @property
    def valid_ap(self) -> dict[str, float]:
        """Each model's, averaged over seeds."""
        return {name: float(np.mean(list(aps.values()))) for name, aps in self._by_seed.items()}

    @cached_property
    def winner(self) -> str:
        """The blend, unless the best model is clearly better. Among few frauds, the highest AP is often luck."""
        best = recommend(self.valid_ap)
        return BLEND if BLEND in self.valid_ap and not self._is_clearly_better(best, BLEND) else best

    def _is_clearly_better(self, model: str, other: str) -> bool:
        label, weight, entity = (self._rows[name].to_numpy() for name in ("label", "weight", "_entity"))
        if self.valid_ap[model] <= self.valid_ap[other] or not is_reliable(label, entity):
            return False
        scores = {name: np.stack(list(map(self._scores, self._by_seed[name]))) for name in (model, other)}
        found = paired_bootstrap(
            label, scores, baseline=other, weight=weight, entity=entity, seed=self.plan.config.seed
        )
        return found[model].difference_interval[0] > 0

    def best_fit(self, model: str | None = None) -> Fit:
        """The best seed of a model, by default of the winner."""
        aps = self._by_seed[model or self.winner]
        return max(aps, key=aps.__getitem__)

    def recipe(self, model: str | None = None) -> Recipe:
        fit = self.best_fit(model)
        return Recipe(fit.model, fit.work.stage(self.plan.tables).manifest["settings"])


def recommend(valid_ap: dict[str, float]) -> str:
    """The best model on validation. Of those tied with it, the first in the registry, which is the simplest."""
    best = max(valid_ap.values())
    return next(name for name in MODELS if name in valid_ap and valid_ap[name] >= best * (1 - TIE))


def require_trained(plan: Plan) -> None:
    if not plan.finish():
        model = next(fit.model for fit in plan.fits if not fit.work.stage(plan.tables).done)
        raise InputError(
            f"{model} is not trained yet. Run `tabfraud tune` and `tabfraud finetune` first, with the same "
            "settings and the same versions of tabfraud and its libraries, or `tabfraud run`."
        )
