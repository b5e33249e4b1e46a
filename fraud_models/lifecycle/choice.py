"""Chooses among a plan's trained models, on the validation rows alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fraud_models.config.models import MODELS
from fraud_models.data.tables.rows import read_columns
from fraud_models.errors import InputError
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
    def _by_seed(self) -> dict[str, dict[Fit, float]]:
        plan = self.plan
        require_trained(plan)
        rows = dict(plan.fits[0].work.scored)["valid"]
        valid = read_columns(plan.tables, rows)
        label, weight = valid["label"].to_numpy(), valid["weight"].to_numpy() if rows.weighted else None
        found: dict[str, dict[Fit, float]] = {name: {} for name in plan.models}
        for fit in plan.fits:
            found[fit.model][fit] = average_precision(
                label, read_scores(fit.work.stage(plan.tables), "valid"), weight
            )
        return found

    @property
    def valid_ap(self) -> dict[str, float]:
        """Each model's, averaged over seeds."""
        return {name: float(np.mean(list(aps.values()))) for name, aps in self._by_seed.items()}

    @property
    def winner(self) -> str:
        return recommend(self.valid_ap)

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
