"""The sections that say how models are trained. docs/configuration.md explains their keys."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

from fraud_models.config.values import Count, Section, listed
from fraud_models.errors import suggestion

# LightGBM's settings that a user may give, with the least and the most of each. Whole bounds mark a whole number.
TREE_SETTINGS: dict[str, tuple[float, float]] = {
    "learning_rate": (0.001, 1.0),
    "max_depth": (1, 16),
    "num_leaves": (2, 65_536),
    "min_data_in_leaf": (1, 10**8),
    "min_sum_hessian_in_leaf": (0.0, 1e8),
    "min_gain_to_split": (0.0, 1e8),
    "feature_fraction": (0.01, 1.0),
    "bagging_fraction": (0.01, 1.0),
    "lambda_l1": (0.0, 1e8),
    "lambda_l2": (0.0, 1e8),
    "path_smooth": (0.0, 1e8),
    "cat_smooth": (0.0, 1e8),
    "cat_l2": (0.0, 1e8),
}


def _span(value: Any) -> list[Any]:
    if len(ends := listed(value)) not in (1, 2):
        raise ValueError("give a number, or a range such as [0.01, 0.1]")
    return [ends[0], ends[-1]]


class Search(Section):
    trials: Count = 100
    max_trees: Count = 1000
    settings: dict[str, Annotated[tuple[float, float], BeforeValidator(_span)]] = {}

    @field_validator("settings")
    @classmethod
    def _within_bounds(cls, settings: dict[str, tuple[float, float]]) -> dict[str, tuple[float, float]]:
        for name, (low, high) in settings.items():
            if name not in TREE_SETTINGS:
                raise ValueError(f"there is no setting {name!r}.{suggestion(name, TREE_SETTINGS)}")
            least, most = TREE_SETTINGS[name]
            if not least <= low <= high <= most or (isinstance(least, int) and (low % 1 or high % 1)):
                kind = "whole numbers" if isinstance(least, int) else "numbers"
                raise ValueError(f"{name} takes {kind} from {least:g} to {most:g}, the lower one first")
        return settings


class Training(Section):
    """Replaces parts of a network's schedule."""

    epochs: Count | None = None
    max_epochs: Count | None = None
    batch_size: Count | None = None
    learning_rate: Annotated[float, Field(gt=0)] | None = None


class Pretraining(Training):
    rows: Literal["all", "labelled", "cg_plus_frauds"] | None = None
    start_from: str | None = None


class TransformerSize(Section):
    d_token: Count | None = None
    n_heads: Count | None = None
    n_blocks: Count | None = None
    d_ffn: Count | None = None


class TabmSize(Section):
    n_mlps: Count | None = None
    n_blocks: Count | None = None
    d_ffn: Count | None = None


class Networks(Section):
    dropout: bool = True
    mixed_precision: bool = True
    transformer: TransformerSize = TransformerSize()
    tabm: TabmSize = TabmSize()
