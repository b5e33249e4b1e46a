"""Predicts whether a row gets a label, never with a model that was fitted on that row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

N_FOLDS = 3
MAX_TREES = 300
_SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.1,
    "num_leaves": 31,
    "min_data_in_leaf": 40,
    "lambda_l2": 5.0,
    "max_bin": 127,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


@dataclass(frozen=True)
class CrossFitted:
    models: tuple[str, ...]  # in LightGBM's text format; model i has not seen fold i

    @staticmethod
    def fit(
        features: np.ndarray, key: np.ndarray, target: np.ndarray, n_numbers: int, seed: int
    ) -> "CrossFitted":
        import lightgbm as lgb  # it takes a second, and most processes that import this module never need it

        settings = {**_SETTINGS, "seed": seed}
        categorical = list(range(n_numbers, features.shape[1]))
        data = lgb.Dataset(features, target, categorical_feature=categorical, params=settings).construct()
        models = []
        for fold in range(N_FOLDS):
            held_out = key % N_FOLDS == fold
            booster = lgb.train(
                settings,
                data.subset(np.flatnonzero(~held_out).tolist()),
                MAX_TREES,
                valid_sets=[data.subset(np.flatnonzero(held_out).tolist())],
                callbacks=[lgb.early_stopping(10, verbose=False)],
            )
            models.append(booster.model_to_string())
        return CrossFitted(tuple(models))

    @cached_property
    def _boosters(self) -> list[Any]:
        import lightgbm as lgb

        return [lgb.Booster(model_str=model) for model in self.models]

    def predict(self, features: np.ndarray, key: np.ndarray) -> np.ndarray:
        probability = np.empty(len(key))
        for fold, booster in enumerate(self._boosters):
            if (rows := key % N_FOLDS == fold).any():
                probability[rows] = booster.predict(features[rows], num_threads=1)
        return probability
