"""The models that `models:` can name, simplest first. That order breaks ties in the recommendation."""

from dataclasses import dataclass
from typing import Literal

from fraud_models.errors import suggestion

Size = Literal["small", "base", "large", "tabm", "tabm-small"]
RowSet = Literal["cg", "labelled", "cg_plus_frauds", "all"]


@dataclass(frozen=True)
class Trees:
    """LightGBM, tuned by random search."""

    rows: RowSet
    weighted: bool = False
    imputed: bool = False  # blocked rows get soft labels, and the search is ours


@dataclass(frozen=True)
class Network:
    """Trained on the Control Group, from scratch or after pre-training, or else on soft labels."""

    size: Size
    pretraining: Literal["ssl", "dml"] | None = None
    imputed: bool = False


@dataclass(frozen=True)
class Blend:
    members: tuple[str, ...]


MODELS: dict[str, Trees | Network | Blend] = {
    "lgbm-cg": Trees("cg"),
    "lgbm-pooled": Trees("labelled"),
    "lgbm-sr": Trees("labelled", weighted=True),
    "lgbm-imputed": Trees("all", imputed=True),
    "tabm-imputed": Network("tabm", imputed=True),
}
_SIZES: tuple[Size, ...] = ("small", "base", "large")
for _size in _SIZES:
    MODELS[f"ft-{_size}"] = Network(_size)
    MODELS[f"ft-{_size}-ssl"] = Network(_size, "ssl")
    MODELS[f"ft-{_size}-dml"] = Network(_size, "dml")
MODELS["blend"] = Blend(("lgbm-imputed", "tabm-imputed"))

BASELINE = "lgbm-cg"
DEFAULT_MODELS = ("lgbm-cg", "lgbm-imputed", "tabm-imputed", "ft-small-ssl", "blend")
PAPER_ARMS = ("lgbm-cg", "lgbm-pooled", "lgbm-sr")
PAPER_MODELS = (*PAPER_ARMS, *(name for name in MODELS if name.startswith(("ft-base", "ft-large"))))
DEFAULT_STUDY_MODELS = ("lgbm-cg", "lgbm-imputed", "ft-small", "ft-small-ssl")
PAPER_STUDY_MODELS = ("lgbm-cg", "ft-large", "ft-large-ssl")  # Figure 3


def check_model_name(name: str) -> str:
    if name not in MODELS:
        raise ValueError(f"there is no model {name!r}.{suggestion(name, MODELS)}")
    return name
