"""The course of one random search. It hands out trials in rungs, and whoever runs them reports back.

A search that prunes first gives every trial a few trees, then the better ones more, and runs only the
best to their end. A rung is ranked once all of it has finished, so the order of finishing decides nothing.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fraud_models.data.tables.tables import Tables
from fraud_models.learners.trees.learner import Search
from fraud_models.learners.trees.space import Settings, badness, draw_settings

# Each rung's share of the trials, and how far they get: trees times learning rate, so a slow start is no loss.
_RUNGS = {"paper": ((1.0, 1.0), (0.25, 4.0), (0.08, math.inf)), "ours": ((1.0, 4.0), (0.16, math.inf))}
_MIN_SURVIVORS = 4
_WHOLE_TRIAL = 12.0  # about how far a trial gets before it stops by itself


@dataclass(frozen=True)
class Trial:
    number: int
    rung: int
    settings: Settings
    max_trees: int


class SearchRun:
    """Each result is saved as it comes, so a search that was stopped repeats no finished trial."""

    def __init__(self, search: Search, tables: Tables) -> None:
        self._search, self.stage = search, search.stage(tables)
        self._folder = self.stage.folder / "trials"
        self._results: dict[tuple[int, int], dict[str, Any]] = {}
        for file in self._folder.files():
            with suppress(ValueError, KeyError, TypeError):  # a damaged record's trial is simply run again
                result = (self._folder / file.base_name).read_json()
                self._results[result["rung"], result["number"]] = result
        prunes = search.prunes and search.n_trials > 2 * _MIN_SURVIVORS
        self._rungs = [
            (min(max(round(share * search.n_trials), _MIN_SURVIVORS), search.n_trials), reach)
            for share, reach in (_RUNGS[search.space] if prunes else [(1.0, math.inf)])
        ]

    @property
    def n_fits_left(self) -> int:
        return 0 if self.stage.done else sum(size for size, _ in self._rungs) - len(self._results)

    @property
    def cost_in_whole_trials(self) -> float:
        return sum(size * min(reach / _WHOLE_TRIAL, 1) for size, reach in self._rungs)

    def open_trials(self) -> list[Trial]:
        """The unfinished trials of the first unfinished rung. With none left, the search commits its result."""
        if self.stage.done:
            return []
        ranked = list(range(self._search.n_trials))
        for rung, (size, reach) in enumerate(self._rungs):
            if unfinished := [number for number in ranked[:size] if (rung, number) not in self._results]:
                return [self._trial(number, rung, reach) for number in unfinished]
            ranked = sorted(ranked[:size], key=lambda number: (badness(self._results[rung, number]), number))
        self.stage.commit(
            {}, best=self._results[rung, ranked[0]], trials=[r for _, r in sorted(self._results.items())]
        )
        return []

    def record(self, trial: Trial, measured: dict[str, float]) -> None:
        result = {"number": trial.number, "rung": trial.rung, "settings": trial.settings, **measured}
        (self._folder / f"{trial.rung}-{trial.number}.json").write_json(result)
        self._results[trial.rung, trial.number] = result

    def _trial(self, number: int, rung: int, reach: float) -> Trial:
        settings = draw_settings(self._search.seed, number, self._search.space, self._search.ranges)
        max_trees = min(reach / settings["learning_rate"], self._search.max_trees)
        return Trial(number, rung, settings, math.ceil(max_trees))
