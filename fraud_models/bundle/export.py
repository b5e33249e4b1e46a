"""Makes the bundle of a trained model. Nothing here reads a test row."""

from dataclasses import asdict
from typing import Any

import numpy as np

from fraud_models.batch import Batch
from fraud_models.bundle.manifest import (
    CALIBRATION_FILE,
    PROFILE_FILE,
    THRESHOLDS_FILE,
    TRANSFORM_FILE,
    Contents,
)
from fraud_models.bundle.profile import Profile, tally, typical_row
from fraud_models.bundle.scorers import Model
from fraud_models.bundle.traffic import sample_traffic
from fraud_models.decisions.calibration import fit_calibration
from fraud_models.decisions.policy import BLOCK, REVIEW, ByCost, Policy, policy_to_json
from fraud_models.decisions.thresholds import Labelled, fit_policy, review_budget
from fraud_models.features.transform import FeatureTransform
from fraud_models.models.evaluation import choice_rows, is_unbiased
from fraud_models.models.plan import Fit, Plan
from fraud_models.models.scores import read_scores
from fraud_models.workdir.location import to_json
from fraud_models.workdir.rows import read_columns, to_batch
from fraud_models.workdir.stage import code_version

_PROFILE_ROWS = 50_000
_REVIEWS_IN_SAMPLE = 1000  # a budget is then met to within about 3% of itself
_MIN_SAMPLE_ROWS = 10_000
_MAX_SAMPLE_WORK = 2 * 10**11  # rows times the model's bytes, which scoring time roughly follows


def make_bundle(plan: Plan, fit: Fit) -> Contents:
    config, tables, transform = plan.config, plan.tables, plan.tables.transform
    trained = fit.work.stage(tables)
    member = {"weight": 1.0, "missing_as_zero": False} | trained.manifest["model"]
    files = {member["file"]: trained.read(member["file"])}

    valid = read_columns(tables, choice_rows(tables))
    margins, label, weight = (
        read_scores(trained, "valid"),
        valid["label"].to_numpy(),
        valid["weight"].to_numpy(),
    )
    calibration = fit_calibration(margins, label, weight)

    model = Model([member], files, transform, config.resources.cpus)
    traffic_margins, amount = _validation_traffic(plan, model, len(files[member["file"]]))
    probability = calibration(traffic_margins)
    policy = fit_policy(
        config.decisions,
        Labelled(calibration(margins), label, weight),
        probability=probability,
        amount=amount,
        amount_column=config.data.amount,
    )
    files |= {
        TRANSFORM_FILE: to_json(transform.to_json()),
        CALIBRATION_FILE: to_json(asdict(calibration)),
        THRESHOLDS_FILE: to_json(policy_to_json(policy)),
        PROFILE_FILE: to_json(asdict(_profile(plan, policy.decide(probability, amount)))),
    }
    return Contents.of(
        files,
        name=fit.model,
        id_column=config.data.id,
        inputs=_inputs(transform, policy),
        members=[member],
        calibrated_for="all traffic" if is_unbiased(tables) else "labelled traffic",
        decisions=config.decisions.model_dump(),
        lineage={
            "code": code_version(),
            "stage": trained.name,
            "seed": fit.work.seed,
            "sources": tables.manifest["sources"],
            "table_versions": tables.manifest["versions"],
            "split": tables.manifest["split"]["described"],
        },
    )


def _validation_traffic(plan: Plan, model: Model, model_bytes: int) -> tuple[np.ndarray, np.ndarray]:
    """The log-odds and amounts of a sample. It is larger for a small budget, and smaller for a large model."""
    wanted = _REVIEWS_IN_SAMPLE / min(review_budget(plan.config.decisions) or 1, 0.01)
    n_rows = max(int(min(wanted, _MAX_SAMPLE_WORK / model_bytes)), _MIN_SAMPLE_ROWS)
    columns = plan.tables.transform.columns + (["_amount"] if plan.config.data.amount else [])
    margins, amounts = [], [np.empty(0)]
    for stored in sample_traffic(plan.tables, "valid", n_rows, columns):
        batch = to_batch(plan.tables, stored)
        margins.append(model.margins(batch.numbers, batch.categories))
        if plan.config.data.amount:
            amounts.append(stored["_amount"].to_numpy(zero_copy_only=False))
    return np.concatenate(margins), np.concatenate(amounts)


def _profile(plan: Plan, decisions: np.ndarray) -> Profile:
    tables = plan.tables
    stored = sample_traffic(tables, "train", _PROFILE_ROWS, tables.transform.columns)
    sample = Batch.concatenate([to_batch(tables, batch) for batch in stored])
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
