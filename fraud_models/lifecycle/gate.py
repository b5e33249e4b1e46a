"""What must hold before a model replaces the published one."""

import numpy as np

from fraud_models.data.checks.finding import Finding
from fraud_models.errors import InputError
from fraud_models.evaluation.metrics.bootstrap import paired_bootstrap
from fraud_models.evaluation.metrics.ranking import roc_auc
from fraud_models.lifecycle.releases import BEATS_GUESSING
from fraud_models.lifecycle.trained import Scored

MIN_FRAUDS = 20  # fewer say nothing about a model
MAX_LOSS = 0.05  # of AP. With enough rows, a smaller loss would be beyond chance too
_RESAMPLES = 300


def auc_noise(label: np.ndarray) -> float:
    """The standard error of a guess's AUC."""
    return float((1 / label.sum() + 1 / (1 - label).sum()) / 12) ** 0.5


def beats_guessing(unseen: Scored) -> Finding:
    """On rows that the scoring model had not learned."""
    if min(unseen.label.sum(), (1 - unseen.label).sum()) < MIN_FRAUDS:
        return Finding(
            BEATS_GUESSING, True, "Too few frauds have been scored to compare the model with guessing."
        )
    auc = roc_auc(unseen.label, unseen.margins)
    passed = auc - 0.5 > 2 * auc_noise(unseen.label)
    verdict = "" if passed else ", which is no better than guessing"
    return Finding(
        BEATS_GUESSING, passed, f"On rows that it had not learned, the model's AUC is {auc:.2f}{verdict}."
    )


def not_worse(check: str, where: str, ours: tuple[str, Scored], theirs: tuple[str, Scored]) -> Finding:
    """Fails if the first of two named models loses over MAX_LOSS of the second's AP, and beyond chance."""
    (our_name, rows), (their_name, other) = ours, theirs
    n_frauds = int(rows.label.sum())
    if not rows.has_both_classes:
        return Finding(check, True, f"{where}, there are too few frauds to compare the models.")
    same = np.array_equal(rows.margins, other.margins)
    found = paired_bootstrap(
        rows.label,
        {"ours": rows.margins[None], "theirs": other.margins[None]},
        baseline="theirs",
        weight=rows.weight,
        n_resamples=1 if same else _RESAMPLES,
    )
    ap, their_ap, (low, high) = found["ours"].ap, found["theirs"].ap, found["ours"].difference_interval
    passed = n_frauds < MIN_FRAUDS or high >= 0 or ap >= (1 - MAX_LOSS) * their_ap
    interval = "" if same else f" (95% interval of the difference {low:+.3f} to {high:+.3f})"
    return Finding(
        check,
        passed,
        f"{where}, with {n_frauds:,} frauds, AP is {ap:.3f} for the {our_name} model and {their_ap:.3f} for the "
        f"{their_name} one{interval}.{'' if passed else ' That is clearly worse.'}",
    )


def require(findings: list[Finding], fix: str, *, accept_weak: bool = False) -> None:
    counted = (each for each in findings if not (accept_weak and each.check == BEATS_GUESSING))
    if failed := [finding.message for finding in counted if not finding.passed]:
        raise InputError(
            f"{' '.join(failed)} The new model was not published, and the last one stays. {fix} "
            "If all is as it should be, add --force."
        )
