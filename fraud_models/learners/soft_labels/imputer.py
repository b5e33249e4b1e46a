"""Estimates the chance that a blocked row was fraud, from the few such rows whose label is known.

Two LightGBM teachers do the heavy work: one learns who is blocked, from all traffic, and one learns the label,
from every labelled row and a flag. A logistic regression with four parameters, fitted on the flagged rows that
have a label, then corrects them. docs/method.md has the whole recipe.
"""

from dataclasses import dataclass, field, replace

import lightgbm as lgb
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from fraud_models.data.batch import Batch
from fraud_models.data.features.exact_values import ValueTable, telling_numbers
from fraud_models.learners.exact_values import LATEST_SHARE
from fraud_models.learners.trees.space import PATIENCE, lightgbm_parameters

N_FOLDS = 3
TEACHER_TREES = 600
_SETTINGS = {
    "learning_rate": 0.1,
    "max_depth": 4,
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

    numbers: np.ndarray
    categories: np.ndarray
    key: np.ndarray
    time: np.ndarray
    label: np.ndarray  # NaN where unknown
    flagged: np.ndarray  # blocked or, if the decision is unknown, in the Control Group
    share: np.ndarray  # of such rows, in this sample
    stands_for: np.ndarray  # how many unlabelled rows a flagged, labelled one represents

    def __getitem__(self, rows: np.ndarray) -> "Examples":
        return Examples(*(column[rows] for column in vars(self).values()))

    @property
    def rows(self) -> Batch:
        return Batch(self.numbers, self.categories, self.label, 1 / self.share)


@dataclass(frozen=True)
class Imputer:
    values: ValueTable
    blocking: lgb.Booster
    labelling: list[lgb.Booster]  # model i has not seen the flagged rows of fold i
    n_threads: int
    centre: np.ndarray | float = 0
    coefficients: np.ndarray = field(default_factory=_PRIOR.copy)

    @staticmethod
    def fit(train: Examples, valid: Examples, *, decided: bool, seed: int, n_threads: int) -> "Imputer":
        """`valid` only stops the teachers. `decided` says that the flag is the decision."""
        values = _value_table(train)
        n_numbers = train.numbers.shape[1] + values.width
        parameters = lightgbm_parameters(_SETTINGS, seed=seed, n_threads=n_threads, space="ours")
        options = {
            "categorical_feature": list(range(n_numbers, n_numbers + train.categories.shape[1])),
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
            return _features(rows[chosen], values), target[chosen], 1 / rows.share[chosen]

        def label_rows(rows: Examples, fold: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            chosen = ~np.isnan(rows.label) & ~(rows.flagged & (rows.key % N_FOLDS == fold))
            return (
                _with_flag(_features(rows[chosen], values), rows.flagged[chosen]),
                rows.label[chosen],
                1 / rows.share[chosen],
            )

        blocking = teach([blocking_rows(train), blocking_rows(valid)])
        labelling = [teach([label_rows(train, fold), label_rows(valid, None)]) for fold in range(N_FOLDS)]

        known = train.flagged & ~np.isnan(train.label) & (train.stands_for > 0)
        teachers = Imputer(values, blocking, labelling, n_threads)
        margins = teachers._margins(train[known])
        # A Control Group row whose decision is unknown is a mixture of an allowed row and a blocked one.
        blocked = np.ones(len(margins)) if decided else expit(margins[:, 2])
        centre = np.average(margins, axis=0, weights=blocked) * (_PRIOR[1:] == 0)
        weight = train.stands_for[known] / train.share[known]
        coefficients = _regress(
            _design(margins, centre), train.label[known], weight, blocked, expit(margins[:, 1])
        )
        return replace(teachers, centre=centre, coefficients=coefficients)

    def probability(self, rows: Examples) -> np.ndarray:
        """Of flagged rows. One that has a label is scored by the teacher that has not learned it."""
        return expit(_design(self._margins(rows), self.centre) @ self.coefficients)

    def _margins(self, rows: Examples) -> np.ndarray:
        """[B, 3]: the log-odds of fraud with the flag, of fraud without it, and of being blocked."""
        features, options = _features(rows, self.values), {"raw_score": True, "num_threads": self.n_threads}
        margins, unknown = np.zeros((len(features), 3)), np.isnan(rows.label)
        for fold, teacher in enumerate(self.labelling):
            # No teacher has seen a row without a label, so all of them are asked.
            if (unseen := unknown | (rows.key % N_FOLDS == fold)).any():
                for column, flag in enumerate((True, False)):
                    flagged = _with_flag(features[unseen], np.full(unseen.sum(), flag))
                    margins[unseen, column] += teacher.predict(flagged, **options)  # type: ignore[arg-type]
        margins[unknown] /= N_FOLDS
        margins[:, 2] = self.blocking.predict(features, **options)  # type: ignore[arg-type]
        return margins


def _value_table(train: Examples) -> ValueTable:
    """Of the numbers whose exact values tell something, in the latest rows too."""
    late = train.time > np.quantile(train.time, 1 - LATEST_SHARE, method="lower")
    columns = telling_numbers(train.rows[~late], train.rows[late] or None)
    return ValueTable.of(train.rows, columns)


def _features(examples: Examples, values: ValueTable) -> np.ndarray:
    """A row without a label does without its own fold too, or its terms would give away that it was blocked."""
    return values.extended(examples.rows, own=True).matrix()


def _with_flag(features: np.ndarray, flag: np.ndarray) -> np.ndarray:
    return np.column_stack([features, flag])


def _design(margins: np.ndarray, centre: np.ndarray | float) -> np.ndarray:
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
