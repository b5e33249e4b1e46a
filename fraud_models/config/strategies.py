"""The ways to keep a model current, simplest first: each a model, and when and from what it learns again."""

from dataclasses import dataclass, replace
from typing import Literal

from fraud_models.config.models import MODELS
from fraud_models.errors import suggestion


@dataclass(frozen=True)
class Strategy:
    model: str | None  # None is the model that wins a comparison
    # What it does with a new labelled day: nothing, train anew on the window or on all days, or train on.
    learning: Literal["never", "window", "history", "incremental"]
    days_between_fits: int = 1
    # A tuned model has the settings of a search, and learns new categories and columns. The second paper's
    # strategies have fixed settings, and keep the features of their first days.
    tuned: bool = False
    ensemble: bool = False
    diversity: float = 0.0
    transfer: bool = False


_NETWORK, _TREES = "daily-network", "lgbm-sr"
STRATEGIES = {
    "static": Strategy(_NETWORK, "never"),
    "window-lgbm": Strategy(_TREES, "window"),
    "window-net": Strategy(_NETWORK, "window"),
    "history-lgbm": Strategy(_TREES, "history", days_between_fits=7),
    "incremental": Strategy(_NETWORK, "incremental"),
    "ensemble": Strategy(_NETWORK, "incremental", ensemble=True),
    "diverse": Strategy(_NETWORK, "incremental", ensemble=True, diversity=0.5),
}
for _name in ("incremental", "ensemble", "diverse"):
    STRATEGIES[f"{_name}-transfer"] = replace(STRATEGIES[_name], transfer=True)
STRATEGIES["winner"] = Strategy(None, "history", tuned=True)

DEFAULT_STRATEGY = "winner"
SHORT_RETENTION_STRATEGY = "incremental"  # the default where not even a window of days may be kept
MAX_COMPARED = 5  # among more, Nemenyi's test finds almost nothing
DEFAULT_COMPARED = ("static", "window-lgbm", "history-lgbm", "incremental", "winner")


def strategy_of(name: str) -> Strategy:
    """A model's name is a strategy too: that of `winner`, for this model."""
    return STRATEGIES.get(name) or replace(STRATEGIES[DEFAULT_STRATEGY], model=name)


def check_strategy_name(name: str) -> str:
    if name not in STRATEGIES and name not in MODELS:
        raise ValueError(f"there is no strategy {name!r}.{suggestion(name, [*STRATEGIES, *MODELS])}")
    return name
