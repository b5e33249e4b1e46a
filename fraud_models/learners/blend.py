"""A learner made of any others: a weighted mean of their log-odds, fitted on their saved scores alone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fraud_models.config.models import MODELS, Model
from fraud_models.data.tables.populations import choice_rows
from fraud_models.data.tables.rows import read_columns
from fraud_models.data.tables.tables import Tables
from fraud_models.evaluation.decisions.logistic import fit_logistic
from fraud_models.learners.networks.pretrained import encoders_of
from fraud_models.learners.work import Engine, Fitted, Learner, Task, Work, files_of, learner_of, read_scores

MIN_WEIGHT = 0.1  # a model with less is left out, since it would be trained and scored for next to nothing
MAX_MICROSECONDS = 700  # for one row. Seeds after the first are left out until the estimate is within this
_STEADINESS = 5.0  # the precision of a Gaussian prior on each weight
_HEAVIEST_ROW = 4  # times the usual one. The few blocked rows that have a label would otherwise decide alone


@dataclass(frozen=True)
class Member:
    name: str
    seeds: tuple[Learner, ...]
    weight: float | None  # or else it is fitted on validation


@dataclass(frozen=True)
class Blending(Learner):
    members: tuple[Member, ...]

    @classmethod
    def of(cls, model: Model, task: Task) -> "Blending":
        """Each seed of a study has rows of its own, and so a blend of its own."""
        config = task.config
        first = config.seed if task.valid and not task.in_study else task.seed
        seeds = range(first, first + (1 if task.in_study else len(config.run_seeds)))
        names = config.blended(has_cg=task.tables.has_rows("cg"))
        untuned = {
            name: {"weight": weight, "seeds": [{}] * len(seeds)}
            for name, weight in zip(names, usual_weights(names).tolist(), strict=True)
            if weight or task.valid
        }
        members = tuple(
            Member(
                name,
                tuple(
                    learner_of(name, replace(task, seed=seed, settings=settings))
                    for seed, settings in zip(seeds, given["seeds"], strict=False)
                ),
                None if task.valid else given["weight"],
            )
            for name, given in (task.settings or untuned).items()
        )
        widest = max(members, key=lambda member: MODELS[member.name].imputed)
        return cls(first, widest.seeds[0].train, members, scored=task.scored)

    @property
    def engine(self) -> Engine:
        return "driver"

    def needs(self) -> list[Work]:
        return [work for member in self.members for work in member.seeds]

    def recipe(self) -> dict[str, str | None]:
        backbones = dict.fromkeys(str(member.seeds[0].recipe()["backbone"]) for member in self.members)
        return super().recipe() | {"backbone": " + ".join(backbones)}

    def fit(self, tables: Tables, n_threads: int) -> Fitted:
        chosen = (
            self._affordable(tables, self._weighted(tables)) if "valid" in dict(self.scored) else self.members
        )
        members: list[dict[str, Any]] = []
        files: dict[str, bytes] = {}
        scores: dict[str, Any] = {name: 0 for name, _ in self.scored}
        for each in chosen:
            for stage in (work.stage(tables) for work in each.seeds):
                share = (each.weight or 0) / len(each.seeds)
                scores = {
                    name: so_far + share * read_scores(stage, name).astype(float)
                    for name, so_far in scores.items()
                }
                for member in stage.manifest["members"]:
                    members.append(member | {"weight": share * member.get("weight", 1.0)})
                    for key, name in files_of(member).items():
                        own = name.replace(".", f"-{len(members)}.") if name in files else name
                        members[-1][key], files[own] = own, stage.read(name)
                files |= encoders_of(stage)
        settings = {
            each.name: {
                "weight": each.weight,
                "seeds": [w.stage(tables).manifest["settings"] for w in each.seeds],
            }
            for each in chosen
        }
        return Fitted(members, files, scores, settings)

    def _weighted(self, tables: Tables) -> tuple[Member, ...]:
        """The rows that a study has dropped from the Control Group are left out here too."""
        scored = dict(self.scored)["valid"]
        valid = read_columns(tables, choice_rows(tables, scored.period, self.train.subset))
        kept = np.isin(read_columns(tables, scored)["_key"], valid["_key"])
        margins = np.column_stack(
            [
                np.mean([read_scores(w.stage(tables), "valid") for w in each.seeds], axis=0)
                for each in self.members
            ]
        )
        usual = usual_weights([member.name for member in self.members])
        weights = blend_weights(margins[kept], valid["label"].to_numpy(), valid["weight"].to_numpy(), usual)
        return tuple(replace(m, weight=w) for m, w in zip(self.members, weights.tolist(), strict=True) if w)

    @staticmethod
    def _affordable(tables: Tables, members: tuple[Member, ...]) -> tuple[Member, ...]:
        """The dearest model gives up a seed first."""
        n_seeds = np.array([len(member.seeds) for member in members])
        cost = np.array([member.seeds[0].scoring_microseconds(tables) for member in members])
        while n_seeds @ cost > MAX_MICROSECONDS and n_seeds.max() > 1:
            n_seeds[np.argmax(cost * (n_seeds - 1))] -= 1
        return tuple(replace(m, seeds=m.seeds[:n]) for m, n in zip(members, n_seeds, strict=True))


def usual_weights(names: list[str]) -> np.ndarray:
    """Equal among the models that learn from all traffic, if there are any, and nothing for the others."""
    favoured = np.array([MODELS[name].imputed for name in names])
    favoured |= not favoured.any()
    return favoured / favoured.sum()


def blend_weights(
    margins: np.ndarray, label: np.ndarray, weight: np.ndarray, usual: np.ndarray
) -> np.ndarray:
    """A logistic regression on [B, members] log-odds, whose slopes are scaled to sum to 1.

    A prior holds them near `usual` while frauds are few. It leaves their common scale free, or a blend that is too
    sure of itself would be mended by dropping its best member.
    """
    departure = np.eye(len(usual)) - usual[:, None]  # of slopes from the usual ones of the same sum
    start, precision = np.append(0, usual), _STEADINESS * departure.T @ departure
    weight = np.minimum(weight, _HEAVIEST_ROW * np.median(weight))
    slopes = fit_logistic(margins, label, weight, start=start, precision=precision, least_slope=0)[1:]
    slopes = slopes if slopes.any() else usual
    slopes = np.where(slopes >= min(MIN_WEIGHT * slopes.sum(), slopes.max()), slopes, 0)
    return slopes / slopes.sum()
