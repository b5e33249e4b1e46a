"""The page in each bundle that says what its model learned from, how it was judged, and where it may fail."""

from dataclasses import dataclass
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from fraud_models import __version__
from fraud_models.config.schema import Config
from fraud_models.data.tables.populations import is_unbiased
from fraud_models.data.tables.rows import Rows, count
from fraud_models.data.tables.tables import Period, Tables
from fraud_models.evaluation.decisions.policy import Policy, policy_to_json
from fraud_models.evaluation.metrics.ranking import average_precision
from fraud_models.lifecycle.trained import Scored, Trained

CARD_FILE = "model_card.html"
_NAMED_FEATURES = 25


@dataclass(frozen=True)
class TrackRecord:
    learned: Period
    unseen: Scored  # by this model or an earlier one of its recipe
    unseen_rows: str  # which those were, in words
    checks: list[dict[str, Any]]


def model_card(
    config: Config, tables: Tables, name: str, model: Trained, policy: Policy, record: TrackRecord
) -> bytes:
    rows, unseen = Rows("all", record.learned), record.unseen
    measured = unseen.has_both_classes and {
        "ap": average_precision(unseen.label, unseen.margins, unseen.weight),
        "fraud_rate": unseen.fraud_rate,
    }
    environment = Environment(
        loader=PackageLoader("fraud_models.lifecycle"), autoescape=True, undefined=StrictUndefined
    )
    page = environment.get_template("model_card.html.j2").render(
        name=name,
        version=__version__,
        data=config.data,
        times=tables.time_range(record.learned),
        counts={table: count(tables, rows, table) for table in rows.parts()},
        frauds=count(tables, rows.with_label(1)),
        features=model.transform.names,
        n_named=_NAMED_FEATURES,
        kinds=[member["file"].rpartition(".")[2] for member in model.members],
        policy=policy_to_json(policy),
        lets_through=config.decisions.let_through,
        unbiased=is_unbiased(tables),
        selection=tables.manifest["selection"]["method"],
        history=tables.derivation.history,
        measured=measured,
        unseen_rows=record.unseen_rows,
        checks=record.checks,
    )
    return page.encode()
