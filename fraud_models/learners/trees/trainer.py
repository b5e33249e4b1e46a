"""Does the LightGBM work of a plan in one process, binning each set of rows once."""

import time
from functools import lru_cache, partial
from itertools import islice

from fraud_models.data.tables.rows import count
from fraud_models.data.tables.tables import Tables
from fraud_models.learners.trees.binning import Binned, bin_rows
from fraud_models.learners.trees.boosting import MODEL_FILE, Boosted, boost, grow
from fraud_models.learners.trees.learner import Boosting, Search
from fraud_models.learners.trees.search import SearchRun, Trial
from fraud_models.learners.trees.space import Settings, draw_settings, trial_seed
from fraud_models.learners.work import Fitted

_USUAL_TREES = 200


class TreeTrainer:
    def __init__(self, tables: Tables, *, n_threads: int) -> None:
        self._tables, self._n_threads = tables, n_threads
        self._binned = lru_cache(maxsize=3)(self._bin)

    def _bin(self, search: Search) -> Binned:
        return bin_rows(
            self._tables, search.train, search.valid, n_threads=self._n_threads, space=search.space
        )

    def run_trial(self, search: Search, trial: Trial) -> Boosted:
        data = self._binned(search)
        return boost(
            data,
            _constrained(trial.settings, search.monotone),
            max_trees=trial.max_trees,
            seed=trial_seed(search.seed),
            n_threads=self._n_threads,
        )

    def search(self, search: Search) -> None:
        run = SearchRun(search, self._tables)
        while trials := run.open_trials():
            for trial in trials:
                run.record(trial, self.run_trial(search, trial).result)

    def time_trials(self, search: Search, n_trials: int, seconds_each: float) -> float:
        """The mean seconds of a whole trial. One that takes longer than given is taken to need _USUAL_TREES."""
        data, seconds = self._binned(search), 0.0
        for number in range(n_trials):
            start = time.perf_counter()
            fits = grow(
                data,
                draw_settings(search.seed, number, search.space, search.ranges),
                search.seed,
                self._n_threads,
            )
            for n_trees, _ in enumerate(islice(fits, search.max_trees), 1):
                if (elapsed := time.perf_counter() - start) > seconds_each:
                    elapsed *= max(min(_USUAL_TREES, search.max_trees) / n_trees, 1)
                    break
            seconds += elapsed
        return seconds / n_trials

    def fit(self, work: Boosting) -> Fitted:
        grown = partial(boost, seed=work.seed, n_threads=self._n_threads)
        if search := work.search:
            data, settings = self._binned(search), search.stage(self._tables).manifest["best"]["settings"]
        else:
            data = bin_rows(self._tables, work.train, work.valid, n_threads=self._n_threads, space=work.space)
            settings = dict(work.settings)
        whole, most = _constrained(settings, (search or work).monotone), (search or work).max_trees
        if data.valid:
            n_rounds = (fit := grown(data, whole, max_trees=most)).best_round + 1
        else:
            n_rounds = work.n_trees or grown(data.with_held_out(), whole, max_trees=most).best_round + 1
            fit = grown(data, whole, max_trees=n_rounds)
        return Fitted(
            members=[{"file": MODEL_FILE}],
            files={MODEL_FILE: fit.text().encode()},
            scores=work.score(self._tables, partial(fit.margins, n_threads=self._n_threads)),
            settings=settings
            | {"space": data.space, "n_trees": n_rounds, "n_rows": count(self._tables, work.train)},
            history=[{"round": i, **record} for i, record in enumerate(fit.history)],
        )


def _constrained(settings: Settings, monotone: tuple[int, ...]) -> Settings:
    """Constraints go by position, so they are no part of the settings that a later fit takes over."""
    return settings | ({"monotone_constraints": list(monotone)} if monotone else {})
