"""Blends trained models, from their saved scores alone."""

import numpy as np

from fraud_models.data.tables.populations import choice_rows
from fraud_models.data.tables.rows import read_columns
from fraud_models.data.tables.tables import Tables
from fraud_models.evaluation.decisions.logistic import fit_logistic
from fraud_models.learners.plan import Plan
from fraud_models.learners.scores import read_scores, score_files
from fraud_models.learners.work import Blending

_TOWARDS_EQUAL = 4.0  # the precision of a Gaussian prior on each slope


def blend_pending(plan: Plan) -> None:
    """Those whose members are trained."""
    for work in plan.pending(Blending):
        if all(member.stage(plan.tables).done for member in work.members):
            _blend(plan.tables, work)


def blend_weights(margins: np.ndarray, label: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A logistic regression on [B, members] log-odds, with no negative slope. The slopes are scaled to sum to 1."""
    n_members = margins.shape[1]
    equal, precision = np.full(n_members, 1 / n_members), _TOWARDS_EQUAL * np.eye(n_members)
    slopes = fit_logistic(
        margins, label, weight, start=np.append(0, equal), precision=precision, least_slope=0
    )[1:]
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
