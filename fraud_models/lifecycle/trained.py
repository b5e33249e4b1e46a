"""A trained model as it is exported, which can score the rows of any tables without the library that trained it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fraud_models.bundle.manifest import Contents
from fraud_models.bundle.scorers import Model
from fraud_models.data.batch import Batch
from fraud_models.data.features.transform import TRANSFORM_FILE, FeatureTransform
from fraud_models.data.tables.populations import choice_rows
from fraud_models.data.tables.sample import sample_labelled
from fraud_models.data.tables.tables import Period, Tables
from fraud_models.learners.work import files_of
from fraud_models.storage.stage import Stage

PLAIN_MEMBER = {"weight": 1.0, "missing_as_zero": False}
_MAX_WORK = 2 * 10**11  # rows times the model's bytes, which scoring time roughly follows
_MIN_ROWS = 10_000


@dataclass(frozen=True)
class Scored:
    """Labelled rows, and a model's log-odds on them."""

    margins: np.ndarray
    label: np.ndarray
    weight: np.ndarray

    def __add__(self, other: "Scored") -> "Scored":
        return Scored(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def fraud_rate(self) -> float:
        return float(np.average(self.label, weights=self.weight))

    @property
    def has_both_classes(self) -> bool:
        return 0 < self.label.sum() < len(self.label)


@dataclass(frozen=True)
class Trained:
    members: list[dict[str, Any]]
    files: dict[str, bytes]  # the members'
    transform: FeatureTransform
    threads: int | None = None

    @staticmethod
    def of_stage(
        stage: Stage, transform: FeatureTransform, threads: int | None = None, *, by_fold: bool = False
    ) -> "Trained":
        """With `by_fold`, it sees the exact values of a row that it has learned without its own label."""
        members = [
            PLAIN_MEMBER | {key: value for key, value in member.items() if by_fold or key != "folds"}
            for member in stage.manifest["members"]
        ]
        files = {name: stage.read(name) for member in members for name in files_of(member).values()}
        return Trained(members, files, transform, threads)

    @staticmethod
    def of_bundle(bundle: Contents, threads: int | None = None) -> "Trained":
        transform = FeatureTransform.from_json(bundle.json(TRANSFORM_FILE))
        return Trained(bundle.manifest["members"], bundle.files, transform, threads)

    @cached_property
    def _model(self) -> Model:
        return Model(self.members, self.files, self.transform, self.threads)

    def margins(self, rows: Batch) -> np.ndarray:
        """For rows of tables that are seen through this model's transform."""
        return self.margins_of(rows.numbers, rows.categories)

    def margins_of(self, numbers: np.ndarray, categories: np.ndarray) -> np.ndarray:
        return self._model.margins(numbers, categories)

    def affordable_rows(self, wanted: float = np.inf) -> int:
        """Fewer for a large model."""
        return max(int(min(wanted, _MAX_WORK / sum(map(len, self.files.values())))), _MIN_ROWS)

    def on(
        self, tables: Tables, period: Period, max_rows: int | None = None, like: Tables | None = None
    ) -> Scored | None:
        """Scores the rows of a period that stand for all its traffic. None if it has no such row.

        With `like`, the rows are chosen as they are in those tables.
        """
        seen = tables.seen_through(self.transform)
        rows = sample_labelled(seen, choice_rows(like or seen, period), 0, max_rows)
        return Scored(self.margins(rows), rows.label, rows.weight) if rows else None
