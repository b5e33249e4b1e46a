"""When a strategy learns, and from which days. It plans each fit from the tables' counts, and trains nothing."""

from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from fraud_models.config.models import WITHOUT_A_RUN
from fraud_models.config.strategies import Strategy, strategy_of
from fraud_models.data.features.transform import FeatureTransform
from fraud_models.data.tables.rows import Rows, count
from fraud_models.data.tables.tables import Tables
from fraud_models.learners.work import Task
from fraud_models.lifecycle.choice import Choice, Recipe
from fraud_models.lifecycle.days import DAY, Dates, Days
from fraud_models.lifecycle.plan import Fit, Plan, Train


@dataclass(frozen=True)
class LearningSchedule:
    name: str
    days: Days
    recipe: Recipe

    @staticmethod
    def fixed(name: str, days: Days) -> "LearningSchedule":
        """One of the second paper's strategies, whose settings no search chooses."""
        strategy = strategy_of(name)
        assert strategy.model
        members = {"members": days.config.daily.members, "diversity": strategy.diversity}
        settings = (members if strategy.ensemble else {}) | {"trains_on": strategy.learning == "incremental"}
        return LearningSchedule(
            name, days, Recipe(strategy.model, settings if any(settings.values()) else {})
        )

    @property
    def strategy(self) -> Strategy:
        return strategy_of(self.name)

    @property
    def model_name(self) -> str:
        """In a bundle, and in messages."""
        return self.recipe.model if self.strategy.tuned else self.name

    def period(self, day: date, learned: date | None) -> Dates | None:
        """What the model for `day` learns, if anything. `learned` is the last day that the one before it has."""
        days, strategy, newest = self.days, self.strategy, self.days.newest_labelled(day)
        period = days.labelled_by(day) if strategy.tuned else days.with_rows(date.min, newest)
        if strategy.learning == "window":
            period = days.with_rows(newest - (days.config.daily.window - 1) * DAY, newest)
        if learned:
            new = Rows("labelled", days.with_rows(learned + DAY if strategy.tuned else newest, newest))
            teaches = count(days.tables, new) if strategy.tuned else days.has_both_classes(new)
            if (
                strategy.learning == "never"
                or not teaches
                or (newest - learned).days < strategy.days_between_fits
            ):
                return None
            period = days.with_rows(newest, newest) if strategy.learning == "incremental" else period
        if not days.has_both_classes(Rows("labelled", period)):
            return None
        return period if days.has_both_classes(self.fit(days.tables, day, period).work.train) else None

    def transform(self, day: date) -> FeatureTransform:
        days = self.days
        return (
            days.tables.read_transform(days.transform_file(day))
            if self.strategy.tuned
            else days.first_transform
        )

    def fit(self, tables: Tables, day: date, period: Dates, earlier: str | None = None) -> Fit:
        """`earlier` is the stage of the model before. A tuned model takes only its pre-trained encoders from it.

        A blend is trained with one seed of each member, since a day's training is paid for every day.
        """
        config = self.days.config.model_copy(update={"seeds": 1})
        seed = int(np.random.default_rng([config.seed, day.toordinal()]).integers(2**31))
        task = Task(config, tables, seed, period, None, None, settings=self.recipe.settings or {})
        if not self.strategy.tuned:
            task = replace(task, earlier=earlier)
        elif not config.daily.retention:  # under which an encoder may not outlive its rows
            task = replace(task, encoders=earlier)
        return Fit.of(self.recipe.model, task)


def tuning_plan(days: Days, day: date, model: str | None) -> Plan | None:
    """Tunes one model, or compares the configuration's, on the days that are labelled by `day`, if they suffice."""
    if not (periods := days.split(days.labelled_by(day))):
        return None
    config = days.config.model_copy(update={"models": (model,), "seeds": 1}) if model else days.config
    tables = days.tables.seen_through(days.tables.read_transform(days.transform_file(day)))
    return Plan.of(config, tables, train=periods[0], valid=periods[1], test=None)


def tune(days: Days, day: date, model: str | None, train: Train) -> Recipe:
    """With too few days to validate on, a model keeps its default settings."""
    if not (plan := tuning_plan(days, day, model)):
        return Recipe(model or WITHOUT_A_RUN, None)
    train(plan)
    return Choice(plan).recipe()
