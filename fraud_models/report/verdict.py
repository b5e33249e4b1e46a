"""The finding, in plain words."""

from typing import Any

from fraud_models.config.models import BLEND

SUSPICIOUS_AP = 0.98


def is_clear(entry: dict[str, Any]) -> bool:
    low, high = entry["difference_interval"]
    return entry["interval_is_reliable"] and (low > 0 or high < 0)


def verdict(results: dict[str, Any]) -> list[str]:
    """A headline, and the sentences that back it."""
    models = {model["name"]: model for model in results["models"]}
    chosen, baseline = models[results["recommended"]], models[results["baseline"]]
    name, other = chosen["name"], baseline["name"]
    low, high = chosen["test_ap_interval"]
    figure = (
        f"Its average precision (AP) on the test rows is {chosen['test_ap']:.3f} (95% interval {low:.3f} to "
        f"{high:.3f}), where guessing gives {results['test']['fraud_rate']:.3f}."
    )
    tied = any(model["valid_ap"] > chosen["valid_ap"] for model in models.values())
    why = "the simplest of the models tied for best on validation" if tied else "the best on validation"
    why = "which no model clearly beat on validation" if tied and name == BLEND else why
    if len(models) == 1:
        lines = [f"{name} is the only model that was trained.", figure]
    elif chosen is baseline:
        lines = [f"Use {name}, the baseline, {why}.", figure]
    else:
        if not is_clear(chosen):
            headline = f"Use {name}, {why}. On test it shows no clear difference from {other}."
        elif chosen["difference"] > 0:
            headline = f"Use {name}: it beats {other} by more than noise."
        else:
            headline = f"The choice was {name}, {why}, but on test it is clearly worse than {other}."
        lines = [headline, figure, f"That is {_gap(chosen, baseline)}."]
    lines += [
        f"On test, {rival['name']} is higher still: {_gap(rival, baseline)}. Test rows take no part in the choice."
        for rival in sorted(models.values(), key=lambda model: -model["test_ap"])[:1]
        if rival is not chosen
        and rival["difference"] > 0
        and is_clear(rival)
        and not (is_clear(chosen) and chosen["difference"] > 0)
    ]
    if today := _against_today(results):
        lines = [
            *today,
            " ".join(lines).replace("average precision (AP)", "AP"),
        ]
    lines += [
        f"It was not compared with {other['name']}: {other['why_not']}."
        for other in results["incumbents"]
        if other["why_not"]
    ]
    if len(by_seed := chosen["test_ap_by_seed"]) > 1:
        own = by_seed[chosen["seeds"].index(chosen["best_seed"])]
        lines.append(f"Its AP is the mean of {len(by_seed)} seeds. The one that ships has {own:.3f}.")
    if chosen["test_ap"] >= SUSPICIOUS_AP:
        lines.append(
            "An AP so near 1 is suspicious. Check that the features which matter most are known before the decision, "
            "and that no payment stands in two periods."
        )
    if not chosen["interval_is_reliable"]:
        lines.append("Too few separate rows or entities have a test fraud for the intervals to be trusted.")
    if not results["unbiased"]:
        lines.append(
            "There is no Control Group, so every figure describes labelled traffic only. "
            "On all traffic the models may do worse, and rank differently."
        )
    return lines + ([results["time_budget"]["cut"]] if results["time_budget"] else [])


def _against_today(results: dict[str, Any]) -> list[str]:
    """The strongest incumbent gives the headline."""
    name, lines = results["recommended"], []
    compared = sorted(
        (each for each in results["incumbents"] if not each["why_not"]), key=lambda each: each["difference"]
    )
    for other in compared:
        low, high = other["difference_interval"]
        line = (
            f"On {other['frauds']:,} test frauds its average precision (AP) is {other['our_ap']:.3f}, against "
            f"{other['test_ap']:.3f} for {other['name']}: a difference of {other['difference']:+.3f} "
            f"(95% interval {low:+.3f} to {high:+.3f})."
        )
        if money := other["money"]:
            (least, most), per = money["interval"], results["decisions"]["money_per"]
            line += (
                f" With as many alerts, the fraud that is caught changes by {money['value']:+,.2f} in money for every "
                f"{per:,} payments ({least:+,.2f} to {most:+,.2f})."
            )
        if other["is_fresher"]:
            line += " That favours the published model, which has learned later rows than the tested one."
        lines.append(line)
    fair = [
        each for each in compared if not each["is_fresher"] or (is_clear(each) and each["difference"] > 0)
    ]
    if not fair:
        return [f"{name} cannot be compared fairly with the published model.", *lines] if lines else []
    strongest, today = fair[0], f"{fair[0]['name']}, which runs today"
    if not is_clear(strongest):
        return [f"{name} shows no clear difference from {today}.", *lines]
    return [f"{name} is clearly {'better' if strongest['difference'] > 0 else 'worse'} than {today}.", *lines]


def _gap(entry: dict[str, Any], baseline: dict[str, Any]) -> str:
    difference, (low, high) = entry["difference"], entry["difference_interval"]
    return (
        f"{abs(difference):.3f} ({abs(difference) / baseline['test_ap']:.0%}) {'more' if difference > 0 else 'less'} "
        f"than {baseline['name']}'s {baseline['test_ap']:.3f}, with a 95% interval of {low:+.3f} to {high:+.3f}"
    )
