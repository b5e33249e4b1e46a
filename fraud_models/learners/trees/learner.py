"""LightGBM as a learner: a random search and a fit of its best settings, or one fit of given settings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fraud_models.config.models import Model
from fraud_models.data.tables.rows import Rows, count
from fraud_models.data.tables.tables import Tables
from fraud_models.errors import InputError, suggestion
from fraud_models.learners.exact_values import Exactness
from fraud_models.learners.soft_labels.rows import Imputing, training_rows
from fraud_models.learners.trees.space import UNTUNED, Ranges, Space, within
from fraud_models.learners.work import Engine, Fitted, Learner, Task, Work

MIN_ROWS_TO_PRUNE = 10_000  # on fewer rows, a whole trial costs little more than starting one
UNUSED = 2  # in place of a direction
_NARROWER_SPACE = 4  # ours needs so many times fewer trials than the paper's
_BESIDE_LIGHTGBMS = ("space", "n_trees", "n_rows", "exact_values")  # of a fit's settings


@dataclass(frozen=True)
class Search(Work):
    valid: Rows
    n_trials: int
    prunes: bool
    max_trees: int
    space: Space = "paper"
    imputing: Imputing | None = None
    ranges: Ranges = ()
    monotone: tuple[int, ...] = ()  # for each feature 1, -1, 0 or UNUSED, if any is constrained
    exactness: Exactness = field(default=Exactness(), kw_only=True)

    @property
    def engine(self) -> Engine:
        return "tune"

    def needs(self) -> list[Work]:
        return [self.imputing] if self.imputing else []

    def do(self, tables: Tables, n_threads: int) -> None:
        from fraud_models.learners.trees.trainer import TreeTrainer

        TreeTrainer(tables, n_threads=n_threads).search(self)


@dataclass(frozen=True)
class Boosting(Learner):
    search: Search | None
    # Without a search:
    imputing: Imputing | None = None
    space: Space = "ours"
    settings: tuple[tuple[str, Any], ...] = ()
    max_trees: int = 0
    n_trees: int | None = None  # or else as many as validation rows ask for
    monotone: tuple[int, ...] = ()
    valid: Rows | None = None  # or else held-out training rows take their place
    exactness: Exactness = field(default=Exactness(), kw_only=True)
    library = "lightgbm"

    @classmethod
    def of(cls, model: Model, task: Task) -> "Boosting":
        config, (train, valid, imputing) = task.config, training_rows(model, task)
        n_rows, n_trials, max_trees = count(task.tables, train), config.search.trials, config.search.max_trees
        ranges = tuple(sorted(config.search.settings.items()))
        monotone = _directions(config.monotone, task.tables)
        exactness = Exactness.of(model, task)
        searches = n_trials > 1  # among one, there is nothing to choose
        if valid and searches and model.imputed:
            n_trials = math.ceil(n_trials / _NARROWER_SPACE)
            search = Search(
                config.seed,
                train,
                valid,
                n_trials,
                True,
                max_trees,
                "ours",
                imputing,
                ranges,
                monotone,
                exactness=exactness,
            )
            return cls(task.seed, train, search, scored=task.scored)
        if valid and searches:
            prunes = not config.paper and n_rows >= MIN_ROWS_TO_PRUNE
            search = Search(
                config.seed, train, valid, n_trials, prunes, max_trees, "paper", None, ranges, monotone
            )
            return cls(task.seed, train, search, scored=task.scored)
        settings = dict(task.settings or UNTUNED | within(ranges, [0.5] * len(ranges)))
        space, n_trees, tuned_rows, _ = (settings.pop(key, None) for key in _BESIDE_LIGHTGBMS)
        if n_trees:  # more rows support more trees
            n_trees = min(math.ceil(n_trees * math.sqrt(n_rows / tuned_rows)), max_trees)
        given = tuple(sorted(settings.items()))
        untuned = space, given, max_trees, n_trees, monotone, valid
        return cls(task.seed, train, None, imputing, *untuned, scored=task.scored, exactness=exactness)

    @property
    def engine(self) -> Engine:
        """A search's actors hold its binned rows already."""
        return "tune" if self.search else "task"

    def needs(self) -> list[Work]:
        return [work for work in (self.search, self.imputing) if work]

    def fit(self, tables: Tables, n_threads: int) -> Fitted:
        from fraud_models.learners.trees.trainer import TreeTrainer

        return TreeTrainer(tables, n_threads=n_threads).fit(self)

    def scoring_microseconds(self, tables: Tables) -> float:
        settings = self.stage(tables).manifest["settings"]
        return 10 + 50 * bool(settings["exact_values"]) + settings["n_trees"] * settings["max_depth"] / 100

    def recipe(self) -> dict[str, str | None]:
        return super().recipe() | {"backbone": "LightGBM"}


def _directions(monotone: Mapping[str, str], tables: Tables) -> tuple[int, ...]:
    """What is set against the usual follows its numbers. A ratio that would have to go both ways is not used."""
    numbers, tallying = [feature.name for feature in tables.transform.numerical], tables.derivation.tallying
    if unknown := [name for name in monotone if name not in numbers]:
        raise InputError(
            f"monotone: {unknown[0]!r} is no numerical feature.{suggestion(unknown[0], numbers)}"
        )
    signs = {name: 1 if direction == "increasing" else -1 for name, direction in monotone.items()}
    for usual in tallying.usual if tallying else ():
        for name, powers in usual.exponents.items():
            if wanted := {
                signs[each] * power for each, power in (powers | {name: 1}).items() if each in signs
            }:
                signs[name] = wanted.pop() if len(wanted) == 1 else UNUSED
    return tuple(signs.get(name, 0) for name in tables.transform.names) if signs else ()
