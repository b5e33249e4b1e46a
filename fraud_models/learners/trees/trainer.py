"""Does the LightGBM work of a plan in one process, binning each set of rows once."""

import time
from functools import lru_cache
from itertools import islice

from fraud_models.data.tables.tables import Tables
from fraud_models.learners.scores import batches_to_score, score_files
from fraud_models.learners.trees.binning import Binned, bin_rows
from fraud_models.learners.trees.boosting import MODEL_FILE, Boosted, boost, grow
from fraud_models.learners.trees.search import Trial
from fraud_models.learners.trees.space import draw_settings, trial_seed
from fraud_models.learners.work import Boosting, Search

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
            trial.settings,
            max_trees=trial.max_trees,
            seed=trial_seed(search.seed),
            n_threads=self._n_threads,
        )

    def time_trials(self, search: Search, n_trials: int, seconds_each: float) -> float:
        """The mean seconds of a whole trial. One that takes longer than given is taken to need _USUAL_TREES."""
        data, seconds = self._binned(search), 0.0
        for number in range(n_trials):
            start = time.perf_counter()
            fits = grow(data, draw_settings(search.seed, number, search.space), search.seed, self._n_threads)
            for n_trees, _ in enumerate(islice(fits, search.max_trees), 1):
                if (elapsed := time.perf_counter() - start) > seconds_each:
                    elapsed *= max(min(_USUAL_TREES, search.max_trees) / n_trees, 1)
                    break
            seconds += elapsed
        return seconds / n_trials

    def fit(self, work: Boosting) -> Boosted:
        """Trains one seed of the finished search's best settings, and commits it with its scores."""
        settings = work.search.stage(self._tables).manifest["best"]["settings"]
        data, max_trees = self._binned(work.search), work.search.max_trees
        fit = boost(data, settings, seed=work.seed, n_threads=self._n_threads, max_trees=max_trees)
        margins = {
            split: [fit.margins(batch, n_threads=self._n_threads) for batch in batches]
            for split, batches in batches_to_score(self._tables).items()
        }
        work.stage(self._tables).commit(
            {MODEL_FILE: fit.text().encode(), **score_files(margins)},
            members=[{"file": MODEL_FILE}],
            settings=settings | {"n_trees": fit.n_trees},
            history=[{"round": i, **record} for i, record in enumerate(fit.history)],
        )
        return fit
