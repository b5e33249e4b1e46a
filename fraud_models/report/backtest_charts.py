"""The charts of a backtest's report."""

from typing import Any

import numpy as np
from matplotlib.dates import ConciseDateFormatter

from fraud_models.report.charts import chart, line_style

_WEEK = np.timedelta64(7, "D")


def daily_curves(strategies: list[dict[str, Any]], metric: str, title: str) -> str:
    """Each strategy's days faintly, and the mean of its last seven."""
    drawn: list[str] = []
    with chart(drawn, 7.5, 3.4) as axes:
        for index, strategy in enumerate(strategies):
            days = [day for day in strategy["days"] if day[metric] is not None]
            dates, values = (
                np.array([day["date"] for day in days], "datetime64[D]"),
                np.array([d[metric] for d in days]),
            )
            week = [values[(dates > day - _WEEK) & (dates <= day)].mean() for day in dates]
            axes.plot(dates, values, ".", markersize=2, alpha=0.4, color=line_style(index)["color"])
            axes.plot(dates, week, linewidth=1.3, label=strategy["name"], **line_style(index))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
        axes.set(ylabel=title)
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1))
    return drawn[0]


def critical_difference(test: dict[str, Any]) -> str:
    """Mean ranks. A bar joins strategies that Nemenyi's test cannot tell apart."""
    drawn: list[str] = []
    names = sorted(test["mean_ranks"], key=test["mean_ranks"].get)
    ranks, reach = np.array([test["mean_ranks"][name] for name in names]), test["critical_difference"]
    ends = ranks.searchsorted(ranks + reach, "right") - 1
    groups = [(first, last) for first, last in enumerate(ends) if last > first and last not in ends[:first]]
    with chart(drawn, 7.5, 1.2 + 0.25 * (len(names) + len(groups))) as axes:
        for row, (first, last) in enumerate(groups, 1):
            axes.plot([ranks[first] - 0.03, ranks[last] + 0.03], [row, row], color="#222222", linewidth=3)
        for row, (name, rank) in enumerate(zip(names, ranks, strict=True)):
            depth = len(groups) + len(names) - row
            axes.plot([rank, rank], [0, depth], color=line_style(row)["color"], linewidth=1)
            axes.annotate(
                f"{name} ({rank:.1f})", (rank, depth), (3, 0), textcoords="offset points", va="center"
            )
        axes.set(xlim=(0.9, len(names) + 0.9), ylim=(len(groups) + len(names) + 0.7, 0), yticks=[])
        axes.set(
            xticks=range(1, len(names) + 1),
            title=f"Mean rank, 1 best; the critical difference is {reach:.2f}",
        )
        axes.xaxis.tick_top()
        axes.grid(False)
        axes.spines[["left", "bottom"]].set_visible(False)
        axes.spines["top"].set_visible(True)
    return drawn[0]
