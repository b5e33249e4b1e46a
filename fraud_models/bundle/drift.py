"""Compares new traffic with a bundle's profile. No label is needed.

A change is flagged only if it is both beyond chance and large: with enough rows, every change is beyond chance.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import bdtr

from fraud_models.bundle.profile import Profile
from fraud_models.data.features.transform import FIRST_CODE, MISSING_CODE, OTHER_CODE

FALSE_ALARMS = 0.01  # at most this chance of any flag on traffic that has not changed
LARGE_SHIFT = 0.1
LARGE_ALERT_FACTOR = 1.5


@dataclass(frozen=True)
class Change:
    """Shares of rows. For "shifted", `observed` is the share that would have to move to another bin."""

    kind: Literal["missing", "unseen", "shifted", "alert rate"]
    feature: str | None
    expected: float
    observed: float
    flagged: bool

    def __str__(self) -> str:
        if self.kind == "shifted":
            return f"{self.feature}: {self.observed:.1%} of its values have shifted."
        what = {
            "missing": f"{self.feature}: missing in",
            "unseen": f"{self.feature}: a rare or unseen value in",
            "alert rate": "Alert rate: review or block for",
        }[self.kind]
        period = "training" if self.feature else "validation"
        return f"{what} {self.observed:.2%} of rows, against {self.expected:.2%} in {period}."


@dataclass(frozen=True)
class Drift:
    n_rows: int
    changes: list[Change]  # every comparison that was made

    @property
    def flags(self) -> list[Change]:
        return [change for change in self.changes if change.flagged]


def compare(
    profile: Profile,
    names: list[str],
    counts: list[list[int]],
    n_alerts: int,
    limited: Mapping[str, Collection[str]] = {},
) -> Drift:
    """Of a feature in `limited`, only the listed kinds of change are looked for."""
    n_rows = sum(counts[0]) if counts else 0
    if not n_rows:
        return Drift(0, [])
    chance = FALSE_ALARMS / (3 * len(names) + 1)
    n_before = profile.n_reviewed + profile.n_blocked
    expected, observed = n_before / profile.n_valid, n_alerts / n_rows
    large = max(expected, observed) > LARGE_ALERT_FACTOR * min(expected, observed)
    flagged = large and _rates_differ(n_before, profile.n_valid, n_alerts, n_rows, chance)
    changes = [Change("alert rate", None, expected, observed, flagged)]
    for name, before, now in zip(names, profile.counts, counts, strict=True):
        changes.append(_share("missing", name, before, now, chance))
        if before[OTHER_CODE] or now[OTHER_CODE]:
            changes.append(_share("unseen", name, before, now, chance))
        if any(before[FIRST_CODE:]) and any(now[FIRST_CODE:]):
            changes.append(_shift(name, np.array(before[FIRST_CODE:]), np.array(now[FIRST_CODE:]), chance))
    return Drift(
        n_rows, [each for each in changes if each.kind in limited.get(each.feature or "", [each.kind])]
    )


def _share(
    kind: Literal["missing", "unseen"], name: str, before: list[int], now: list[int], chance: float
) -> Change:
    code = MISSING_CODE if kind == "missing" else OTHER_CODE
    expected, observed = before[code] / sum(before), now[code] / sum(now)
    # From 2 points for a share that was near 0 or 1, to 14.5 for one half.
    large = abs(observed - expected) > 0.02 + 0.25 * min(expected, 1 - expected)
    flagged = large and _rates_differ(before[code], sum(before), now[code], sum(now), chance)
    return Change(kind, name, expected, observed, flagged)


def _rates_differ(k_before: int, n_before: int, k_now: int, n_now: int, chance: float) -> bool:
    """If the rates are equal, each event falls among the new rows in proportion to their number."""
    if 2 * (k_before + k_now) > n_before + n_now:  # the test is sharp only for the rarer outcome
        k_before, k_now = n_before - k_before, n_now - k_now
    n_events, share = k_before + k_now, n_now / (n_before + n_now)
    return bool(2 * min(bdtr(k_now, n_events, share), bdtr(k_before, n_events, 1 - share)) < chance)


def _shift(name: str, before: np.ndarray, now: np.ndarray, chance: float) -> Change:
    """The total variation distance, against its largest mean plus McDiarmid's bound on its spread."""
    distance = float(np.abs(before / before.sum() - now / now.sum()).sum() / 2)
    noise = np.sqrt(1 / before.sum() + 1 / now.sum())
    by_chance = noise * (np.sqrt(np.count_nonzero(before + now) - 1) / 2 + np.sqrt(-np.log(chance) / 2))
    return Change("shifted", name, 0.0, distance, bool(distance > max(LARGE_SHIFT, by_chance)))
