"""The `decisions` part of the results: what the bundle's policy does to the test rows."""

from typing import Any

import numpy as np
import pyarrow as pa

from fraud_models.bundle.bundle import Bundle
from fraud_models.data.tables.sample import sample_traffic
from fraud_models.evaluation.decisions.outcomes import (
    PER,
    Resampler,
    at_same_volumes,
    outcome_ratios,
    reliability,
)
from fraud_models.evaluation.decisions.policy import ALLOW, ByCost, policy_to_json
from fraud_models.evaluation.decisions.thresholds import review_budget
from fraud_models.report.measure import Evaluation


def measure_decisions(test: Evaluation, bundle: Bundle, margins: np.ndarray) -> dict[str, Any]:
    """`margins` are the bundled model's, on the test rows."""
    config, policy, profile, label = test.plan.config, bundle.policy, bundle.profile, test.label
    amount = test.columns["_amount"].to_numpy() if config.data.amount else None
    prices = policy.prices if isinstance(policy, ByCost) else None
    resampler = Resampler(test.columns["_entity"].to_numpy(), test.weight, config.seed)
    probability = bundle.calibration(margins)
    decision = policy.decide(probability, np.empty(0) if amount is None else amount)
    shares = {
        "reviewed": profile.n_reviewed / profile.n_valid,
        "blocked": profile.n_blocked / profile.n_valid,
    }

    ours = outcome_ratios(decision, label, amount, prices)

    def against(name: str, their_decision: np.ndarray) -> dict[str, Any]:
        theirs, fraud = outcome_ratios(their_decision, label, amount, prices), label == 1
        caught, they_caught = fraud & (decision != ALLOW), fraud & (their_decision != ALLOW)
        return {
            "name": name,
            "test": {key: resampler.figure(*ratio) for key, ratio in theirs.items()},
            "change": {key: resampler.difference(ours[key], theirs[key]) for key in theirs},
            "newly_caught": resampler.figure(caught & ~they_caught, fraud),
            "newly_missed": resampler.figure(~caught & they_caught, fraud),
        }

    return {
        "settings": config.decisions.model_dump(exclude_none=True),
        "review_budget": review_budget(config.decisions),
        "policy": policy_to_json(policy),
        "money_per": PER,
        "valid": {"rows": profile.n_valid, **shares},
        "test": {key: resampler.figure(*ratio) for key, ratio in ours.items()},
        "against": [
            against(name, at_same_volumes(valid, scores, **shares))
            for name, valid, scores in _existing_scores(test, profile.n_valid)
        ],
        "mean_probability": float(np.average(probability, weights=test.weight)),
        "fraud_rate": resampler.figure(label == 1, np.ones(len(label))),
        "reliability": reliability(probability, label, resampler),
    }


def _existing_scores(test: Evaluation, n_rows: int) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """Each score column's name, and its values on validation traffic and on the test rows."""
    names = test.plan.config.data.scores
    if not names:
        return []
    columns = [f"_score_{i}" for i in range(len(names))]
    traffic = pa.Table.from_batches(sample_traffic(test.plan.tables, "valid", n_rows, columns))
    valid = Evaluation(test.plan, "valid", traffic).existing_scores().values()
    return [(n, v[0], t[0]) for n, v, t in zip(names, valid, test.existing_scores().values(), strict=True)]
