"""The reports' charts, as SVG to place in a page."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "tabfraud",
    "text.parse_math": False,  # a dollar sign in a column's name is a dollar sign
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
}
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#7a5195", "#8c6d31", "#222222")
_MEASURES = {"train_loss": "training loss", "valid_loss": "validation loss", "valid_ap": "validation AP"}


@contextmanager
def chart(drawn: list[str], width: float, height: float) -> Iterator[Axes]:
    """Gives axes to draw on, and then adds the finished SVG to `drawn`."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure((width, height), layout="constrained")
        yield figure.subplots()
        figure.savefig(
            text := io.StringIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
        )
    drawn.append(text.getvalue()[text.getvalue().index("<svg") :])


def line_style(index: int) -> dict[str, Any]:
    return {"color": _COLOURS[index % len(_COLOURS)], "linestyle": "-" if index < len(_COLOURS) else "--"}


def differences(entries: list[dict[str, Any]], baseline: str) -> str:
    drawn: list[str] = []
    with chart(drawn, 7.5, 0.8 + 0.3 * len(entries)) as axes:
        for row, entry in enumerate(entries):
            axes.plot(entry["difference_interval"], [row, row], color=line_style(row)["color"], linewidth=2)
            axes.plot(entry["difference"], row, "o", color=line_style(row)["color"])
        axes.axvline(0, color="#555555", linewidth=1)
        axes.set_yticks(range(len(entries)), [entry["name"] for entry in entries])
        axes.set(ylim=(len(entries) - 0.5, -0.5), xlabel=f"Test AP minus {baseline}'s, with its 95% interval")
    return drawn[0]


def precision_recall(entries: list[dict[str, Any]], fraud_rate: float) -> str:
    drawn: list[str] = []
    with chart(drawn, 7.5, 3.8) as axes:
        for index, entry in enumerate(entries):
            recall, precision = entry["curve"]["recall"], entry["curve"]["precision"]
            axes.step(
                [0, *recall],
                [precision[0], *precision],
                where="pre",
                label=entry["name"],
                **line_style(index),
            )
        axes.axhline(fraud_rate, color="#888888", linestyle=":", label="guessing")
        axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="Recall: share of frauds caught", ylabel="Precision")
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1))
    return drawn[0]


def history(title: str, runs: list[list[dict[str, float]]]) -> str:
    """One line for each run and measure. A record's first key is its step: an epoch or a round."""
    drawn: list[str] = []
    step, *measures = runs[0][0]
    with chart(drawn, 3.6, 2.3) as axes:
        for index, measure in enumerate(measures):
            for number, run in enumerate(runs):
                axes.plot(
                    [record[step] + 1 for record in run],
                    [record[measure] for record in run],
                    label=_MEASURES.get(measure, measure) if number == 0 else None,
                    marker="." if len(run) < 15 else None,
                    linewidth=1,
                    **line_style(index),
                )
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.set(title=title, xlabel=step)
        axes.legend()
    return drawn[0]


def ap_by_share(models: list[dict[str, Any]], baseline: str, target: float) -> str:
    drawn: list[str] = []
    with chart(drawn, 7.5, 4) as axes:
        for index, model in enumerate(models):
            share, ap, sd = (
                np.array([p[key] for p in model["points"]]) for key in ("share", "test_ap", "test_ap_sd")
            )
            axes.plot(share, ap, marker="o", markersize=4, label=model["name"], **line_style(index))
            axes.fill_between(
                share, ap - sd, ap + sd, color=line_style(index)["color"], alpha=0.15, linewidth=0
            )
        axes.axhline(target, color="#555555", linestyle="--", linewidth=1, label=f"{baseline} on all of it")
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.set(xlim=(0, 1.02), xlabel="Share of the Control Group", ylabel="Test AP")
        axes.legend(loc="lower right")
    return drawn[0]
