"""The ways to keep a model current, simplest first."""

from dataclasses import dataclass, replace
from typing import Literal

from fraud_models.errors import suggestion


@dataclass(frozen=True)
class Strategy:
    learner: Literal["trees", "network"]
    # What it does with a new labelled day: nothing, train anew on the window or on all days, or train on.
    learning: Literal["never", "window", "history", "incremental"]
    ensemble: bool = False
    diversity: float = 0.0
    transfer: bool = False

    @property
    def days_between_fits(self) -> int:
        return 7 if self.learning == "history" else 1

    def days_kept(self, *, lag: int, window: int) -> int | None:
        """How far back an update reads rows, those that wait for their labels included. None is without end."""
        return {"window": lag + window - 1, "history": None}.get(self.learning, lag)


STRATEGIES = {
    "static": Strategy("network", "never"),
    "window-lgbm": Strategy("trees", "window"),
    "window-net": Strategy("network", "window"),
    "history-lgbm": Strategy("trees", "history"),
    "incremental": Strategy("network", "incremental"),
    "ensemble": Strategy("network", "incremental", ensemble=True),
    "diverse": Strategy("network", "incremental", ensemble=True, diversity=0.5),
}
for _name in ("incremental", "ensemble", "diverse"):
    STRATEGIES[f"{_name}-transfer"] = replace(STRATEGIES[_name], transfer=True)

DEFAULT_STRATEGY = "incremental"
MAX_COMPARED = 5  # among more, Nemenyi's test finds almost nothing
DEFAULT_COMPARED = ("static", "window-lgbm", "window-net", "history-lgbm", "incremental")


def check_strategy_name(name: str) -> str:
    if name not in STRATEGIES:
        raise ValueError(f"there is no strategy {name!r}.{suggestion(name, STRATEGIES)}")
    return name
