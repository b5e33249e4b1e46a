"""Makes the bundle of a trained model: its calibration, its thresholds and the profile of its traffic."""

import secrets
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from fraud_models.bundle.let_through import LET_THROUGH_FILE, LetThrough
from fraud_models.bundle.manifest import CALIBRATION_FILE, PROFILE_FILE, THRESHOLDS_FILE, Contents
from fraud_models.bundle.profile import Profile, tally, typical_row
from fraud_models.config.schema import Config
from fraud_models.data.derived.derivation import DERIVED_FILE, TALLIES_FILE, Derivation
from fraud_models.data.features.transform import TRANSFORM_FILE, FeatureTransform
from fraud_models.data.tables.populations import is_unbiased
from fraud_models.data.tables.rows import to_batch
from fraud_models.data.tables.sample import sample_traffic, traffic_batch
from fraud_models.data.tables.tables import Period, Tables
from fraud_models.errors import TabfraudError
from fraud_models.evaluation.decisions.calibration import Calibration
from fraud_models.evaluation.decisions.policy import BLOCK, REVIEW, ByCost, Policy, policy_to_json
from fraud_models.evaluation.decisions.thresholds import Labelled, fit_policy, review_budget, usual_amount
from fraud_models.lifecycle.model_card import CARD_FILE, TrackRecord, model_card
from fraud_models.lifecycle.trained import Scored, Trained
from fraud_models.storage.layout import LET_THROUGH_SALT
from fraud_models.storage.location import Location, to_json

MIN_THRESHOLD_ROWS = 10_000  # a budget of 1% is then met to within about a tenth of itself
_PROFILE_ROWS = 50_000
_REVIEWS_IN_SAMPLE = 1000  # a budget is then met to within about 3% of itself


@dataclass(frozen=True)
class Traffic:
    """A sample of all traffic, labelled or not, and a model's log-odds on it."""

    margins: np.ndarray
    amount: np.ndarray  # empty unless decisions go by costs

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(np.append(self.margins, other.margins), np.append(self.amount, other.amount))

    @staticmethod
    def of(config: Config, tables: Tables, model: Trained, period: Period, n_rows: int = 0) -> "Traffic":
        """By default, the sample is larger for a small budget, and smaller for a large model."""
        seen, has_amount = tables.seen_through(model.transform), bool(config.decisions.costs)
        budget = min(review_budget(config.decisions) or 1, 0.01)
        n_rows = n_rows or model.affordable_rows(_REVIEWS_IN_SAMPLE / budget)
        margins, amounts = [np.empty(0, np.float32)], [np.empty(0)]
        for stored in sample_traffic(seen, period, n_rows, seen.columns + ["_amount"] * has_amount):
            margins.append(model.margins(to_batch(seen, stored)))
            if has_amount:
                amounts.append(stored["_amount"].to_numpy(zero_copy_only=False))
        if not all(np.isfinite(each).all() for each in margins):
            raise TabfraudError("The model gives scores that are not finite, so it was not published.")
        return Traffic(np.concatenate(margins), np.concatenate(amounts))


@dataclass(frozen=True)
class Rules:
    """From log-odds to decisions."""

    calibration: Calibration
    policy: Policy

    @staticmethod
    def fit(config: Config, calibration: Calibration, unseen: Scored, traffic: Traffic) -> "Rules":
        """A precision is judged on `unseen`, rows that their scorer had not learned, and a budget on `traffic`."""
        policy = fit_policy(
            config.decisions,
            Labelled(calibration(unseen.margins), unseen.label, unseen.weight),
            probability=calibration(traffic.margins),
            amount=traffic.amount,
            amount_column=config.data.amount,
        )
        return Rules(calibration, policy)

    def decide(self, traffic: Traffic) -> np.ndarray:
        return self.policy.decide(self.calibration(traffic.margins), traffic.amount)


def make_bundle(
    config: Config,
    tables: Tables,
    name: str,
    model: Trained,
    rules: Rules,
    *,
    traffic: Traffic,
    profile_on: Period,
    lineage: dict[str, Any],
    record: TrackRecord,
) -> Contents:
    """The drift check compares new rows with those of `profile_on`, and their alert rate with that of `traffic`."""
    sample = traffic_batch(tables.seen_through(model.transform), profile_on, _PROFILE_ROWS)
    assert sample
    decisions = rules.decide(traffic)
    profile = Profile(
        counts=[counts.tolist() for counts in tally(model.transform, sample.numbers, sample.categories)],
        typical=typical_row(sample.numbers, sample.categories),
        n_valid=len(decisions),
        n_reviewed=int(np.sum(decisions == REVIEW)),
        n_blocked=int(np.sum(decisions == BLOCK)),
    )
    files = model.files | {
        TRANSFORM_FILE: to_json(model.transform.to_json()),
        CALIBRATION_FILE: to_json(asdict(rules.calibration)),
        THRESHOLDS_FILE: to_json(policy_to_json(rules.policy)),
        PROFILE_FILE: to_json(asdict(profile)),
    }
    files[CARD_FILE] = model_card(config, tables, name, model, rules.policy, record)
    inputs, derivation = _inputs(model.transform, tables.derivation, rules.policy), tables.derivation
    if rule := _let_through(config, tables, profile_on):
        files[LET_THROUGH_FILE] = to_json(asdict(rule))
        inputs |= {name: kind for name, kind in rule.columns.items() if name not in inputs}
    if saved := derivation.to_json():
        files |= {DERIVED_FILE: to_json(saved)} | (
            {TALLIES_FILE: tables.read_tallies()} if derivation.tallying else {}
        )
    return Contents.of(
        files,
        name=name,
        id_column=config.data.id,
        inputs=[{"name": name, "kind": kind} for name, kind in inputs.items()],
        history_store=config.history_store if derivation.history else None,
        members=model.members,
        calibrated_for="all traffic" if is_unbiased(tables) else "labelled traffic",
        decisions=config.decisions.model_dump(),
        lineage=tables.lineage | lineage,
    )


def _inputs(transform: FeatureTransform, derivation: Derivation, policy: Policy) -> dict[str, str]:
    kinds = {feature.name: "number" for feature in transform.without(derivation.names).numerical}
    kinds |= {feature.name: "category" for feature in transform.categorical}
    if history := derivation.history:
        kinds |= dict.fromkeys([history.time, *derivation.times], "time") | dict.fromkeys(history.keys, "key")
        kinds |= {history.amount: "number"} if history.amount else {}
    if isinstance(policy, ByCost):
        kinds.setdefault(policy.amount_column, "number")
    return kinds


def _let_through(config: Config, tables: Tables, period: Period) -> LetThrough | None:
    """Every release of a work directory has one salt, so a payment that is sent again draws the same lot."""
    data, plan, file = config.data, config.decisions.let_through, Location(config.workdir) / LET_THROUGH_SALT
    if not (plan and data.id):
        return None
    if not file.is_file():
        file.write_json(secrets.token_hex(32))
    sample = sample_traffic(tables, period, _PROFILE_ROWS, ["_amount"]) if data.amount else ()
    amounts = [part["_amount"].to_numpy(zero_copy_only=False) for part in sample]
    return LetThrough(
        scale=plan.scale,
        floor=plan.floor,
        salt=file.read_json(),
        id_column=data.id,
        amount_column=data.amount,
        usual_amount=usual_amount(np.concatenate([[], *amounts])),
        blocked_column=None if config.decisions.blocks else data.blocked,
        blocked_values=data.decision_values(),
    )
