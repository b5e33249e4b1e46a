"""Everything that exploration.json holds: a planned Control Group beside today's, at several budgets."""

import math
from datetime import datetime, timedelta
from functools import cache
from typing import Any, Literal

import numpy as np

from fraud_models.config.schema import LOWEST_FLOOR
from fraud_models.data.tables.populations import is_unbiased
from fraud_models.errors import InputError
from fraud_models.evaluation.decisions.exploration import CEILING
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
_NO_WORSE = 0.98  # of the next model's AP
_SURELY = 0.9  # of an error. A predicted ratio of two errors is itself off by about a tenth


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
            "cost_a_week": outlook.cost(chance) / n_weeks,
            "cost_range": [end / n_weeks for end in outlook.cost_range(chance)],
            "one_weeks_sd": math.sqrt(outlook.cost_variance(chance) / n_weeks),
            "smallest_difference": _POWER * weekly_error / math.sqrt(WEEKS),
            "weeks_needed": math.ceil((_POWER * weekly_error / settings.difference) ** 2),
            "next_ap": float(np.mean([outlook.next_ap(design, draw) for draw in range(_DRAWS)])),
        }

    @cache
    def row(design: Design) -> dict[str, Any]:
        return vars(design) | measured(design.chances(later), design)

    today, rate_today = _today(plan, outlook)
    rate = settings.share or (settings.budget and settings.budget * n_weeks / whole_cost) or rate_today
    rate = min(rate or RATE_WITHOUT_A_GROUP, 1)
    if rate < (floor := settings.floor or LOWEST_FLOOR):
        least = (
            f"an explore.share of {floor:g}"
            if settings.share
            else f"an explore.budget of {math.ceil(floor * whole_cost / n_weeks * 100) / 100:,.2f}"
        )
        raise InputError(
            "The budget pays for a share of the blocked payments that is below the floor of "
            f"{100 * floor:g}%. Set {least} or more{', or lower explore.floor' * (floor > LOWEST_FLOOR)}."
        )
    rates = {share: each for share in _BUDGETS if LOWEST_FLOOR <= (each := share * rate) <= 1}
    by_share = bool(settings.share)
    planned = {
        share: row(outlook.planned(each, settings.floor, by_share=by_share)) for share, each in rates.items()
    }
    usual_rate = rate_today or rate
    cheaper = rate_today and _as_precise(outlook, variances, today, rate_today, settings.floor)
    half = outlook.planned(usual_rate / 2, settings.floor) if usual_rate / 2 >= LOWEST_FLOOR else None
    results = {
        "model": winner.name,
        "rival": rival,
        "weeks": WEEKS,
        "difference": settings.difference,
        "in_money": bool(config.data.amount),
        "blocked_by": "the model" if config.decisions.blocks else "the production system",
        "blocked_a_week": float(later.blocked.sum() / n_weeks),
        "known_blocked_frauds": outlook.n_known_frauds,
        "costs_are_guessed": bool(outlook.guesses[1].unchecked[later.blocked].any()),
        "unbiased": is_unbiased(plan.tables),
        "today": measured(today, Design(0, rate_today)) if rate_today else None,
        "plan": planned[1],
        "uniform_for_budget": row(Design(0, rate)),
        "planned": list(planned.values()),
        "uniform": [row(Design(0, each)) for each in rates.values()],
        "fewest_weeks": math.ceil(_POWER**2 * variances.sum() * n_weeks / settings.difference**2),
        "as_precise_as_today": row(cheaper)
        | {"share_of_cost": outlook.cost(cheaper.chances(later)) / outlook.cost(today)}
        if cheaper
        else None,
        "half": half and row(half),
        "lineage": lineage(config, plan.tables),
    }
    results["half_is_enough"] = _half_is_enough(results)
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
) -> Design | None:
    """The cheapest plan that measures the difference as well as today's group does, if one costs no more."""
    for share in np.arange(1, 21) / 20:
        design = outlook.planned(share * rate, floor)
        if np.sum(variances / design.chances(outlook.later)) <= np.sum(variances / today):
            return design
    return None


def _half_is_enough(results: dict[str, Any]) -> Literal["yes", "barely", "no"] | None:
    """Whether a plan for half the cost of today's group, or else of a uniform one, does as well as that group."""
    if not (half := results["half"]):
        return None
    usual = results["today"] or results["uniform_for_budget"]
    if half["smallest_difference"] > usual["smallest_difference"] or _trains_worse(half, usual):
        return "no"
    return "yes" if half["smallest_difference"] <= _SURELY * usual["smallest_difference"] else "barely"


def _trains_worse(group: dict[str, Any], usual: dict[str, Any]) -> bool:
    return group["next_ap"] < _NO_WORSE * usual["next_ap"]


def _weeks(design: dict[str, Any]) -> str:
    return "a week" if design["weeks_needed"] <= 1 else f"{design['weeks_needed']:,} weeks"


def _rounded(cost: float) -> str:
    """To three digits, since no cost is known better."""
    return f"{float(f'{cost:.3g}'):,.12g}"


def _verdict(results: dict[str, Any]) -> list[str]:
    plan, today, cheaper = results["plan"], results["today"], results["as_precise_as_today"]
    what = f"a difference in AP from {results['rival']}" if results["rival"] else "a change in AP"

    def cost(design: dict[str, Any]) -> str:
        low, high = map(_rounded, design["cost_range"])
        unit = "in fraud" if results["in_money"] else "frauds"
        return f"{_rounded(design['cost_a_week'])} {unit} a week (95% range: {low} to {high})"

    detected = (
        f"{what} of {plan['smallest_difference']:.3f}"
        if plan["smallest_difference"] < 1
        else "no difference in AP"
    )
    saves = cheaper and cheaper["share_of_cost"] < 0.95
    if not today:
        headline = "There is no Control Group yet. This is what one would cost and show."
    elif saves:
        headline = f"A planned group would measure as well as today's, for {cheaper['share_of_cost']:.0%} of its cost."
    else:
        headline = "On this traffic, a planned group would not measure as well as today's for less."
    lines = [headline, *_on_half(results)]
    lines.append(
        f"For the budget, the plan lets {plan['share']:.1%} of blocked payments through, which costs {cost(plan)}. "
        f"In {WEEKS} weeks it detects {detected}, and it needs "
        f"{_weeks(plan)} for one of {results['difference']:g}."
    )
    if plan["share"] >= CEILING - 1e-6 > plan["floor"]:
        lines.append(
            "The plan leaves some of the budget unspent, since it gives no payment a chance above one half."
        )
    if today:
        lines.append(
            f"Today's group lets {today['share']:.1%} through, costs {cost(today)}, detects "
            f"{today['smallest_difference']:.3f}, and needs {_weeks(today)}."
        )
    if results["costs_are_guessed"]:
        lines.append(
            "No payment that is known to have been blocked has a label, so these costs are the model's guess, and can "
            "be many times too low. Each range therefore ends at the cost if every such payment were fraud."
        )
    elif n_frauds := results["known_blocked_frauds"]:
        lines.append(f"The costs rest on {n_frauds:,} blocked fraud{'s' * (n_frauds > 1)} with a label.")
    elif results["blocked_by"] != "the model":
        lines.append(
            "No blocked payment with a label was fraud, so the costs are uncertain: go by their ranges."
        )
    worth_it = not today or any(
        plan[key] < 0.99 * today[key] for key in ("smallest_difference", "cost_a_week")
    )
    for purpose, design in (
        ("keep today's precision at least cost", saves and cheaper),
        ("spend the budget", worth_it and plan),
    ):
        if design:
            keys = f"{{scale: {design['scale']}, floor: {design['floor']}}}"
            lines.append(f"To {purpose}, set decisions.let_through: {keys}")
            if today and _trains_worse(design, today):
                lines.append(
                    f"In a simulation, that plan trains a worse model than today's group: AP {design['next_ap']:.3f} "
                    f"against {today['next_ap']:.3f}."
                )
    return lines


def _on_half(results: dict[str, Any]) -> list[str]:
    if not (half := results["half"]):
        return []
    usual, whose = (
        (results["today"], "today's cost")
        if results["today"]
        else (results["uniform_for_budget"], "a uniform group's cost")
    )
    answer = {"yes": "is enough", "barely": "may be just enough, or just too little", "no": "is not enough"}
    return [
        f"Half of {whose} {answer[results['half_is_enough']]}. A plan for half detects a difference of "
        f"{half['smallest_difference']:.3f} against {usual['smallest_difference']:.3f}, and its next model has an AP "
        f"of {half['next_ap']:.3f} against {usual['next_ap']:.3f}."
    ]
