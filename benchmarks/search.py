"""The LightGBM search through `tabfraud tune`, against a plain loop over the same trials on all cores.

python -m benchmarks.search [--rows N] [--features N] [--trials N] [--repeats N]

Our time is the whole command: Ray's start and stop, reading the tables, and the final fit with its scores.
The loop starts with its rows in memory, and bins them once.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import lightgbm as lgb
import numpy as np

from benchmarks.timing import Comparison, time_in_turns
from benchmarks.workspace import configure, simulated, tabfraud
from fraud_models.config import schema
from fraud_models.config.load import load_config
from fraud_models.data.batch import Batch
from fraud_models.data.tables.rows import batches
from fraud_models.data.tables.tables import Tables
from fraud_models.learners.trees.binning import sample_for_bins
from fraud_models.learners.trees.learner import Search
from fraud_models.learners.trees.space import PATIENCE, draw_settings, lightgbm_parameters, trial_seed
from fraud_models.lifecycle.plan import Plan
from fraud_models.simulator.traffic import Traffic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=250_000)
    parser.add_argument("--features", type=int, default=15)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    table = simulated(Traffic(options.rows, options.features, block_rate=0, seed=7))
    roles = {"label": "is_fraud", "id": "txn", "time": "ts", "exclude": ["in_cg", "was_blocked"]}
    with tempfile.TemporaryDirectory() as folder:
        file = configure(
            Path(folder), table, roles, models=["lgbm-cg"], seeds=1, search={"trials": options.trials}
        )
        sides = {preset: OurSearch(file, preset) for preset in ("default", "paper")}
        loop = PlainLoop(sides["paper"].tables, sides["paper"].search)
        pruned_s, whole_s, loop_s = time_in_turns([*sides.values(), loop], options.repeats)

        whole = [trial["valid_ap"] for trial in sides["paper"].manifest["trials"]]
        best, gap = sides["default"].manifest["best"]["valid_ap"], np.abs(np.subtract(whole, loop.aps)).max()
    print(f"Largest gap in a whole trial's validation AP between the sides: {gap:.1e}")
    assert gap < 1e-6
    loss = 1 - best / max(loop.aps)
    print(
        f"Best validation AP: {best:.4f} with pruning, {loss:.2%} below the loop's {max(loop.aps):.4f}; "
        f"target 0.5% {'met' if loss <= 0.005 else 'missed'}"
    )
    name = f"{options.trials}-trial search, {options.rows:,} rows x {options.features}"
    print(Comparison(name, "a plain loop", pruned_s, loop_s, 3))
    print(Comparison(f"{name}, every trial to its end", "a plain loop", whole_s, loop_s, 1.3))


class OurSearch:
    def __init__(self, file: str, preset: str) -> None:
        overrides = [f"preset={preset}", f"workdir={preset}"]
        self._arguments = [file, *(f"--set={override}" for override in overrides)]
        tabfraud("prepare", *self._arguments)
        self._config = load_config(file, overrides)
        self.tables = Tables.open(self._config)
        (self.search,) = Plan.of(self._config, self.tables).work(Search)

    def __call__(self) -> None:
        shutil.rmtree(f"{self._config.workdir}/stages", ignore_errors=True)
        tabfraud("tune", *self._arguments)
        self.manifest = self.search.stage(self.tables).manifest


class PlainLoop:
    """Its bins come from the same sample as ours, so that both sides grow the same trees."""

    def __init__(self, tables: Tables, search: Search) -> None:
        self._search = search
        self._rows = [Batch.concatenate(list(batches(tables, rows))) for rows in (search.train, search.valid)]
        self._sample = sample_for_bins(tables, search.train)

    def __call__(self) -> None:
        options = {
            "categorical_feature": list(range(self._sample.numbers.shape[1], self._sample.matrix().shape[1])),
            "params": {"feature_pre_filter": False, "verbosity": -1},
        }
        bins = lgb.Dataset(self._sample.matrix(), **options)
        train, valid = (
            lgb.Dataset(rows.matrix(), rows.label, reference=bins, **options) for rows in self._rows
        )
        self.aps = []
        for trial in range(self._search.n_trials):
            settings = draw_settings(self._search.seed, trial)
            parameters = lightgbm_parameters(
                settings, seed=trial_seed(self._search.seed), n_threads=os.cpu_count()
            )
            booster = lgb.train(
                parameters | {"metric": "average_precision"},
                train,
                schema.Search().max_trees,
                valid_sets=[valid],
                callbacks=[lgb.early_stopping(PATIENCE, verbose=False)],
            )
            self.aps.append(booster.best_score["valid_0"]["average_precision"])


if __name__ == "__main__":
    main()
