"""Finds features that are filled in after the decision, on a sample of the training period.

Such a column tells a model which rows were blocked, and those are the risky ones. A live payment has not
been decided yet, so there the column says the same of every row.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import bdtrc

from fraud_models.data.checks.features import exclude_or_vouch, rate_in_other_half
from fraud_models.data.checks.finding import Finding
from fraud_models.data.features.transform import FIRST_CODE, MISSING_CODE, OTHER_CODE

MIN_ROWS = 20
_COMMON_SHARE = 0.1  # of the stopped rows; a number that they hold this often may be a filler
_NOT_RARE_SHARE = 0.02
_MANY_VALUES = 20


def sides_of_decision(
    *, blocked: np.ndarray | None, labelled: np.ndarray, in_cg: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the mature rows that were stopped, and of those that were allowed.

    A blocked row of the Control Group was paid all the same, so a late column may treat it either way, and it
    joins a side only if that side has too few rows. Where the decision was not logged, the label stands for it.
    """
    stopped, allowed = (~labelled, labelled) if blocked is None else (blocked, ~blocked)

    def outside_cg(side: np.ndarray) -> np.ndarray:
        return side & ~in_cg if (side & ~in_cg).sum() >= MIN_ROWS else side

    return outside_cg(stopped), outside_cg(allowed)


def check_hindsight(
    features: Mapping[str, np.ndarray],
    stopped: np.ndarray,
    weight: np.ndarray,
    key: np.ndarray,
    *,
    logged: bool,
) -> Finding:
    """`features` holds float numbers and integer category codes, of the two sides of the decision."""
    name = "No feature is filled after the decision"
    if min(stopped.sum(), (~stopped).sum()) < MIN_ROWS:
        return Finding(name, True, "The sample has too few blocked or unlabelled rows for any to show.")
    late = []
    for feature, values in features.items():
        states = _states(values, stopped)
        if _has_filler(values, states, stopped) or _marks_stopped(states, stopped, weight, key):
            late.append(feature)
    if not late:
        return Finding(
            name, True, "No feature is empty, or has a value of its own, in just the blocked rows."
        )
    return Finding.stop(
        name,
        f"{', '.join(map(repr, late))} seems to be filled after the decision: whether it is empty, or which "
        f"value it holds, shows which rows {'were blocked' if logged else 'got no label'}. A model that learns "
        f"this is wrong on live payments, which are not decided yet. {exclude_or_vouch(late)}",
    )


def _states(values: np.ndarray, stopped: np.ndarray) -> np.ndarray:
    """Codes as they are. Numbers are missing, one of a few common values, or any other.

    A score that the incumbent blocks on therefore passes: it is filled alike on both sides of its threshold.
    """
    if values.dtype.kind != "f":
        return values
    distinct, counts = np.unique(values[stopped], return_counts=True)
    common = distinct[counts >= _COMMON_SHARE * stopped.sum()]
    filled = np.where(np.isin(values, common), FIRST_CODE + np.searchsorted(common, values), OTHER_CODE)
    return np.where(np.isnan(values), MISSING_CODE, filled)


def _has_filler(values: np.ndarray, states: np.ndarray, stopped: np.ndarray) -> bool:
    """Whether next to all stopped rows are empty or hold one value, and far fewer allowed ones."""
    counts, is_number = np.bincount(states[stopped]), values.dtype.kind == "f"
    state, n_stopped = counts.argmax(), stopped.sum()
    if counts[state] < 0.99 * n_stopped or state == OTHER_CODE:
        return False
    # Incumbents often block within one channel, or only where a flag is raised, so those need more to count.
    if state == MISSING_CODE or (is_number and len(np.unique(values)) > _MANY_VALUES):
        most = 0.75
    elif is_number and values[states == state][0] > np.nanmin(values):
        most = 0.01
    else:
        most = 0.15
    share = np.mean(states[~stopped] == state)
    return bool(share <= most and bdtrc(counts[state] - 1, n_stopped, share) < 1e-6)


def _marks_stopped(states: np.ndarray, stopped: np.ndarray, weight: np.ndarray, key: np.ndarray) -> bool:
    """Whether many stopped rows have values that next to no allowed row has, such as a reason for declining."""
    marked = rate_in_other_half(states, stopped.astype(float), key % 2 == 0) > (1 + stopped.mean()) / 2
    # Hundreds of rare ones, such as products that nobody inspects, are selection on a feature.
    marked &= np.bincount(states, stopped)[states] >= _NOT_RARE_SHARE * stopped.sum()
    for rows in (marked, states == MISSING_CODE):
        share, share_of_allowed = rows[stopped].mean(), rows[~stopped].mean()
        enough = share >= 0.3 and rows[stopped].sum() >= MIN_ROWS and share >= 50 * share_of_allowed
        if enough and np.average(stopped[rows], weights=weight[rows]) >= 0.98:
            return True
    return False
