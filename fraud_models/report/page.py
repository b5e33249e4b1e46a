"""Renders a report as one HTML file that needs no network and runs no script."""

from typing import Any

import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined

from fraud_models.report import backtest_charts, charts, decision_charts
from fraud_models.report.verdict import is_clear


def render(template: str, results: dict[str, Any]) -> bytes:
    environment = Environment(
        loader=PackageLoader("fraud_models.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "count": "{:,.0f}".format,
        "ap": lambda value: "\N{EN DASH}" if value is None else f"{value:.3f}",
        "signed": "{:+.3f}".format,
        "percent": lambda share: f"{100 * share:.3g}%",
        "yaml": lambda value: yaml.safe_dump(value, allow_unicode=True, sort_keys=False),
    }
    environment.tests["clear"] = is_clear
    return (
        environment.get_template(template)
        .render(results, charts=charts, backtest_charts=backtest_charts, decision_charts=decision_charts)
        .encode()
    )
