"""Checks of each newly labelled day, before an update publishes what it has learned. Each returns its complaint."""

from datetime import date
from functools import lru_cache

import numpy as np
from scipy.special import pdtr

from fraud_models.data.batch import OTHER_CODE, Batch
from fraud_models.data.tables.rows import Rows, count
from fraud_models.data.tables.sample import traffic_batch
from fraud_models.evaluation.metrics.ranking import average_precision, roc_auc
from fraud_models.lifecycle.days import DAY, Days
from fraud_models.lifecycle.gate import MIN_FRAUDS, auc_noise
from fraud_models.lifecycle.replay import NewDay, Replay

MAX_RISE, MAX_FALL = 10, 3  # of the fraud rate, as factors
MAX_STALLED_DAYS = 7  # so many days are also judged together, for traffic with few frauds a day
MIN_MISSING_FRAUDS = 30
BY_CHANCE = 1e-5
MIN_SKILL_SHARE = 0.25  # of the earlier days' AUC above guessing
MIN_AP_SHARE = 0.5
MAX_MISSING_RISE = 0.5
STUCK_SHARE = 0.95
_USUAL_DAYS, _VARIED_DAYS = 28, 7
_CHECKED_ROWS = 2000
_MIN_ROWS = 100


def check_counts(
    days: Days, day: date, expired: dict[str, tuple[float, float]], since: str = ""
) -> str | None:
    """A day's labels and frauds against those of the days before it, back to `since` at most.

    `expired` has the labelled rows and the frauds of days that the tables may no longer hold.
    """
    tables, name = days.tables, day.isoformat()
    if not count(tables, Rows("labelled", name)):
        return f"No row of {day} has a label." if count(tables, Rows("all", name)) >= _MIN_ROWS else None
    stored = {each: Rows("labelled", each) for each in days.with_rows(date.min, day)[-2 * _USUAL_DAYS :]}
    counts = expired | {
        d: (count(tables, rows), count(tables, rows.with_label(1))) for d, rows in stored.items()
    }
    counts = {d: each for d, each in sorted(counts.items()) if since <= d <= name and each[0]}
    return (check_collapse(counts) or check_jump(counts)) if name in counts else None


def check_jump(counts: dict[str, tuple[float, float]]) -> str | None:
    """From each day's labelled rows and frauds, in order: whether the last has far too many frauds."""
    *earlier, (n_rows, n_frauds) = counts.values()
    usual_rows, usual_frauds = np.array(earlier[-_USUAL_DAYS:]).reshape(-1, 2).sum(axis=0)
    if min(n_frauds, usual_frauds) < MIN_FRAUDS:
        return None
    rate, usual = n_frauds / n_rows, usual_frauds / usual_rows
    if rate > MAX_RISE * usual or 1 - rate < (1 - usual) / MAX_RISE:
        return f"{rate:.1%} of {list(counts)[-1]} is labelled fraud, against {usual:.2%} of earlier days."
    return None


def check_collapse(counts: dict[str, tuple[float, float]]) -> str | None:
    """From each day's labelled rows and frauds, in order: whether the last days lack most of their frauds."""
    days, (n_rows, n_frauds) = list(counts), np.array(list(counts.values())).reshape(-1, 2).T
    for n_days in range(1, min(MAX_STALLED_DAYS, len(days) - 1) + 1):
        usual = slice(-n_days - _USUAL_DAYS, -n_days)
        rate = n_frauds[usual].sum() / n_rows[usual].sum()
        expected, found = rate * n_rows[-n_days:].sum(), n_frauds[-n_days:].sum()
        if expected < MIN_MISSING_FRAUDS or found * MAX_FALL >= expected:
            continue
        # Fraud comes in bursts, so chance is judged by how much the earlier days varied.
        spread = max(np.mean((n_frauds[usual] - rate * n_rows[usual]) ** 2 / (rate * n_rows[usual])), 1)
        if pdtr(found / spread, expected / spread) < BY_CHANCE:
            period = days[-1] if n_days == 1 else f"{days[-n_days]} to {days[-1]}"
            return (
                f"The labels of {period} hold {found:,.0f} frauds, where earlier days had about {expected:,.0f} "
                "in as many rows. Reports of fraud may have stopped arriving."
            )
    return None


def check_skill(new: NewDay) -> str | None:
    """Whether the model tells the day's frauds from its genuine rows about as well as on earlier days."""
    rows = new.scored
    if (
        not rows
        or min(rows.label.sum(), (1 - rows.label).sum()) < MIN_FRAUDS
        or not new.before.has_enough_frauds
    ):
        return None
    earlier = new.before.rows
    # The day is measured without weights, or one heavy fraud would decide.
    auc = roc_auc(rows.label, rows.margins)
    usual = roc_auc(earlier.label, earlier.margins, earlier.weight) if earlier.has_both_classes else 0.5
    if auc - 0.5 < MIN_SKILL_SHARE * (usual - 0.5) and auc < usual - 5 * auc_noise(rows.label):
        return f"The labels of {new.day} look random: the model's AUC is {auc:.2f}, after {usual:.2f}."
    return None


def check_training(new: NewDay, replay: Replay) -> str | None:
    """The model that has just learned from a day, against the one that had not."""
    if not new.scored or new.scored.label.sum() < MIN_FRAUDS or replay.learned[1] < new.day:
        return None
    before, after = (
        average_precision(r.label, r.margins, r.weight) for r in (new.scored, replay.on(new.day)) if r
    )
    if after < MIN_AP_SHARE * before:
        return f"Learning from {new.day} took the AP on that same day from {before:.2f} to {after:.2f}."
    return None


class FeatureChecks:
    """Whether a column's feed has broken: it is mostly empty, or stuck at one value."""

    def __init__(self, days: Days) -> None:
        self._days, self._tables = days, days.tables.seen_through(days.first_transform)
        self._traffic = lru_cache(2 * _VARIED_DAYS)(self._sample)

    def of(self, day: date) -> str | None:
        if not (traffic := self._traffic(day.isoformat())):
            return None
        return self._missing(day, traffic) or self._stuck(day, traffic)

    def _sample(self, day: str) -> Batch | None:
        period = self._days.with_rows(*[date.fromisoformat(day)] * 2)
        traffic = traffic_batch(self._tables, period, _CHECKED_ROWS)
        return traffic if traffic and len(traffic) >= _MIN_ROWS else None

    def _missing(self, day: date, traffic: Batch) -> str | None:
        tables = self._tables
        for name, usual, share in zip(
            tables.transform.names, tables.manifest["missing"], traffic.missing_shares(), strict=True
        ):
            if share > usual + MAX_MISSING_RISE and name not in tables.derivation.often_missing:
                return (
                    f"{name!r} is missing in {share:.0%} of the rows of {day}, against {usual:.0%} at first."
                )
        return None

    def _stuck(self, day: date, traffic: Batch) -> str | None:
        """Against the days just before, since a weekday or an exchange rate has one value on every day."""
        transform, (values, shares) = self._tables.transform, _commonest(traffic)
        # All numbers above the known range look alike, as do all new categories. A counter soon is there.
        alike = [np.float32(each.scores[-1]) for each in transform.numerical]
        alike += [np.float32(OTHER_CODE)] * len(transform.categorical)
        stuck = np.flatnonzero((shares >= STUCK_SHARE) & ~np.isclose(values, alike))
        if not (raw := [i for i in stuck if transform.names[i] not in self._tables.derivation.names]):
            return None
        before = map(self._traffic, self._days.with_rows(date.min, day - DAY)[-_VARIED_DAYS:])
        earlier_shares = [_commonest(each)[1] for each in before if each]
        for i in raw:
            if (usual := max((each[i] for each in earlier_shares), default=1)) < STUCK_SHARE / 2:
                return (
                    f"{transform.names[i]!r} has one value in {shares[i]:.0%} of the rows of {day}, and no value "
                    f"had over {usual:.0%} on the days before."
                )
        return None


def _commonest(rows: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's commonest value, which may be a missing one, and its share of the rows."""
    counted = [np.unique(column, return_counts=True) for column in rows.matrix().T]
    values, counts = np.array([(each[n.argmax()], n.max()) for each, n in counted]).T
    return values, counts / len(rows)
