"""The search space of section 4.2 of the paper."""

from typing import Any

import numpy as np

MAX_TREES = 1000
PATIENCE = 25

Settings = dict[str, Any]


def draw_settings(seed: int, trial: int) -> Settings:
    """A trial's settings depend on nothing else, so a longer search begins with a shorter one's trials."""
    rng = np.random.default_rng([seed, trial])
    return {
        "learning_rate": rng.uniform(0.02, 0.1),
        "max_depth": int(rng.integers(4, 12, endpoint=True)),
        "feature_fraction": rng.uniform(0.1, 1.0),
        "min_data_in_leaf": 2 ** int(rng.integers(6, 12, endpoint=True)),
        "bagging_fraction": rng.uniform(0.1, 1.0),
        "lambda_l1": rng.uniform(0.0, 1.0),
        "lambda_l2": rng.uniform(0.0, 1.0),
    }


def trial_seed(seed: int) -> int:
    """Apart from the seeds of the final fits, or one of them would inherit the winning trial's luck."""
    return seed + 2**30


def lightgbm_parameters(settings: Settings, *, seed: int, n_threads: int) -> dict[str, Any]:
    return {
        **settings,
        "objective": "binary",
        "bagging_freq": 1,  # or bagging_fraction does nothing
        "num_leaves": 2 ** settings["max_depth"],  # or every depth above 4 stops at 31 leaves
        "seed": seed,
        "num_threads": n_threads,
        "deterministic": True,
        "force_col_wise": True,
        "metric": "None",
        "verbosity": -1,
    }
