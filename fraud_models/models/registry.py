"""The models that `models:` can name, simplest first. That order breaks ties in the recommendation."""

from dataclasses import dataclass
from typing import Literal, get_args

from fraud_models.errors import suggestion
from fraud_models.networks.architecture import Size

RowSet = Literal["cg", "labelled", "cg_plus_frauds", "all"]


@dataclass(frozen=True)
class Trees:
    """LightGBM, tuned by random search."""

    rows: RowSet
    weighted: bool = False


@dataclass(frozen=True)
class Network:
    """An FT-Transformer trained on the Control Group, from scratch or after pre-training."""

    size: Size
    pretraining: Literal["ssl", "dml"] | None = None


MODELS: dict[str, Trees | Network] = {
    "lgbm-cg": Trees("cg"),
    "lgbm-pooled": Trees("labelled"),
    "lgbm-sr": Trees("labelled", weighted=True),
}
for _size in get_args(Size):
    MODELS[f"ft-{_size}"] = Network(_size)
    MODELS[f"ft-{_size}-ssl"] = Network(_size, "ssl")
    MODELS[f"ft-{_size}-dml"] = Network(_size, "dml")

BASELINE = "lgbm-cg"
DEFAULT_MODELS = ("lgbm-cg", "lgbm-pooled", "lgbm-sr", "ft-small-ssl")
PAPER_MODELS = tuple(name for name in MODELS if not name.startswith("ft-small"))
DEFAULT_STUDY_MODELS = ("lgbm-cg", "ft-small", "ft-small-ssl")
PAPER_STUDY_MODELS = ("lgbm-cg", "ft-large", "ft-large-ssl")  # Figure 3


def check_model_name(name: str) -> str:
    if name not in MODELS:
        raise ValueError(f"there is no model {name!r}.{suggestion(name, MODELS)}")
    return name
