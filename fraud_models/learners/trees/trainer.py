"""Does the LightGBM work of a plan in one process, binning each set of rows once."""

import time
from functools import lru_cache, partial
from itertools import islice

import numpy as np

from fraud_models.data.batch import Batch
from fraud_models.data.tables.rows import count
from fraud_models.data.tables.tables import Tables
from fraud_models.learners.exact_values import with_values
from fraud_models.learners.trees.binning import Binned, bin_rows
from fraud_models.learners.trees.boosting import MODEL_FILE, Boosted, boost, grow
from fraud_models.learners.trees.learner import UNUSED, Boosting, Search
from fraud_models.learners.trees.search import SearchRun, Trial
from fraud_models.learners.trees.space import Settings, draw_settings, trial_seed
from fraud_models.learners.work import Fitted

_USUAL_TREES = 200


class TreeTrainer:
    def __init__(self, tables: Tables, *, n_threads: int) -> None:
        self._tables, self._n_threads = tables, n_threads
        self._binned = lru_cache(maxsize=3)(self._bin)

    def _bin(self, work: Search | Boosting) -> Binned:
        """Exact values would let a constrained number move the score either way."""
        tables, rows = self._tables, (work.train, work.valid)
        constrained = np.flatnonzero(work.monotone).tolist()
        values = work.exactness.table(tables, *rows, work.seed, constrained, paired=True)
        return bin_rows(tables, *rows, n_threads=self._n_threads, space=work.space, values=values)

    def run_trial(self, search: Search, trial: Trial) -> Boosted:
        data = self._binned(search)
        return boost(
            data,
            self._constrained(trial.settings, search.monotone, data),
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
            data, settings = self._bin(work), dict(work.settings)
        whole, most = self._constrained(settings, (search or work).monotone, data), (search or work).max_trees
        if data.valid:
            n_rounds = (fit := grown(data, whole, max_trees=most)).best_round + 1
        else:
            n_rounds = work.n_trees or grown(data.with_held_out(), whole, max_trees=most).best_round + 1
            fit = grown(data, whole, max_trees=n_rounds)

        def margins(batch: Batch) -> np.ndarray:
            return fit.margins(data.values.extended(batch, own=False), n_threads=self._n_threads)

        found = {"space": data.space, "n_trees": n_rounds, "n_rows": count(self._tables, work.train)}
        fitted = Fitted(
            members=[{"file": MODEL_FILE}],
            files={MODEL_FILE: fit.text().encode()},
            scores=work.score(self._tables, margins),
            settings=settings | found,
            history=[{"round": i, **record} for i, record in enumerate(fit.history)],
        )
        return with_values(fitted, data.values, self._tables)

    @staticmethod
    def _constrained(settings: Settings, monotone: tuple[int, ...], data: Binned) -> Settings:
        """Constraints go by position, so they are no part of the settings that a later fit takes over."""
        if not monotone:
            return settings
        signs = np.pad(monotone, (0, data.values.width))  # neither terms nor categories have one
        used = signs != UNUSED
        return settings | {
            "monotone_constraints": (signs * used).tolist(),
            "feature_contri": (1 * used).tolist(),
        }
