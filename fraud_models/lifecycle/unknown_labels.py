"""The chance that each row was fraud, and how sure that is, from the labels of every period.

The tested model's probabilities alone misprice the blocked rows: the production system may know more than the
features do, and a few large payments make most of a cost. So they are averaged with those of the soft labels' imputer,
which here learns from all periods, and the blocked rows that have a label then correct the level, the slope, the
effect of the amount and the weights of that average.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from fraud_models.data.batch import Batch
from fraud_models.learners.soft_labels.imputer import Examples, Imputer

# Of the prior that nothing needs correcting: the level, the slope, the amount's effect and the model's share.
_PRECISION = np.array([1.0, 2.0, 8.0, 8.0])
_TEACHING_ROWS, _STOPPING_SHARE = 30_000, 0.15  # the former of each kind of row


@dataclass(frozen=True)
class Guess:
    chance: np.ndarray  # the label, where there is one
    errors: np.ndarray  # [B, 4]: how far each chance moves with four independent errors of one SD
    unchecked: np.ndarray  # hidden, and no hidden row has a label. Any of them could be fraud

    def __getitem__(self, rows: np.ndarray) -> "Guess":
        return Guess(self.chance[rows], self.errors[rows], self.unchecked[rows])

    def range_of(self, price: np.ndarray) -> tuple[float, float]:
        """A 95% range for the sum of the frauds' prices, in as much other traffic of the same kind."""
        if (expected := float(price @ self.chance)) <= 0:
            return 0.0, 0.0
        # The second term is that of a Poisson number of frauds like each row.
        variance = np.sum((price @ self.errors) ** 2) + price**2 @ self.chance
        factor = float(np.exp(1.96 * np.sqrt(np.log1p(variance / expected**2))))
        return expected / factor, max(
            expected * factor, float(price @ np.maximum(self.chance, self.unchecked))
        )


def guess_labels(
    rows: Batch,
    *,
    probability: np.ndarray,
    learned: np.ndarray,
    hidden: np.ndarray,
    amount: np.ndarray,
    seed: int,
) -> Guess:
    """`probability` is the tested model's, and is no evidence on the rows that it has `learned`."""
    unknown, chance, errors = np.isnan(rows.label), probability.copy(), np.zeros((len(rows), len(_PRECISION)))
    if (hidden & unknown).any():
        modelled, known = _log_odds(probability[hidden]), ~unknown[hidden]
        imputed = _log_odds(_imputed(rows, hidden, seed)) if known.any() else modelled
        gap = np.where(learned[hidden], 0, modelled - imputed)
        log_odds = imputed + gap / 2
        design = np.column_stack(
            [np.ones(len(known)), _standard(log_odds), _standard(np.log1p(amount[hidden])), gap]
        )
        coefficients, covariance = _correction(design[known], log_odds[known], rows.label[hidden][known])
        chance[hidden] = corrected = expit(log_odds + design @ coefficients)
        errors[hidden] = (
            (corrected * (1 - corrected) * ~known)[:, None] * design @ np.linalg.cholesky(covariance)
        )
    return Guess(np.where(unknown, chance, rows.label), errors, hidden & unknown[hidden].all())


def _imputed(rows: Batch, hidden: np.ndarray, seed: int) -> np.ndarray:
    """For the hidden rows. The imputer is cross-fitted, so no row's own label shapes its teacher."""
    rng, known = np.random.default_rng(seed), ~np.isnan(rows.label)
    kind = np.select([~known, hidden, rows.label == 1], [0, 1, 2], 3)
    share = np.minimum(_TEACHING_ROWS / np.bincount(kind)[kind], 1)
    key = rng.permutation(len(rows))
    examples = Examples(
        rows.numbers, rows.categories, key, np.zeros(len(rows)), rows.label, hidden, share, np.ones(len(rows))
    )
    kept, stopping = rng.random(len(rows)) < share, rng.random(len(rows)) < _STOPPING_SHARE
    stopping[np.argmax(kept & hidden & known)] = False  # the imputer needs one such row
    imputer = Imputer.fit(
        examples[kept & ~stopping],
        examples[kept & stopping],
        decided=True,
        seed=seed,
        n_threads=1,
    )
    return imputer.probability(examples[hidden])


def _correction(design: np.ndarray, offset: np.ndarray, label: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The most probable coefficients of a logistic regression, and their covariance by Laplace's approximation."""

    def loss(coefficients: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds = offset + design @ coefficients
        value = np.sum(np.logaddexp(0, log_odds) - label * log_odds) + _PRECISION @ coefficients**2 / 2
        return value, (expit(log_odds) - label) @ design + _PRECISION * coefficients

    best = minimize(loss, np.zeros(len(_PRECISION)), jac=True, method="L-BFGS-B").x
    chance = expit(offset + design @ best)
    return best, np.linalg.inv(design.T * (chance * (1 - chance)) @ design + np.diag(_PRECISION))


def _log_odds(probability: np.ndarray) -> np.ndarray:
    return logit(probability.clip(1e-9, 1 - 1e-9))


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / max(values.std(), 1e-6)
