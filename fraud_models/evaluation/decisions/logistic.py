"""A small weighted logistic regression whose slopes have a Gaussian prior and a floor."""

import numpy as np
from scipy.special import expit


def fit_logistic(
    inputs: np.ndarray,
    label: np.ndarray,
    weight: np.ndarray,
    *,
    start: np.ndarray,
    precision: np.ndarray,
    least_slope: float,
) -> np.ndarray:
    """The intercept, then a slope for each column. The slopes' prior is centred on their `start`.

    The intercept has no prior, so the mean probability is the fraud rate. Labels may be soft.
    """
    from scipy.optimize import minimize

    fraud, design = label.astype(float), np.column_stack([np.ones(len(label)), inputs])
    # Frauds then count for their effective number, which is what the prior is weighed against.
    weight = weight * (fraud @ weight / (fraud @ np.square(weight)))

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds, away = design @ parameters, (parameters - start)[1:]
        value = weight @ (np.logaddexp(0, log_odds) - fraud * log_odds) + away @ precision @ away / 2
        return value, (weight * (expit(log_odds) - fraud)) @ design + np.append(0, precision @ away)

    bounds = [(None, None)] + [(least_slope, None)] * len(precision)
    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-11}).x
