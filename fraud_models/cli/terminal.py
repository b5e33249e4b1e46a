"""What commands print. Users' text is never read as markup or as terminal codes."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from fraud_models.cli.json_output import note_error, note_warning

console = Console(markup=False, highlight=False, emoji=False)
_errors = Console(stderr=True, markup=False, highlight=False, emoji=False)


def _printable(text: str) -> str:
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", text)


def show(text: str = "", *, style: str | None = None) -> None:
    """Yellow marks a warning."""
    if style == "yellow":
        note_warning(text)
    console.print(_printable(text), style=style, soft_wrap=True)


def show_said(kind: str, text: str) -> None:
    show(text, style="yellow" if kind == "warning" else None)


def show_error(text: str) -> None:
    note_error(text)
    _errors.print(f"Error: {_printable(text)}", style="red", soft_wrap=True)


def show_warning(text: str) -> None:
    note_warning(text)
    _errors.print(f"Warning: {_printable(text)}", style="yellow", soft_wrap=True)


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"


def show_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*map(_printable, row))
    console.print(table)


def show_results(results: dict[str, Any]) -> None:
    def row(entry: dict[str, Any]) -> list[str]:
        low, high = entry["difference_interval"]
        spread = f" ± {entry['test_ap_sd']:.3f}" if len(entry["test_ap_by_seed"]) > 1 else ""
        difference = f"{entry['difference']:+.3f} ({low:+.3f} to {high:+.3f})"
        return [
            entry["name"] + (" *" if entry["name"] == results["recommended"] else ""),
            f"{entry['test_ap']:.3f}{spread}",
            "baseline" if entry["name"] == results["baseline"] else difference,
        ]

    header = ["Model (* recommended)", "Test AP", "Difference (95% interval)"]
    show_table(header, map(row, results["models"] + results["existing_scores"]))
    show_verdict(results)
    if (budget := results["time_budget"]) and budget["settings"]:
        show(f"To repeat it exactly, add: {budget['repeat_with']}")
    if (shipped := results["shipped"])["refit"]:
        show(
            f"These figures are the tested model's. The shipped one was then trained on {shipped['rows']:,} rows."
        )


def show_backtest(results: dict[str, Any]) -> None:
    rows = (
        [each["name"], f"{each['mean_ap']:.3f}", f"{each['seconds']:,.1f}", str(each["days_kept"] or "all")]
        for each in results["strategies"]
    )
    show_table(["Strategy", "Mean daily AP", "Training, seconds", "Days kept"], rows)
    show_verdict(results)


def show_verdict(results: dict[str, Any]) -> None:
    show(results["verdict"][0], style="bold")
    for sentence in results["verdict"][1:]:
        show(sentence)
