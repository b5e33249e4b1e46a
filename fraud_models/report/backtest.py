"""Everything that backtest.json holds: each strategy's days, its cost, and the rank tests."""

from dataclasses import asdict
from typing import Any

import numpy as np

from fraud_models.config.strategies import (
    DEFAULT_COMPARED,
    DEFAULT_STRATEGY,
    MAX_COMPARED,
    STRATEGIES,
    strategy_of,
)
from fraud_models.data.tables.populations import evaluation_rows, is_unbiased
from fraud_models.evaluation.metrics.ranks import LEVEL, rank_test
from fraud_models.lifecycle.backtest import METRICS, scaled_k, strategy_stage
from fraud_models.lifecycle.choice import TIE
from fraud_models.lifecycle.days import Days
from fraud_models.report.lineage import lineage

MIN_BLOCKS = 5
_SIMPLEST = "simplest of the incremental strategies that tie for best"


def gather_backtest(days: Days) -> dict[str, Any]:
    daily = days.config.daily
    strategies = {name: _strategy(days, name) for name in daily.strategies or STRATEGIES}
    # Never chosen by the results, or the tests would not hold their level.
    compared = daily.compare or (daily.strategies or DEFAULT_COMPARED)[:MAX_COMPARED]
    some = next(iter(strategies.values()))
    tests = {
        metric: _test({name: strategies[name]["days"] for name in compared}, metric, daily.block_days)
        for metric in METRICS
        if some[f"mean_{metric}"] is not None
    }
    results = {
        "strategies": list(strategies.values()),
        "tests": tests,
        "block_days": daily.block_days,
        "lag": days.config.lag,
        "measured_on": evaluation_rows(days.tables, "").described,
        "k": scaled_k(days),
        "reference_rate": days.tables.manifest["fraud_rate"],
        "unbiased": is_unbiased(days.tables),
        "lineage": lineage(days.config, days.tables),
    }
    return {"verdict": _verdict(results), **results}


def _strategy(days: Days, name: str) -> dict[str, Any]:
    saved = strategy_stage(days, name).manifest
    return {
        "name": name,
        **{f"mean_{metric}": _mean(saved["days"], metric) for metric in METRICS},
        "seconds": saved["seconds"],
        "first_fit_seconds": saved["first_fit_seconds"],
        "days_kept": days.config.days_kept(name),
        "model": saved["model"],
        "days": saved["days"],
    }


def _mean(days: list[dict[str, Any]], metric: str) -> float | None:
    values = [day[metric] for day in days if day[metric] is not None]
    return float(np.mean(values)) if values else None


def _test(by_name: dict[str, list[dict[str, Any]]], metric: str, block_days: int) -> dict[str, Any]:
    """Neighbouring days are alike, so the unit is a whole block of days."""
    n_days = len(next(iter(by_name.values())))
    blocks = [
        [_mean(days[first : first + block_days], metric) for days in by_name.values()]
        for first in range(0, n_days - block_days + 1, block_days)
    ]
    blocks = [block for block in blocks if None not in block]
    if len(by_name) < 2:
        return {"blocks": len(blocks), "skipped": "they need two strategies"}
    if len(blocks) < MIN_BLOCKS:
        reason = f"they need {MIN_BLOCKS} blocks of {block_days} days, and there are {len(blocks)}"
        return {"blocks": len(blocks), "skipped": reason}
    test = rank_test(np.array(blocks))
    ranks = dict(zip(by_name, test.mean_ranks, strict=True))
    differing = [
        [better, worse]
        for better in ranks
        for worse in ranks
        if test.p_value < LEVEL and ranks[worse] - ranks[better] > test.critical_difference
    ]
    return {
        "blocks": len(blocks),
        "skipped": None,
        **asdict(test),
        "mean_ranks": ranks,
        "differing": differing,
    }


def _verdict(results: dict[str, Any]) -> list[str]:
    ranked = sorted(results["strategies"], key=lambda strategy: -strategy["mean_ap"])
    days, test = ranked[0]["days"], results["tests"]["ap"]
    lines = [
        f"{ranked[0]['name']} has the highest mean daily AP, {ranked[0]['mean_ap']:.3f}, over {len(days)} days "
        f"from {days[0]['date']}."
    ]
    lines += [
        f"{each['name']}, the default, is {each['model']} trained anew each day: {each['mean_ap']:.3f}."
        for each in ranked
        if each["name"] == DEFAULT_STRATEGY
    ]
    incremental, retrained = (
        [each for each in results["strategies"] if strategy_of(each["name"]).learning in kinds]
        for kinds in (["incremental"], ["window", "history"])
    )
    if incremental and retrained:
        best, rival = (max(kind, key=lambda each: each["mean_ap"]) for kind in (incremental, retrained))
        tied = [each for each in incremental if each["mean_ap"] >= best["mean_ap"] * (1 - TIE)]
        chosen = min(tied, key=lambda each: list(STRATEGIES).index(each["name"]))
        ap, cost = (chosen[key] / rival[key] for key in ("mean_ap", "seconds"))
        lines.append(
            f"{chosen['name']}, the {'best incremental strategy' if chosen is best else _SIMPLEST}, has {ap:.1%} "
            f"of the AP of the best retraining, {rival['name']}, for {cost:.0%} of its training time."
        )
    if test["skipped"]:
        lines.append(f"Friedman's and Nemenyi's tests were skipped: {test['skipped']}.")
    else:
        pairs = "; ".join(f"{better} ahead of {worse}" for better, worse in test["differing"])
        lines.append(
            f"Over {test['blocks']} blocks of days, Friedman's test of {', '.join(test['mean_ranks'])} gives "
            f"p = {test['p_value']:.2g}, and Nemenyi's {f'puts {pairs}' if pairs else 'tells no two of them apart'}."
        )
    if not results["unbiased"]:
        lines.append("There is no Control Group, so every figure describes labelled traffic only.")
    return lines
