"""The course of one random search. It hands out trials in rungs, and whoever runs them reports back."""

from dataclasses import dataclass

from fraud_models.models.plan import Search
from fraud_models.trees.space import MAX_TREES, Settings, draw_settings
from fraud_models.workdir.tables import Tables


@dataclass(frozen=True)
class Trial:
    number: int
    rung: int
    settings: Settings
    max_trees: int = MAX_TREES


class SearchRun:
    """Each result is saved as it comes, so a search that was stopped repeats no finished trial."""

    def __init__(self, search: Search, tables: Tables) -> None:
        self._search, self.stage = search, search.stage(tables)
        self._folder = self.stage.folder / "trials"
        saved = [
            (self._folder / file.base_name).read_json()
            for file in self._folder.files()
            if file.extension == "json"
        ]
        self._results = {(result["rung"], result["number"]): result for result in saved}

    @property
    def n_fits(self) -> int:
        return self._search.n_trials

    @property
    def cost_in_trials(self) -> float:
        return self._search.n_trials

    @property
    def n_finished(self) -> int:
        return len(self._results)

    def open_trials(self) -> list[Trial]:
        """The unfinished trials of the first unfinished rung. With none left, the search commits its result."""
        if self.stage.done:
            return []
        trials = [Trial(n, 0, draw_settings(self._search.seed, n)) for n in range(self._search.n_trials)]
        if unfinished := [trial for trial in trials if (trial.rung, trial.number) not in self._results]:
            return unfinished
        best = min(
            trials, key=lambda trial: (-self._results[trial.rung, trial.number]["valid_ap"], trial.number)
        )
        self.stage.commit(
            {},
            best=self._results[best.rung, best.number],
            trials=[self._results[key] for key in sorted(self._results)],
        )
        return []

    def record(self, trial: Trial, *, valid_ap: float, n_trees: int) -> None:
        result = {"number": trial.number, "rung": trial.rung, "settings": trial.settings}
        result |= {"valid_ap": valid_ap, "n_trees": n_trees}
        (self._folder / f"{trial.rung}-{trial.number}.json").write_json(result)
        self._results[trial.rung, trial.number] = result
