"""Everything that exploration.json holds: a planned Control Group beside today's, at several budgets."""

import math
from datetime import datetime, timedelta
from typing import Any

import numpy as np

from fraud_models.config.schema import LOWEST_FLOOR
from fraud_models.data.tables.populations import is_unbiased
from fraud_models.errors import InputError
from fraud_models.lifecycle.exploration import Design, Outlook
from fraud_models.lifecycle.plan import Plan
from fraud_models.lifecycle.refit import Candidate
from fraud_models.report.lineage import lineage
from fraud_models.report.measure import column_scores

WEEKS = 4  # for which the smallest difference is given
RATE_WITHOUT_A_GROUP = 0.05
_POWER = 2.8  # standard errors: a 95% interval then excludes zero four times in five
_BUDGETS = (0.25, 0.5, 1, 2)
_DRAWS = 3


def gather_exploration(plan: Plan) -> dict[str, Any]:
    config, settings, winner = plan.config, plan.config.explore, Candidate.of(plan)
    if not config.data.time:
        raise InputError("A Control Group is planned by the week, so `explore` needs data.time.")
    outlook, (first, last) = Outlook.of(winner), map(datetime.fromisoformat, plan.tables.time_range("test"))
    later, span = outlook.later, max(last - first, timedelta(hours=1))
    n_weeks = later.share * span / timedelta(weeks=1)  # of traffic, that the sample amounts to
    rival, their_scores = _rival(winner, outlook)
    variances, whole_cost = outlook.variances(later.probability, their_scores), float(outlook.losses.sum())

    def measured(chance: np.ndarray, design: Design) -> dict[str, Any]:
        weekly_error = math.sqrt(np.sum(variances / chance) * n_weeks)
        return {
            "share": float(chance[later.blocked].mean()),
            "payments_a_week": float(chance[later.blocked].sum() / n_weeks),
            "cost_a_week": float(chance[later.blocked] @ outlook.losses / n_weeks),
            "smallest_difference": _POWER * weekly_error / math.sqrt(WEEKS),
            "weeks_needed": math.ceil((_POWER * weekly_error / settings.difference) ** 2),
            "next_ap": float(np.mean([outlook.next_ap(design, draw) for draw in range(_DRAWS)])),
        }

    def row(design: Design) -> dict[str, Any]:
        return vars(design) | measured(design.chances(later), design)

    today, rate_today = _today(plan, outlook)
    rate = settings.share or (settings.budget and settings.budget * n_weeks / whole_cost) or rate_today
    rate = min(rate or RATE_WITHOUT_A_GROUP, 1)
    if rate < (settings.floor or LOWEST_FLOOR):
        raise InputError(
            f"The budget pays for {rate:.3%} of the blocked payments, which is below the floor of "
            f"{settings.floor or LOWEST_FLOOR:.3%}. Raise the budget, or lower explore.floor."
        )
    rates = {share: each for share in _BUDGETS if LOWEST_FLOOR <= (each := share * rate) <= 1}
    by_share = bool(settings.share)
    planned = {
        share: row(outlook.planned(each, settings.floor, by_share=by_share)) for share, each in rates.items()
    }
    results = {
        "model": winner.name,
        "rival": rival,
        "weeks": WEEKS,
        "difference": settings.difference,
        "in_money": bool(config.data.amount),
        "blocked_by": "the model" if config.decisions.blocks else "the production system",
        "blocked_a_week": float(later.blocked.sum() / n_weeks),
        "known_blocked_frauds": outlook.n_known_frauds,
        "unbiased": is_unbiased(plan.tables),
        "today": measured(today, Design(0, rate_today)) if rate_today else None,
        "plan": planned[1],
        "planned": list(planned.values()),
        "uniform": [row(Design(0, each)) for each in rates.values()],
        "fewest_weeks": math.ceil(_POWER**2 * variances.sum() * n_weeks / settings.difference**2),
        "as_precise_as_today": rate_today
        and _as_precise(outlook, variances, today, rate_today, settings.floor),
        "lineage": lineage(config, plan.tables),
    }
    return {"verdict": _verdict(results), **results}


def _rival(winner: Candidate, outlook: Outlook) -> tuple[str | None, np.ndarray | None]:
    """What a test would compare the model with: today's score, or else the best other model."""
    plan, choice = winner.choice.plan, winner.choice
    if names := plan.config.data.scores:
        return names[0], column_scores(outlook.later.stored, 0)
    if others := [name for name in plan.models if name != winner.name]:
        name = plan.baseline if plan.baseline in others else max(others, key=choice.valid_ap.__getitem__)
        return name, Candidate(choice, name).tested_model.margins(outlook.later.rows)
    return None, None


def _today(plan: Plan, outlook: Outlook) -> tuple[np.ndarray, float]:
    """Each row's chance of a label as things are, and the uniform rate that costs as much."""
    later, rate = outlook.later, plan.tables.manifest["selection"]["cg_rate"]
    if plan.config.data.label_probability and later.hidden.any():
        logged = np.nan_to_num(later.stored["_logged"].to_numpy()).clip(LOWEST_FLOOR, 1)
        if not plan.config.decisions.blocks:
            return np.where(later.blocked, logged, 1), float(
                np.average(logged[later.blocked], weights=outlook.losses)
            )
        rate = float(
            np.average(logged[later.hidden], weights=(later.probability * later.amount)[later.hidden])
        )
    rate = 0.0 if plan.tables.manifest["all_cg"] else rate
    return np.where(later.blocked, rate, 1), rate


def _as_precise(
    outlook: Outlook, variances: np.ndarray, today: np.ndarray, rate: float, floor: float | None
) -> dict[str, float] | None:
    """The cheapest plan that measures the difference as well as today's group does, if one costs no more."""
    for share in np.arange(1, 21) / 20:
        design = outlook.planned(share * rate, floor)
        if np.sum(variances / design.chances(outlook.later)) <= np.sum(variances / today):
            return vars(design) | {"share_of_cost": outlook.cost(design) / (rate * outlook.losses.sum())}
    return None


def _weeks(design: dict[str, Any]) -> str:
    return "a week" if design["weeks_needed"] <= 1 else f"{design['weeks_needed']:,} weeks"


def _verdict(results: dict[str, Any]) -> list[str]:
    plan, today, cheaper = results["plan"], results["today"], results["as_precise_as_today"]
    what = f"a difference in AP from {results['rival']}" if results["rival"] else "a change in AP"

    def cost(design: dict[str, Any]) -> str:
        return f"{design['cost_a_week']:,.1f} {'in fraud' if results['in_money'] else 'frauds'} a week"

    if not today:
        headline = "There is no Control Group yet. This is what one would cost and show."
    elif cheaper and cheaper["share_of_cost"] < 0.95:
        headline = f"A planned group would measure as well as today's, for {cheaper['share_of_cost']:.0%} of its cost."
    else:
        headline = "On this traffic, a planned group would not measure as well as today's for less."
    lines = [
        headline,
        f"For the budget, the plan lets {plan['share']:.1%} of blocked payments through, which costs {cost(plan)}. "
        f"In {WEEKS} weeks it detects {what} of {plan['smallest_difference']:.3f}, and it needs "
        f"{_weeks(plan)} for one of {results['difference']:g}.",
    ]
    if today:
        lines.append(
            f"Today's group lets {today['share']:.1%} through, costs {cost(today)}, detects "
            f"{today['smallest_difference']:.3f}, and needs {_weeks(today)}."
        )
        if plan["next_ap"] < 0.98 * today["next_ap"]:
            lines.append(
                f"In a simulation the next model is worse with the plan: AP {plan['next_ap']:.3f} against "
                f"{today['next_ap']:.3f}. A higher explore.floor makes the group more even."
            )
    if not results["unbiased"]:
        lines.append(
            "No blocked payment has a label, so these costs rest on the model's guess and may be far off."
        )
    elif n_frauds := results["known_blocked_frauds"]:
        lines.append(
            f"These costs rest on {n_frauds:,} blocked frauds that have a label, so they may be off by "
            f"about {min(2 / math.sqrt(n_frauds), 1):.0%}."
        )
    worth_it = not today or any(
        plan[key] < 0.99 * today[key] for key in ("smallest_difference", "cost_a_week")
    )
    for purpose, design in (
        ("keep today's precision at least cost", cheaper),
        ("spend the budget", worth_it and plan),
    ):
        if design:
            keys = f"{{scale: {design['scale']}, floor: {design['floor']}}}"
            lines.append(f"To {purpose}, set decisions.let_through: {keys}")
    return lines
