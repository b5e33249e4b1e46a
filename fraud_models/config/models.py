"""The registry of models, simplest first. That order breaks ties in the recommendation."""

from dataclasses import dataclass
from typing import Literal

from fraud_models.errors import suggestion

Size = Literal["small", "base", "large", "tabm", "tabm-small"]
RowSet = Literal["cg", "labelled", "cg_plus_frauds", "all"]


@dataclass(frozen=True)
class Model:
    """A learner, and the rows that it learns from."""

    learner: str  # the full name of a subclass of Learner, which is imported only when it is needed
    rows: RowSet | None = None  # by default, those on which models are tested
    weighted: bool = False
    imputed: bool = False  # all traffic, with soft labels for the blocked rows
    size: Size | None = None  # of a network
    pretraining: Literal["ssl", "dml", "guided"] | None = None


TREES = "fraud_models.learners.trees.learner.Boosting"
TRANSFORMER = "fraud_models.learners.networks.learners.Transformer"

MODELS = {
    "lgbm-cg": Model(TREES, "cg"),
    "lgbm-pooled": Model(TREES, "labelled"),
    "lgbm-sr": Model(TREES, "labelled", weighted=True),
    "lgbm-imputed": Model(TREES, imputed=True),
    "tabm-imputed": Model("fraud_models.learners.networks.learners.Tabm", imputed=True, size="tabm"),
    "daily-network": Model(
        "fraud_models.learners.networks.incremental.Incremental", "labelled", weighted=True
    ),
}
_SIZES: tuple[Size, ...] = ("small", "base", "large")
for _size in _SIZES:
    MODELS[f"ft-{_size}"] = Model(TRANSFORMER, size=_size)
    MODELS[f"ft-{_size}-ssl"] = Model(TRANSFORMER, size=_size, pretraining="ssl")
    MODELS[f"ft-{_size}-dml"] = Model(TRANSFORMER, size=_size, pretraining="dml")
    MODELS[f"ft-{_size}-imputed"] = Model(TRANSFORMER, imputed=True, size=_size, pretraining="guided")
BLEND = "blend"
MODELS[BLEND] = Model("fraud_models.learners.blend.Blending")

DEFAULT_BLEND = ("lgbm-imputed", "tabm-imputed")  # for a run that has no two other models
WITHOUT_A_RUN = "lgbm-imputed"  # the model that updates keep current if no run has chosen one
BASELINE = "lgbm-cg"
DEFAULT_MODELS = ("lgbm-cg", "lgbm-imputed", "tabm-imputed", "ft-small-imputed", BLEND)
PAPER_ARMS = ("lgbm-cg", "lgbm-pooled", "lgbm-sr")
PAPER_MODELS = (
    *PAPER_ARMS,
    *(f"ft-{size}{start}" for size in ("base", "large") for start in ("", "-ssl", "-dml")),
)
DEFAULT_STUDY_MODELS = ("lgbm-cg", "lgbm-imputed", "ft-small", "ft-small-ssl")
PAPER_STUDY_MODELS = ("lgbm-cg", "ft-large", "ft-large-ssl")  # Figure 3


def check_model_name(name: str) -> str:
    if name not in MODELS:
        raise ValueError(f"there is no model {name!r}.{suggestion(name, MODELS)}")
    return name
