"""Blends trained models, from their saved scores alone."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from fraud_models.models.evaluation import choice_rows
from fraud_models.models.plan import Plan
from fraud_models.models.scores import read_scores, score_files
from fraud_models.models.work import Blending
from fraud_models.workdir.rows import read_columns
from fraud_models.workdir.tables import Tables

_TOWARDS_EQUAL = 4.0  # the precision of a Gaussian prior on each slope


def blend_pending(plan: Plan) -> None:
    """Those whose members are trained."""
    for work in plan.pending(Blending):
        if all(member.stage(plan.tables).done for member in work.members):
            _blend(plan.tables, work)


def blend_weights(margins: np.ndarray, label: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A logistic regression on [B, members] log-odds, with no negative slope. The slopes are scaled to sum to 1."""
    fraud, equal = label == 1, np.full(margins.shape[1], 1 / margins.shape[1])
    # Frauds then count for their effective number, which is what the prior is weighed against.
    weight = weight * (weight[fraud].sum() / np.square(weight[fraud]).sum())
    design = np.column_stack([np.ones(len(label)), margins])

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds, away = design @ parameters, parameters[1:] - equal
        value = weight @ (np.logaddexp(0, log_odds) - fraud * log_odds) + _TOWARDS_EQUAL * away @ away / 2
        return value, (weight * (expit(log_odds) - fraud)) @ design + np.append(0, _TOWARDS_EQUAL * away)

    bounds = [(None, None)] + [(0, None)] * len(equal)
    slopes = minimize(loss, np.append(0, equal), jac=True, method="L-BFGS-B", bounds=bounds).x[1:]
    return slopes / slopes.sum() if slopes.any() else equal


def _blend(tables: Tables, work: Blending) -> None:
    stages = [member.stage(tables) for member in work.members]
    margins = {
        split: np.column_stack([read_scores(stage, split) for stage in stages]) for split in ("valid", "test")
    }
    valid = read_columns(tables, choice_rows(tables, work.train.subset))
    kept = np.isin(read_columns(tables, choice_rows(tables))["_key"], valid["_key"])
    weights = blend_weights(margins["valid"][kept], valid["label"].to_numpy(), valid["weight"].to_numpy())

    members, files = [], score_files({split: [each @ weights] for split, each in margins.items()})
    for stage, weight in zip(stages, weights.tolist(), strict=True):
        (member,) = stage.manifest["members"]
        if weight:
            members.append(member | {"weight": weight})
            files[member["file"]] = stage.read(member["file"])
    shares = {
        each.recipe()["backbone"]: round(w, 3) for each, w in zip(work.members, weights.tolist(), strict=True)
    }
    work.stage(tables).commit(files, members=members, settings=shares)
