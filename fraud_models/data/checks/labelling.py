"""Checks of which rows have a label, from counts of the rows that are old enough for one."""

import math
from collections.abc import Mapping

from scipy.special import bdtr, bdtrc

from fraud_models.config.schema import Data
from fraud_models.data.checks.finding import Finding
from fraud_models.data.selection.weights import Tally

SAY_UNLISTED = (
    "If the outcomes table lists frauds alone, set data.outcomes.unlisted: genuine, with a data.label_delay "
    "after which a payment without a chargeback counts as genuine."
)
_NOTABLE_SHARE = 0.02
_CHANCE = 1e-4


def period(split: str) -> str:
    """A split in words. Any name but those of a run's three splits is a day."""
    names = {"train": "training", "valid": "validation", "test": "test"}
    return f"the {names[split]} split" if split in names else split


def check_cg_labels(counts: Mapping[str, tuple[int, int]], data: Data) -> Finding:
    """`counts` has the Control Group's rows, and the unlabelled among them, in each split that is learned from."""
    name = "The Control Group has its labels"
    shares = {split: n_missing / n_rows for split, (n_rows, n_missing) in counts.items() if n_missing}
    if not shares:
        return Finding(name, True, "Each of its rows that is old enough for a label has one.")
    worst = max(shares, key=lambda split: shares[split])
    facts = (
        f"In {period(worst)}, {counts[worst][1]:,} of the {counts[worst][0]:,} rows of the Control Group "
        f"({data.control_group!r}) that are old enough for a label have none ({shares[worst]:.0%})."
    )
    if shares[worst] <= data.max_unlabelled_cg:
        passed = shares[worst] <= _NOTABLE_SHARE
        risk = (
            "" if passed else " If that depends on the outcome, the probabilities are off by about as much."
        )
        return Finding(name, passed, facts + risk)
    unlisted = f"{SAY_UNLISTED} " if data.outcomes and not data.outcomes.unlisted else ""
    return Finding.stop(
        name,
        f"{facts} The rest is no longer a random sample, so every probability would be off. {unlisted}Supply "
        "the labels, or lengthen data.label_delay if they are still to come. If they are missing for reasons "
        f"unrelated to fraud, set data.max_unlabelled_cg: {math.ceil(100 * shares[worst]) / 100:g}.",
    )


def check_cg_decisions(allowed: Tally, blocked: Tally, data: Data) -> Finding:
    """The weights take the Control Group's rate for that of the blocked rows, unless a probability is logged."""
    name = "The Control Group is drawn regardless of the decision"
    rate = (allowed.cg + blocked.cg) / (allowed.rows + blocked.rows)
    expected = blocked.rows * rate
    too_few = blocked.cg < expected / 2 and bdtr(blocked.cg, blocked.rows, rate) < _CHANCE
    too_many = blocked.cg > expected * 2 and bdtrc(blocked.cg - 1, blocked.rows, rate) < _CHANCE
    facts = (
        f"data.blocked column {data.blocked!r} marks {blocked.cg:,} labelled Control Group rows as blocked, "
        f"where about {expected:,.0f} were expected."
    )
    if not (too_few or too_many):
        return Finding(name, True, facts)
    return Finding.stop(
        name,
        f"{facts} The blocked rows would get the wrong weight. If the Control Group's rate differs from row to "
        "row, give data.label_probability. For its rows the column must say what the decision would have "
        "been; if that was not logged, move the column to data.exclude.",
    )


def check_outcomes(*, n_frauds: int, n_genuine: int, n_allowed: int) -> Finding:
    """For an outcomes table of which the user has not said what it leaves out."""
    name = "The outcomes are not frauds alone"
    facts = f"The outcomes table gives {n_frauds:,} frauds and {n_genuine:,} genuine rows."
    if n_genuine >= n_frauds or n_frauds + n_genuine >= n_allowed / 2:
        return Finding(name, True, facts)
    return Finding.stop(
        name,
        f"{facts} Most rows are not in it, so a model would take most payments for fraud. {SAY_UNLISTED} If "
        "the rest really is unknown, set that key to unknown.",
    )
