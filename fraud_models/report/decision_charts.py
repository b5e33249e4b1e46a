"""The charts of the report's sections on decisions."""

from typing import Any

from matplotlib.ticker import FuncFormatter, NullLocator

from fraud_models.report.charts import chart, line_style


def reliability(bands: list[dict[str, Any]]) -> str:
    """The axes are logarithmic, so a band without a fraud is drawn at the bottom, as a triangle."""
    rates = [rate for band in bands for rate in (band["predicted"], band["observed"]["value"]) if rate > 0]
    lowest = max(min(rates), 1e-6) / 3
    drawn: list[str] = []
    with chart(drawn, 5.2, 3.8) as axes:
        axes.plot([lowest, 1], [lowest, 1], color="#888888", linestyle=":", label="perfect calibration")
        for band in bands:
            x, observed = max(band["predicted"], lowest), band["observed"]
            axes.plot([x, x], [max(end, lowest) for end in observed["interval"]], color="#0072b2")
            marker = "o" if band["frauds"] else "v"
            axes.plot(x, max(observed["value"], lowest), marker, color="#0072b2", clip_on=False)
        axes.set(xscale="log", yscale="log", xlim=(lowest, 1.1), ylim=(lowest, 1.1))
        axes.set(xlabel="Predicted probability", ylabel="Share that was fraud")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
            axis.set_minor_locator(NullLocator())
        axes.legend(loc="upper left")
    return drawn[0]


def by_cost(
    planned: list[dict[str, Any]],
    uniform: list[dict[str, Any]],
    today: dict[str, Any] | None,
    key: str,
    unit: str,
    title: str,
) -> str:
    drawn: list[str] = []
    with chart(drawn, 4.6, 3) as axes:
        for index, (name, groups) in enumerate({"planned": planned, "uniform": uniform}.items()):
            axes.plot(
                *([each[k] for each in groups] for k in ("cost_a_week", key)),
                marker="o",
                label=name,
                **line_style(index),
            )
        if today:
            axes.plot(today["cost_a_week"], today[key], "k*", markersize=12, label="today")
        axes.set(xlabel=unit, title=title, xlim=(0, None))
        axes.legend()
    return drawn[0]
