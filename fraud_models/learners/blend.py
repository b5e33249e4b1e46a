"""A learner made of any others: a weighted mean of their log-odds, fitted on their saved scores alone."""

from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import numpy as np

from fraud_models.config.models import Model
from fraud_models.data.tables.populations import choice_rows
from fraud_models.data.tables.rows import read_columns
from fraud_models.data.tables.tables import Tables
from fraud_models.evaluation.decisions.logistic import fit_logistic
from fraud_models.learners.work import Engine, Fitted, Learner, Task, Work, learner_of, read_scores

_TOWARDS_EQUAL = 4.0  # the precision of a Gaussian prior on each slope


@dataclass(frozen=True)
class Blending(Learner):
    names: tuple[str, ...]
    members: tuple[Learner, ...]
    weights: tuple[float, ...] | None  # or else they are fitted on validation

    @classmethod
    def of(cls, model: Model, task: Task) -> "Blending":
        equal: dict[str, Any] = {
            name: {"weight": 1 / len(task.config.blend), "settings": {}} for name in task.config.blend
        }
        given = {name: each for name, each in (task.settings or equal).items() if each["weight"]}
        members = tuple(
            learner_of(name, replace(task, settings=each["settings"])) for name, each in given.items()
        )
        weights = None if task.valid else tuple(each["weight"] for each in given.values())
        return cls(task.seed, members[0].train, tuple(given), members, weights, scored=task.scored)

    @property
    def engine(self) -> Engine:
        return "driver"

    def needs(self) -> list[Work]:
        return list(self.members)

    def recipe(self) -> dict[str, str | None]:
        backbones = " + ".join(str(member.recipe()["backbone"]) for member in self.members)
        return super().recipe() | {"backbone": backbones}

    def fit(self, tables: Tables, n_threads: int) -> Fitted:
        stages = [member.stage(tables) for member in self.members]
        margins = {
            name: np.column_stack([read_scores(stage, name) for stage in stages]) for name, _ in self.scored
        }
        weights = list(self.weights or self._fit_weights(tables, margins["valid"]))
        members: list[dict[str, Any]] = []
        files: dict[str, bytes] = {}
        for stage, weight in zip(stages, weights, strict=True):
            for member in stage.manifest["members"] if weight else []:
                name = PurePath(member["file"])
                name = name.with_stem(f"{name.stem}-{len(files) + 1}") if str(name) in files else name
                members.append(member | {"file": str(name), "weight": weight * member.get("weight", 1.0)})
                files[str(name)] = stage.read(member["file"])
        settings = {
            name: {"weight": weight, "settings": stage.manifest["settings"]}
            for name, stage, weight in zip(self.names, stages, weights, strict=True)
        }
        return Fitted(members, files, {name: each @ weights for name, each in margins.items()}, settings)

    def _fit_weights(self, tables: Tables, margins: np.ndarray) -> list[float]:
        """The rows that a study has dropped from the Control Group are left out here too."""
        scored = dict(self.scored)["valid"]
        valid = read_columns(tables, choice_rows(tables, scored.period, self.train.subset))
        kept = np.isin(read_columns(tables, scored)["_key"], valid["_key"])
        return blend_weights(margins[kept], valid["label"].to_numpy(), valid["weight"].to_numpy()).tolist()


def blend_weights(margins: np.ndarray, label: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """A logistic regression on [B, members] log-odds, with no negative slope. The slopes are scaled to sum to 1."""
    n_members = margins.shape[1]
    equal, precision = np.full(n_members, 1 / n_members), _TOWARDS_EQUAL * np.eye(n_members)
    slopes = fit_logistic(
        margins, label, weight, start=np.append(0, equal), precision=precision, least_slope=0
    )[1:]
    return slopes / slopes.sum() if slopes.any() else equal
