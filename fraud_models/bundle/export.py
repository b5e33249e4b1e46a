"""Makes the bundle of a trained model. Nothing here reads a test row."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from fraud_models.bundle.manifest import CALIBRATION_FILE, PROFILE_FILE, THRESHOLDS_FILE, Contents
from fraud_models.bundle.profile import Profile, tally, typical_row
from fraud_models.bundle.scorers import Model
from fraud_models.config.schema import Config
from fraud_models.data.batch import Batch
from fraud_models.data.features.transform import TRANSFORM_FILE, FeatureTransform
from fraud_models.data.tables.populations import choice_rows, is_unbiased
from fraud_models.data.tables.rows import read_columns, to_batch
from fraud_models.data.tables.sample import sample_traffic
from fraud_models.data.tables.tables import Tables
from fraud_models.evaluation.decisions.calibration import Calibration, fit_calibration
from fraud_models.evaluation.decisions.policy import BLOCK, REVIEW, ByCost, Policy, policy_to_json
from fraud_models.evaluation.decisions.thresholds import Labelled, fit_policy, review_budget
from fraud_models.learners.plan import Plan
from fraud_models.learners.scores import read_scores
from fraud_models.learners.work import Fit
from fraud_models.storage.location import to_json
from fraud_models.storage.stage import Stage

PLAIN_MEMBER = {"weight": 1.0, "missing_as_zero": False}
_PROFILE_ROWS = 50_000
_REVIEWS_IN_SAMPLE = 1000  # a budget is then met to within about 3% of itself
_MIN_SAMPLE_ROWS = 10_000
_MAX_SAMPLE_WORK = 2 * 10**11  # rows times the model's bytes, which scoring time roughly follows


@dataclass(frozen=True)
class Trained:
    name: str
    members: list[dict[str, Any]]
    files: dict[str, bytes]
    transform: FeatureTransform
    held_out: tuple[np.ndarray, np.ndarray, np.ndarray]  # log-odds, labels and weights of unlearned rows
    calibration: Calibration
    lineage: dict[str, Any]
    adapt: Callable[[Batch], Batch] = lambda rows: rows  # from the tables' values to those of `transform`


def saved_members(stage: Stage) -> tuple[list[dict[str, Any]], dict[str, bytes]]:
    """A trained model, as a bundle's `members` and their files."""
    members = [PLAIN_MEMBER | member for member in stage.manifest["members"]]
    return members, {member["file"]: stage.read(member["file"]) for member in members}


def make_bundle(plan: Plan, fit: Fit) -> Contents:
    tables, stage = plan.tables, fit.work.stage(plan.tables)
    valid = read_columns(tables, choice_rows(tables))
    held_out = read_scores(stage, "valid"), valid["label"].to_numpy(), valid["weight"].to_numpy()
    trained = Trained(
        fit.model,
        *saved_members(stage),
        tables.transform,
        held_out,
        fit_calibration(*held_out),
        {"stage": stage.name, "seed": fit.work.seed, "split": tables.manifest["split"]["described"]},
    )
    return assemble(plan.config, tables, trained, thresholds_on=["valid"], profile_on=["train"])


def assemble(
    config: Config,
    tables: Tables,
    trained: Trained,
    *,
    thresholds_on: Sequence[str],
    profile_on: Sequence[str],
) -> Contents:
    """The last two name the splits whose traffic fixes the thresholds, and the profile of the drift check."""
    calibration, (margins, label, weight) = trained.calibration, trained.held_out
    traffic_margins, amount = _scored_traffic(config, tables, trained, thresholds_on)
    probability = calibration(traffic_margins)
    policy = fit_policy(
        config.decisions,
        Labelled(calibration(margins), label, weight),
        probability=probability,
        amount=amount,
        amount_column=config.data.amount,
    )
    profile = _profile(tables, trained, profile_on, policy.decide(probability, amount))
    files = trained.files | {
        TRANSFORM_FILE: to_json(trained.transform.to_json()),
        CALIBRATION_FILE: to_json(asdict(calibration)),
        THRESHOLDS_FILE: to_json(policy_to_json(policy)),
        PROFILE_FILE: to_json(asdict(profile)),
    }
    return Contents.of(
        files,
        name=trained.name,
        id_column=config.data.id,
        inputs=_inputs(trained.transform, policy),
        members=trained.members,
        calibrated_for="all traffic" if is_unbiased(tables) else "labelled traffic",
        decisions=config.decisions.model_dump(),
        lineage=tables.lineage | trained.lineage,
    )


def _scored_traffic(
    config: Config, tables: Tables, trained: Trained, splits: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """The log-odds and amounts of a sample. It is larger for a small budget, and smaller for a large model."""
    model = Model(trained.members, trained.files, trained.transform, config.resources.cpus)
    wanted = _REVIEWS_IN_SAMPLE / min(review_budget(config.decisions) or 1, 0.01)
    n_rows = max(int(min(wanted, _MAX_SAMPLE_WORK / sum(map(len, trained.files.values())))), _MIN_SAMPLE_ROWS)
    columns = tables.transform.columns + (["_amount"] if config.data.amount else [])
    margins, amounts = [], [np.empty(0)]
    for stored in sample_traffic(tables, splits, n_rows, columns):
        batch = trained.adapt(to_batch(tables, stored))
        margins.append(model.margins(batch.numbers, batch.categories))
        if config.data.amount:
            amounts.append(stored["_amount"].to_numpy(zero_copy_only=False))
    return np.concatenate(margins), np.concatenate(amounts)


def _profile(tables: Tables, trained: Trained, splits: Sequence[str], decisions: np.ndarray) -> Profile:
    stored = sample_traffic(tables, splits, _PROFILE_ROWS, tables.transform.columns)
    sample = trained.adapt(Batch.concatenate([to_batch(tables, batch) for batch in stored]))
    return Profile(
        counts=[counts.tolist() for counts in tally(tables.transform, sample.numbers, sample.categories)],
        typical=typical_row(sample.numbers, sample.categories),
        n_valid=len(decisions),
        n_reviewed=int(np.sum(decisions == REVIEW)),
        n_blocked=int(np.sum(decisions == BLOCK)),
    )


def _inputs(transform: FeatureTransform, policy: Policy) -> list[dict[str, Any]]:
    kinds = {feature.name: "number" for feature in transform.numerical}
    kinds |= {feature.name: "category" for feature in transform.categorical}
    if isinstance(policy, ByCost):
        kinds.setdefault(policy.amount_column, "number")
    return [{"name": name, "kind": kind} for name, kind in kinds.items()]
