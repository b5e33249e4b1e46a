"""Trains as much of a run as its `time_budget` allows: one model first, and then whatever adds most for its time.

Each step is a whole run with smaller settings, and reuses the work of those before it. A step begins only if it
should leave time for the refit and the report. If it overruns, the command stops it, and the last one stands.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fraud_models.config.models import BLEND, MODELS, TREES
from fraud_models.config.schema import Config
from fraud_models.data.tables.rows import Rows, count
from fraud_models.data.tables.tables import SPLITS, Tables
from fraud_models.errors import InputError
from fraud_models.learners.blend import usual_weights
from fraud_models.learners.networks.learners import Finetuning, Pretraining
from fraud_models.learners.soft_labels.rows import Imputing
from fraud_models.learners.trees.learner import Boosting
from fraud_models.learners.trees.space import UNTUNED
from fraud_models.learners.work import Learner, Work
from fraud_models.lifecycle.cuts import Cuts, with_members
from fraud_models.lifecycle.estimate import USUAL_TREES, Estimator
from fraud_models.lifecycle.plan import Plan, Train
from fraud_models.lifecycle.refit import Candidate
from fraud_models.lifecycle.speeds import Pace, Speeds
from fraud_models.progress import stop_at

Settings = dict[str, Any]

_MARGIN = 1.15  # on every estimate
_FEWER_TREES = (500, 300, 200, 120, 70, 40, 20)  # only these, so that a repeated run finds its finished work
_HIGHEST_RATE = 0.3
_FEWEST_TRIALS = 16  # a smaller search does no better than the untuned settings
_FEWEST_EPOCHS, _FEWEST_EPOCHS_OF_EACH = 2, 5  # for the cheapest network alone, and for several
_TIMING_SECONDS = 25  # with less left, no network could be timed and then trained


@dataclass
class Budget:
    config: Config
    tables: Tables
    until: float  # as by `time.time`
    train: Train
    time_networks: Callable[[Plan], Speeds]
    n_cores: int
    measure_pace: Callable[[], Pace] = Pace.measure
    _paces: list[Pace] = field(default_factory=list)
    _kept: Settings = field(default_factory=dict)  # those of the last finished step
    _models: list[str] = field(default_factory=list)  # its models, but for the blend
    _refit_seconds: float = 0

    def spend(self) -> None:
        if self._plan({}).finish():
            return self._settle({}, final=True)
        trees = [name for name in self._wanted if MODELS[name].learner == TREES]
        self._kept = {"seeds": 1, "search.trials": 1}
        if trees:
            self._first_model(trees[-1])  # the registry has the best last
            self._take_first(self._with(trees[:n] + trees[-1:]) for n in range(len(trees) - 1, 0, -1))
        self._take_first(self._with_networks([name for name in self._wanted if name not in trees]))
        if not self._models:
            raise InputError(
                f"time_budget leaves no time to train {self._wanted[0]} on this table. Raise it, or add lgbm-imputed "
                "to `models`."
            )
        trials, seeds = self.config.search.trials, len(self.config.run_seeds)
        halved = (trials >> n for n in range(trials.bit_length()) if not n or trials >> n >= _FEWEST_TRIALS)
        self._take_first(self._kept | {"search.trials": n} for n in halved)
        self._take_first(self._kept | {"seeds": n} for n in range(seeds, 1, -1))
        return self._settle(self._kept, final=True)

    @cached_property
    def estimator(self) -> Estimator:
        return Estimator(self.n_cores, self._pace())

    def _pace(self) -> Pace:
        """One busy moment should not decide a whole run."""
        self._paces.append(self.measure_pace())
        return Pace.median(self._paces)

    def _first_model(self, name: str) -> None:
        """It is trained whatever the estimate says. If time is short it has fewer trees, which learn faster."""
        plan, estimator, tables = self._plan(settings := self._with([name])), self.estimator, self.tables
        (fit,) = plan.work(Boosting)
        labels = sum(estimator.core_seconds(work, tables) for work in plan.pending(Imputing))
        core_seconds = self._left(plan) / _MARGIN / (1 + self._growth) * estimator.speed_up - labels
        # To save on trees is of no use where the soft labels take far longer anyway.
        affordable = max(core_seconds, labels / 4) / estimator.tree_seconds(tables, fit.train)
        n_trees = next((n for n in (fit.max_trees, *_FEWER_TREES) if n <= affordable), _FEWER_TREES[-1])
        if n_trees < fit.max_trees:
            settings["search.max_trees"] = n_trees
        if n_trees < min(USUAL_TREES, fit.max_trees) and "learning_rate" not in self.config.search.settings:
            rate = round(min(UNTUNED["learning_rate"] * USUAL_TREES / n_trees, _HIGHEST_RATE), 3)
            settings["search.settings.learning_rate"] = [rate, rate]
        self._take(settings)
        (fit,) = self._plan(settings).work(Boosting)
        seconds = estimator.pace.crowding * fit.seconds(tables)
        estimator.speeds[fit.train.name] = seconds / count(tables, fit.train)

    def _with_networks(self, names: list[str]) -> Iterator[Settings]:
        """All of them for as many epochs as possible, then fewer of them, the dearest left out first."""
        if not names or (self._models and self.until - time.time() < _TIMING_SECONDS + self._refit_seconds):
            return
        self.estimator.speeds |= self.time_networks(self._plan(self._with(names)))
        names.sort(key=lambda name: self.estimator.training_seconds(self._plan(self._with([name]))))
        for n_kept in range(len(names), 0, -1):
            yield (settings := self._with(self._models + names[:n_kept]))
            whole = self._plan(settings)
            n_epochs, n_before = (
                max((work.schedule.epochs for work in whole.work(kind)), default=0)
                for kind in (Finetuning, Pretraining)
            )
            while (n_epochs := n_epochs * 5 // 6) >= (
                _FEWEST_EPOCHS_OF_EACH if n_kept > 1 else _FEWEST_EPOCHS
            ):
                before = {"pretrain.max_epochs": n} if (n := math.ceil(n_epochs / 3)) < n_before else {}
                yield settings | before | {"finetune.max_epochs": n_epochs}

    @cached_property
    def _wanted(self) -> list[str]:
        """The models and the blend's members, in the registry's order."""
        names = with_members(self.config, has_cg=self.tables.has_rows("cg"))
        return [name for name in names if name != BLEND]

    @cached_property
    def _listed(self) -> tuple[str, ...]:
        return self.config.model_names(has_cg=self.tables.has_rows("cg"))

    def _with(self, names: list[str]) -> Settings:
        """The settings so far, for these models. They are blended if the configuration asks for it."""
        settings = {key: value for key, value in self._kept.items() if key not in ("models", "blend")}
        if set(names) == set(self._wanted):
            return settings
        members = [name for name in self.config.blended(has_cg=self.tables.has_rows("cg")) if name in names]
        models = [name for name in dict.fromkeys([*self._listed, *names]) if name in names]
        if BLEND not in self._listed or len(members) < 2 or np.count_nonzero(usual_weights(members)) < 2:
            return settings | {"models": models}
        return settings | {"models": [*models, BLEND]} | ({"blend": members} if self.config.blend else {})

    def _plan(self, settings: Settings) -> Plan:
        return Plan.of(Cuts(settings).applied_to(self.config), self.tables)

    @cached_property
    def _growth(self) -> float:
        """How much longer a fit takes in the refit."""
        n_all, n_train = (count(self.tables, Rows("all", period)) for period in (SPLITS, "train"))
        return self.config.refit * n_all / n_train

    def _left(self, plan: Plan) -> float:
        return self.until - time.time() - _MARGIN * self.estimator.report_seconds(plan)

    def _take_first(self, steps: Iterable[Settings]) -> None:
        """The first of them that there is time for, if any."""
        for settings in steps:
            plan = self._plan(settings)
            seconds = self.estimator.training_seconds(plan) + self._refit_seconds
            seconds += self._growth * self.estimator.working_seconds(plan, Learner)
            if not plan.pending(Work) or _MARGIN * seconds <= self._left(plan):
                return self._take(settings)
        return None

    def _take(self, settings: Settings) -> None:
        self.train(self._plan(settings))
        self.estimator.pace = self._pace()
        self._settle(settings, final=False)
        plan, self._kept = self._plan(settings), settings
        self._models = [name for name in settings.get("models", self._wanted) if name != BLEND]
        if self.config.refit:  # further seeds may make the blend win
            candidates = [Candidate.of(plan, name) for name in {None, *{BLEND} & set(plan.models)}]
            self._refit_seconds = max(self.estimator.training_seconds(c.refit_plan) for c in candidates)
        stop_at(time.time() + self._left(plan) - _MARGIN * self._refit_seconds)

    def _settle(self, settings: Settings, *, final: bool) -> None:
        """Records the settings that made a difference."""
        plan, usual = (
            self._plan(settings),
            {"seeds": len(self.config.run_seeds), "search.trials": self.config.search.trials},
        )
        if not plan.work(Boosting):
            usual["search.trials"] = settings.get("search.trials", 0)
        cut = {key: value for key, value in settings.items() if usual.get(key) != value}
        Cuts(cut, self.estimator.report_seconds(plan), final).write(self.config, self.tables)
        if final:
            stop_at(time.time() + self._left(plan))
