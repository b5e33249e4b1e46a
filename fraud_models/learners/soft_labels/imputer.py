"""Estimates the chance that a blocked row was fraud, from the few such rows whose label is known.

Two LightGBM teachers do the heavy work: one learns who is blocked, from all traffic, and one learns the label,
from every labelled row and a flag. A logistic regression with four parameters, fitted on the flagged rows that
have a label, then corrects them. docs/method.md has the whole recipe.
"""

from dataclasses import dataclass

import lightgbm as lgb
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from fraud_models.learners.trees.space import PATIENCE, lightgbm_parameters

N_FOLDS = 3
TEACHER_TREES = 600
_SETTINGS = {
    "learning_rate": 0.1,
    "max_depth": 6,
    "feature_fraction": 0.7,
    "min_data_in_leaf": 20,
    "lambda_l2": 5.0,
    "cat_smooth": 100.0,
    "cat_l2": 50.0,
}
# The regression starts at the label teacher's answer, and these precisions hold it there while rows are few.
_PRIOR, _PRECISION = np.array([0.0, 1.0, 0.0, 0.0]), np.array([0.1, 2.0, 2.0, 2.0])


@dataclass(frozen=True)
class Examples:
    """Rows that are old enough to have a label."""

    features: np.ndarray  # [B, F], numbers then category codes
    key: np.ndarray
    label: np.ndarray  # NaN where unknown
    flagged: np.ndarray  # blocked or, if the decision is unknown, in the Control Group
    share: np.ndarray  # of such rows, in this sample
    stands_for: np.ndarray  # how many unlabelled rows a flagged, labelled one represents

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        return Examples(*(column[rows] for column in vars(self).values()))


@dataclass(frozen=True)
class Imputer:
    blocking: lgb.Booster
    labelling: list[lgb.Booster]  # model i has not seen the flagged rows of fold i
    n_threads: int
    centre: np.ndarray
    coefficients: np.ndarray

    @staticmethod
    def fit(
        train: Examples, valid: Examples, *, decided: bool, n_numbers: int, seed: int, n_threads: int
    ) -> "Imputer":
        """`valid` only stops the teachers. `decided` says that the flag is the decision."""
        parameters = lightgbm_parameters(_SETTINGS, seed=seed, n_threads=n_threads, space="ours")
        options = {
            "categorical_feature": list(range(n_numbers, train.features.shape[1])),
            "params": parameters,
        }

        def teach(sides: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> lgb.Booster:
            sides = sides if len(sides[1][1]) else [sides[0]] * 2  # validation may have no such row
            fitted, stopping = (lgb.Dataset(x, y, weight=w, **options) for x, y, w in sides)  # type: ignore[arg-type]
            stop = lgb.early_stopping(PATIENCE, verbose=False)
            return lgb.train(parameters, fitted, TEACHER_TREES, valid_sets=[stopping], callbacks=[stop])

        def blocking_rows(rows: Examples) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            # Without the decision, a row outside the Control Group was blocked if it has no label.
            chosen = np.ones(len(rows.key), bool) if decided else ~rows.flagged
            target = rows.flagged if decided else np.isnan(rows.label)
            return rows.features[chosen], target[chosen], 1 / rows.share[chosen]

        def label_rows(rows: Examples, fold: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            chosen = ~np.isnan(rows.label) & ~(rows.flagged & (rows.key % N_FOLDS == fold))
            return (
                _with_flag(rows.features[chosen], rows.flagged[chosen]),
                rows.label[chosen],
                1 / rows.share[chosen],
            )

        blocking = teach([blocking_rows(train), blocking_rows(valid)])
        labelling = [teach([label_rows(train, fold), label_rows(valid, None)]) for fold in range(N_FOLDS)]

        known = train.flagged & ~np.isnan(train.label) & (train.stands_for > 0)
        margins = Imputer(blocking, labelling, n_threads, np.zeros(3), _PRIOR)._margins(
            train.features[known], train.key[known]
        )
        # A Control Group row whose decision is unknown is a mixture of an allowed row and a blocked one.
        blocked = np.ones(len(margins)) if decided else expit(margins[:, 2])
        centre = np.average(margins, axis=0, weights=blocked) * (_PRIOR[1:] == 0)
        weight = train.stands_for[known] / train.share[known]
        coefficients = _regress(
            _design(margins, centre), train.label[known], weight, blocked, expit(margins[:, 1])
        )
        return Imputer(blocking, labelling, n_threads, centre, coefficients)

    def probability(self, features: np.ndarray, key: np.ndarray) -> np.ndarray:
        return expit(_design(self._margins(features, key), self.centre) @ self.coefficients)

    def _margins(self, features: np.ndarray, key: np.ndarray) -> np.ndarray:
        """[B, 3]: the log-odds of fraud with the flag, of fraud without it, and of being blocked."""
        margins, options = np.empty((len(key), 3)), {"raw_score": True, "num_threads": self.n_threads}
        for fold, teacher in enumerate(self.labelling):
            if (rows := key % N_FOLDS == fold).any():
                for column, flag in enumerate((True, False)):
                    flagged = _with_flag(features[rows], np.full(rows.sum(), flag))
                    margins[rows, column] = teacher.predict(flagged, **options)  # type: ignore[arg-type]
        margins[:, 2] = self.blocking.predict(features, **options)  # type: ignore[arg-type]
        return margins


def _with_flag(features: np.ndarray, flag: np.ndarray) -> np.ndarray:
    return np.column_stack([features, flag])


def _design(margins: np.ndarray, centre: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(margins)), margins - centre])


def _regress(
    design: np.ndarray, label: np.ndarray, weight: np.ndarray, blocked: np.ndarray, if_allowed: np.ndarray
) -> np.ndarray:
    """A row is fraud with probability (1 - blocked) if_allowed + blocked expit(design @ coefficients)."""
    weight = weight * weight.sum() / np.square(weight).sum()  # so that rows count for their effective number

    def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        if_blocked, away = expit(design @ coefficients), coefficients - _PRIOR
        fraud = ((1 - blocked) * if_allowed + blocked * if_blocked).clip(1e-9, 1 - 1e-9)
        value = -weight @ np.log(np.where(label == 1, fraud, 1 - fraud)) + _PRECISION @ away**2 / 2
        slope = weight * (fraud - label) / (fraud * (1 - fraud)) * blocked * if_blocked * (1 - if_blocked)
        return value, slope @ design + _PRECISION * away

    return minimize(loss, _PRIOR, jac=True, method="L-BFGS-B").x
