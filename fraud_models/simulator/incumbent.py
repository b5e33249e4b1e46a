"""The production system that decides what is blocked, and the Control Group that escapes it."""

from collections.abc import Sequence

import lightgbm as lgb
import numpy as np

from fraud_models.errors import InputError


def check_selection(*, block_rate: float, cg_rate: float, hidden_signal: float, seed: int) -> None:
    if not 0 <= block_rate < 1:
        raise InputError(f"block_rate must be at least 0 and below 1, got {block_rate}.")
    if not 0 <= cg_rate <= 1:
        raise InputError(f"cg_rate must be from 0 to 1, got {cg_rate}.")
    if not 0 <= hidden_signal < np.inf:
        raise InputError(f"hidden_signal must be finite and at least 0, got {hidden_signal}.")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise InputError(f"seed must be a whole number of at least 0, got {seed!r}.")


def fit_incumbent(
    features: np.ndarray, categorical: Sequence[int], label: np.ndarray, *, n_trees: int, n_leaves: int
) -> lgb.Booster:
    """A LightGBM that samples nothing and uses one thread, so the same rows always give the same model."""
    settings = {
        "objective": "binary",
        "learning_rate": 0.05,
        "num_leaves": n_leaves,
        "min_data_in_leaf": 64,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": 1,
        "verbosity": -1,
    }
    rows = lgb.Dataset(features, label, categorical_feature=list(categorical))
    return lgb.train(settings, rows, num_boost_round=n_trees)


def incumbent_score(
    incumbent: lgb.Booster,
    features: np.ndarray,
    label: np.ndarray,
    hidden_signal: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """The raw margin + k (label + standard normal noise), where k is `hidden_signal`."""
    margin = np.asarray(incumbent.predict(features, raw_score=True, num_threads=1))
    return margin + hidden_signal * (label + rng.standard_normal(len(label)))


def random_rows(n_rows: int, n_chosen: int, rng: np.random.Generator) -> np.ndarray:
    """A mask of exactly `n_chosen` rows, each as likely as any other."""
    chosen = np.zeros(n_rows, dtype=bool)
    chosen[rng.choice(n_rows, n_chosen, replace=False, shuffle=False)] = True
    return chosen
