"""The search spaces: that of section 4.2 of the paper, and ours for soft labels."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from fraud_models.config.training import TREE_SETTINGS

PATIENCE = 25

Settings = dict[str, Any]
Space = Literal["paper", "ours"]
Ranges = tuple[tuple[str, tuple[float, float]], ...]  # the user's, which replace those of a space

# Fraud often begins at a threshold far out in a tail, where 255 bins of equal shares leave a single one.
MAX_BINS: dict[Space, int] = {"paper": 255, "ours": 1023}

# Beyond so many rows, further genuine ones add more time and memory than knowledge. The paper keeps all.
WHOLE_ROWS: dict[Space, int] = {"paper": 2**62, "ours": 1_000_000}

UNTUNED: Settings = {  # for a fit that no search came before
    "space": "ours",
    "learning_rate": 0.05,
    "max_depth": 5,
    "feature_fraction": 0.7,
    "min_data_in_leaf": 32,
    "lambda_l2": 5.0,
    "cat_smooth": 100.0,
    "cat_l2": 50.0,
}


def draw_settings(seed: int, trial: int, space: Space = "paper", ranges: Ranges = ()) -> Settings:
    """A trial's settings depend on nothing else, so a longer search begins with a shorter one's trials."""
    rng = np.random.default_rng([seed, trial])
    return _draw(rng, space) | within(ranges, rng.random(len(ranges)))


def within(ranges: Ranges, shares: Iterable[float]) -> Settings:
    """The values that lie so far along the ranges. One that spans a factor of ten or more is logarithmic."""
    settings = {}
    for (name, (low, high)), share in zip(ranges, shares, strict=True):
        value = float(low * (high / low) ** share if 0 < 10 * low <= high else low + share * (high - low))
        settings[name] = round(value) if isinstance(TREE_SETTINGS[name][0], int) else value
    return settings


def _draw(rng: np.random.Generator, space: Space) -> Settings:
    if space == "ours":
        return {
            "learning_rate": rng.uniform(0.05, 0.12),
            "max_depth": int(rng.integers(4, 9, endpoint=True)),
            "feature_fraction": rng.uniform(0.4, 1.0),
            "min_data_in_leaf": 2 ** int(rng.integers(2, 6, endpoint=True)),
            "bagging_fraction": rng.uniform(0.7, 1.0),
            "lambda_l2": 10 ** rng.uniform(-0.3, 1.2),
            "cat_smooth": 10 ** rng.uniform(1.5, 2.5),
            "cat_l2": 10 ** rng.uniform(1.0, 2.0),
        }
    return {
        "learning_rate": rng.uniform(0.02, 0.1),
        "max_depth": int(rng.integers(4, 12, endpoint=True)),
        "feature_fraction": rng.uniform(0.1, 1.0),
        "min_data_in_leaf": 2 ** int(rng.integers(6, 12, endpoint=True)),
        "bagging_fraction": rng.uniform(0.1, 1.0),
        "lambda_l1": rng.uniform(0.0, 1.0),
        "lambda_l2": rng.uniform(0.0, 1.0),
    }


def badness(result: dict[str, Any]) -> float:
    """Of a trial's result, or of a round in its history."""
    return result["valid_loss"] if "valid_loss" in result else -result["valid_ap"]


def trial_seed(seed: int) -> int:
    """Apart from the seeds of the final fits, or one of them would inherit the winning trial's luck."""
    return seed + 2**30


def lightgbm_parameters(
    settings: Settings, *, seed: int, n_threads: int, space: Space = "paper"
) -> dict[str, Any]:
    return {
        **settings,
        "objective": "binary" if space == "paper" else "cross_entropy",  # the same, but for soft labels
        "max_bin": MAX_BINS[space],
        "bagging_freq": 1,  # or bagging_fraction does nothing
        "num_leaves": settings.get("num_leaves", 2 ** settings["max_depth"]),  # or depths above 4 stop at 31
        "histogram_pool_size": 512,  # MB. Or every possible leaf gets one: 1.7 GB for 100 features
        "seed": seed,
        "num_threads": n_threads,
        "deterministic": True,
        "force_col_wise": True,
        "metric": "None" if space == "paper" else "cross_entropy",
        "verbosity": -1,
    }
