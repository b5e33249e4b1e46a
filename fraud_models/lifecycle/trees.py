"""LightGBM, trained anew on whatever days it is given."""

from collections.abc import Mapping

import lightgbm as lgb
import numpy as np

from fraud_models.data.batch import Batch
from fraud_models.data.features.transform import FeatureTransform
from fraud_models.learners.trees.boosting import MODEL_FILE
from fraud_models.learners.trees.space import PATIENCE, lightgbm_parameters

_SETTINGS = {
    "learning_rate": 0.05,
    "max_depth": 5,
    "feature_fraction": 0.7,
    "min_data_in_leaf": 32,
    "lambda_l2": 5.0,
    "cat_smooth": 100.0,
    "cat_l2": 50.0,
}
_MAX_TREES = 1000
_HELD_OUT = 5  # one row in this many


class TreeLearner:
    def __init__(self, transform: FeatureTransform) -> None:
        self._categorical = list(range(len(transform.numerical), len(transform.columns)))

    def learn(self, rows: Batch, seed: int, margins: np.ndarray | None = None) -> None:
        """Log loss on held-out rows sets the number of trees, and then all rows are used."""
        parameters = lightgbm_parameters(_SETTINGS, seed=seed, n_threads=1, space="ours")
        data = lgb.Dataset(
            rows.matrix(),
            rows.label,
            weight=rows.weight,
            categorical_feature=self._categorical,
            params=parameters,
        )
        held_out = np.zeros(len(rows), bool)
        held_out[np.argsort(rows.label, kind="stable")[::_HELD_OUT]] = True
        train, valid = (data.subset(np.flatnonzero(side).tolist()) for side in (~held_out, held_out))
        stop = lgb.early_stopping(PATIENCE, verbose=False)
        n_trees = lgb.train(
            parameters, train, _MAX_TREES, valid_sets=[valid], callbacks=[stop]
        ).best_iteration
        self._booster = lgb.train(parameters, data, max(n_trees, 1))

    def margins(self, rows: Batch) -> np.ndarray:
        return np.asarray(self._booster.predict(rows.matrix(), raw_score=True, num_threads=1), np.float32)

    def save(self) -> dict[str, bytes]:
        return {MODEL_FILE: self._booster.model_to_string().encode()}

    def restore(self, files: Mapping[str, bytes]) -> None:
        self._booster = lgb.Booster(model_str=files[MODEL_FILE].decode())

    export = save
