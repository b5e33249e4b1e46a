"""From saved scores to the figures of the comparison."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraud_models.data.tables.populations import evaluation_rows
from fraud_models.data.tables.rows import Rows, count, read_columns
from fraud_models.evaluation.metrics.bootstrap import is_reliable, paired_bootstrap
from fraud_models.evaluation.metrics.ranking import average_precision, precision_recall_curve
from fraud_models.learners.work import read_scores
from fraud_models.lifecycle.choice import require_trained
from fraud_models.lifecycle.plan import Fit, Plan

MAX_SEGMENTS = 20


@dataclass(frozen=True)
class Evaluation:
    """The validation or test rows on which every model was scored."""

    plan: Plan
    split: str
    columns: pa.Table

    @staticmethod
    def load(plan: Plan, split: str) -> "Evaluation":
        require_trained(plan)
        data = plan.config.data
        extra = ["_entity", *(f"_score_{i}" for i in range(len(data.scores)))]
        roles = {"_segment": data.segment, "_amount": data.amount, "_time": data.time}
        extra += [column for column, name in roles.items() if name]
        return Evaluation(
            plan, split, read_columns(plan.tables, dict(plan.fits[0].work.scored)[split], extra)
        )

    @property
    def rows(self) -> Rows:
        return dict(self.plan.fits[0].work.scored)[self.split]

    @cached_property
    def label(self) -> np.ndarray:
        return self.columns["label"].to_numpy()

    @cached_property
    def weight(self) -> np.ndarray:
        return self.columns["weight"].to_numpy()

    @property
    def times(self) -> np.ndarray:
        """In UTC."""
        return self.columns["_time"].to_numpy()

    def scores(self, fit: Fit) -> np.ndarray:
        return read_scores(fit.work.stage(self.plan.tables), self.split)

    def model_scores(self) -> dict[str, np.ndarray]:
        """[seeds, rows] for each model."""
        fits = self.plan.fits
        return {
            name: np.stack([self.scores(fit) for fit in fits if fit.model == name])
            for name in self.plan.models
        }

    def existing_scores(self) -> dict[str, np.ndarray]:
        """[1, rows] for each score column."""
        names = self.plan.config.data.scores
        return {f"score: {name}": column_scores(self.columns, i)[None] for i, name in enumerate(names)}

    def ap_on_cg(self, scores: np.ndarray) -> float | None:
        """The mean over seeds. None unless the Control Group is only a part of the rows, of which it is the first."""
        own = evaluation_rows(self.plan.tables, self.split)
        cg = slice(count(self.plan.tables, own))
        if own == self.rows or not self.label[cg].any():
            return None
        return float(np.mean([average_precision(self.label[cg], each[cg]) for each in scores]))

    def ap(self, scores: np.ndarray, rows: np.ndarray | slice = slice(None)) -> list[float]:
        """For each seed's scores."""
        weight = self.weight[rows] if self.rows.weighted else None
        return [average_precision(self.label[rows], score[rows], weight) for score in scores]


def column_scores(rows: pa.Table, position: int) -> np.ndarray:
    """A row that the column did not score ranks last."""
    return np.nan_to_num(rows[f"_score_{position}"].to_numpy(), nan=np.finfo(float).min)


def compare(
    test: Evaluation, scores: dict[str, np.ndarray], best: dict[str, int]
) -> dict[str, dict[str, Any]]:
    """`best` has the place of the seed that each model would ship."""
    entity = test.columns["_entity"].to_numpy()
    comparisons = paired_bootstrap(
        test.label,
        scores,
        baseline=test.plan.baseline,
        weight=test.weight,
        entity=entity,
        seed=test.plan.config.seed,
    )
    figures, reliable = {}, is_reliable(test.label, entity)
    for name, comparison in comparisons.items():
        by_seed = test.ap(scores[name])
        recall, precision = precision_recall_curve(test.label, scores[name][best.get(name, 0)], test.weight)
        figures[name] = {
            "test_ap": comparison.ap,
            "test_ap_sd": spread(by_seed),
            "test_ap_by_seed": by_seed,
            "test_ap_cg": test.ap_on_cg(scores[name]),
            "test_ap_interval": comparison.ap_interval,
            "difference": comparison.difference,
            "difference_interval": comparison.difference_interval,
            "interval_is_reliable": reliable,
            "curve": {"recall": recall.round(5).tolist(), "precision": precision.round(5).tolist()},
        }
    return figures


def spread(by_seed: list[float]) -> float:
    """The sample standard deviation, and 0 for a single seed."""
    return float(np.std(by_seed, ddof=1)) if len(by_seed) > 1 else 0.0


def by_segment(test: Evaluation, scores: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    """The largest segments, then all others as one. A segment without both classes has no AP."""
    if not test.plan.config.data.segment:
        return []
    encoded = pc.dictionary_encode(test.columns["_segment"].combine_chunks().fill_null("(missing)"))
    names, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
    largest = np.argsort(-np.bincount(codes), kind="stable")[:MAX_SEGMENTS]
    groups = [(names[code], codes == code) for code in largest]
    if len(names) > MAX_SEGMENTS:
        groups.append((f"({len(names) - MAX_SEGMENTS:,} others)", ~np.isin(codes, largest)))
    segments = []
    for segment, rows in groups:
        n_rows, n_frauds = int(rows.sum()), int(test.label[rows].sum())
        ap = {
            name: float(np.mean(test.ap(s, rows))) if 0 < n_frauds < n_rows else None
            for name, s in scores.items()
        }
        segments.append({"segment": segment, "rows": n_rows, "frauds": n_frauds, "test_ap": ap})
    return segments
