"""Which rows stand for all traffic when models are trained, chosen and measured."""

from fraud_models.config.models import RowSet
from fraud_models.data.tables.rows import Rows, Subset
from fraud_models.data.tables.tables import Period, Tables


def _method(tables: Tables) -> str:
    return tables.manifest["selection"]["method"]


def is_unbiased(tables: Tables) -> bool:
    """If not, every figure describes labelled traffic only."""
    return tables.has_rows("cg") or _method(tables) == "logged"


def rows_of(
    tables: Tables, name: RowSet, period: Period, *, weighted: bool = False, subset: Subset | None = None
) -> Rows:
    """The named rows under their simplest name, so that models which would be equal are trained once.

    With no Control Group, what would train on it trains on the labelled rows.
    """
    if name == "all" and not tables.has_rows("unlabelled"):
        name = "labelled"
    if name != "all" and not tables.has_rows("no_cg"):
        name = "cg"
    if name != "all" and not tables.has_rows("cg"):
        name = "labelled"
    return Rows(name, period, weighted and (_method(tables) != "none" or subset is not None), subset)


def evaluation_rows(tables: Tables, period: Period, subset: Subset | None = None) -> Rows:
    """The Control Group. A logged probability may differ from row to row, and then only weights are fair."""
    if _method(tables) == "logged":
        return rows_of(tables, "labelled", period, weighted=True, subset=subset)
    return rows_of(tables, "cg", period, subset=subset)


def choice_rows(tables: Tables, period: Period = "valid", subset: Subset | None = None) -> Rows:
    """The rows on which a model is chosen, calibrated and tested.

    Where the weights are exact, every labelled fraud can count, which
    makes the figures steadier than the Control Group alone does.
    """
    if tables.manifest["selection"].get("exact") and tables.has_rows("cg"):
        return rows_of(tables, "labelled", period, weighted=True, subset=subset)
    return evaluation_rows(tables, period, subset)
