"""What must hold before an update is published. Each check returns its complaint, or None."""

import numpy as np

from fraud_models.bundle.bundle import Bundle
from fraud_models.evaluation.metrics.ranking import average_precision, roc_auc
from fraud_models.lifecycle.days import DAY
from fraud_models.lifecycle.evidence import MIN_FRAUDS
from fraud_models.lifecycle.replay import Lesson, Replay

MAX_RATE_FACTOR = 10
MIN_SKILL_SHARE = 0.25  # of the earlier days' AUC above guessing
MIN_AP_SHARE = 0.5
MAX_MISSING_RISE = 0.5
_CHECKED_ROWS = 2000
_MIN_ROWS = 100


def check_lesson(lesson: Lesson | None, replay: Replay) -> str | None:
    """The newest day's labels against those of earlier days, and the model that has just learned from them."""
    if not lesson:
        day = replay.days.newest_labelled(replay.day)
        traffic = replay.days.traffic(day, day, _CHECKED_ROWS)
        return f"No row of {day} has a label." if traffic and len(traffic) >= _MIN_ROWS else None
    rows = lesson.rows
    if rows.label.sum() < MIN_FRAUDS:
        return None
    if lesson.before.has_enough_frauds:
        margin, label, weight = lesson.before.rows
        rate, usual = np.average(rows.label, weights=rows.weight), np.average(label, weights=weight)
        if rate > MAX_RATE_FACTOR * usual or 1 - rate < (1 - usual) / MAX_RATE_FACTOR:
            return f"{rate:.1%} of {lesson.day} is labelled fraud, against {usual:.2%} of earlier days."
        # The day is measured without weights, or one heavy fraud would decide.
        auc, usual = roc_auc(rows.label, lesson.margins), roc_auc(label, margin, weight)
        noise = (1 / rows.label.sum() + 1 / (1 - rows.label).sum()) ** 0.5 / 12**0.5
        if auc - 0.5 < MIN_SKILL_SHARE * (usual - 0.5) and auc < usual - 5 * noise:
            return f"The labels of {lesson.day} look random: the model's AUC is {auc:.2f}, after {usual:.2f}."
    before, after = (
        average_precision(rows.label, m, rows.weight) for m in (lesson.margins, replay.learner.margins(rows))
    )
    if after < MIN_AP_SHARE * before:
        return f"Learning from {lesson.day} took the AP on that same day from {before:.2f} to {after:.2f}."
    return None


def check_features(replay: Replay) -> str | None:
    """The last day's missing values against those of the first days."""
    day, tables = replay.day - DAY, replay.days.tables
    traffic = replay.days.traffic(day, day, _CHECKED_ROWS)
    if not traffic or len(traffic) < _MIN_ROWS:
        return None
    for name, usual, share in zip(
        tables.transform.names, tables.manifest["missing"], traffic.missing_shares(), strict=True
    ):
        if share > usual + MAX_MISSING_RISE:
            return f"{name!r} is missing in {share:.0%} of the rows of {day}, against {usual:.0%} at first."
    return None


def check_bundle(bundle: Bundle, replay: Replay) -> str | None:
    traffic = replay.days.traffic(*replay.days.recent(replay.day), _CHECKED_ROWS)
    assert traffic
    rows = replay.transfer(traffic)
    if not np.allclose(
        bundle.model.margins(rows.numbers, rows.categories), replay.learner.margins(rows), atol=1e-2
    ):
        return "The new bundle does not give the scores of the model that it was made from."
    return None
