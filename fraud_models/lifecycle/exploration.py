"""What a Control Group would cost and teach, judged on traffic that the tested model had not learned."""

from dataclasses import dataclass
from functools import cached_property

import lightgbm as lgb
import numpy as np
import pyarrow as pa
from scipy.optimize import brentq
from scipy.special import expit, logit

from fraud_models.bundle.bundle import Bundle
from fraud_models.config.schema import LOWEST_FLOOR
from fraud_models.data.batch import Batch
from fraud_models.data.tables.rows import Rows, count, to_batch
from fraud_models.data.tables.sample import sample_traffic
from fraud_models.errors import InputError
from fraud_models.evaluation.decisions.exploration import chances, scale_for
from fraud_models.evaluation.decisions.policy import BLOCK, at_stake
from fraud_models.evaluation.decisions.thresholds import usual_amount
from fraud_models.evaluation.metrics.influence import ap_influence
from fraud_models.evaluation.metrics.ranking import average_precision
from fraud_models.learners.soft_labels.targets import KNOWN_WEIGHT
from fraud_models.learners.trees.space import UNTUNED, lightgbm_parameters
from fraud_models.lifecycle.refit import Candidate

MAX_ROWS, MAX_CELLS = 300_000, 20_000_000  # of each period
MIN_BLOCKED = 50
FLOOR_SHARE = 0.25  # the default floor, as a share of the uniform rate that has the same budget
_SHIFT_PRECISION = 4.0  # of the prior that the model is calibrated among the blocked rows too
_TRAINING_ROWS, _TREES = 30_000, 80


@dataclass(frozen=True)
class Period:
    """A sample of the traffic that is old enough for a label."""

    stored: pa.Table
    rows: Batch
    probability: np.ndarray
    amount: np.ndarray
    blocked: np.ndarray  # in future: by the model if it blocks, and otherwise by the production system
    hidden: np.ndarray  # blocked by the production system, so that most have no label
    share: float  # of the period's rows

    @staticmethod
    def of(winner: Candidate, split: str) -> "Period":
        config, tables, bundle = (
            winner.choice.plan.config,
            winner.choice.plan.tables,
            Bundle(winner.tested_bundle),
        )
        data, n_rows = config.data, min(MAX_ROWS, MAX_CELLS // len(tables.columns))
        roles = [
            "_blocked",
            "_mature",
            "id",
            *["_amount"] * bool(data.amount),
            *["_logged"] * bool(data.label_probability),
        ]
        roles += [f"_score_{i}" for i in range(len(data.scores))]
        n_rows = winner.tested_model.affordable_rows(n_rows)
        stored = pa.Table.from_batches(sample_traffic(tables, split, n_rows, tables.columns + roles))
        share, stored = len(stored) / count(tables, Rows("all", split)), stored.filter(stored["_mature"])
        rows = to_batch(tables, stored.combine_chunks().to_batches()[0])
        probability = bundle.calibration(winner.tested_model.margins(rows))
        given = stored["_amount"].to_numpy() if data.amount else np.ones(len(rows))
        hidden = stored["_blocked"].to_numpy() if data.blocked else np.isnan(rows.label)
        if data.label_probability and not data.blocked:
            hidden = ~(stored["_logged"].to_numpy() >= 1)
        blocked = bundle.policy.decide(probability, given) == BLOCK if config.decisions.blocks else hidden
        return Period(stored, rows, probability, at_stake(given, usual_amount(given)), blocked, hidden, share)

    @property
    def expected_loss(self) -> np.ndarray:
        """Of the blocked rows, as a bundle works it out."""
        return (self.probability * self.amount)[self.blocked]


@dataclass(frozen=True)
class Design:
    """A uniform group has a scale of 0, and its rate as the floor."""

    scale: float
    floor: float

    def chances(self, period: Period) -> np.ndarray:
        """For every row. One that is not blocked is sure of a label."""
        found = np.ones(len(period.rows))
        found[period.blocked] = chances(period.expected_loss, self.scale, self.floor)
        return found


@dataclass(frozen=True)
class Outlook:
    """Costs and precision are those of the test period. The next model is trained on the validation period."""

    earlier: Period
    later: Period
    n_numbers: int
    seed: int

    @staticmethod
    def of(winner: Candidate) -> "Outlook":
        plan = winner.choice.plan
        if not (
            plan.config.data.blocked or plan.config.data.label_probability or plan.config.decisions.blocks
        ):
            raise InputError(
                "A Control Group is drawn from the blocked payments, and nothing says which those are. "
                "Set data.blocked, or let the model block, with decisions.block_precision or decisions.costs."
            )
        earlier, later = (Period.of(winner, split) for split in ("valid", "test"))
        if (n_blocked := int(later.blocked.sum())) < MIN_BLOCKED:
            fix = (
                "let the model block more, by its `decisions`"
                if plan.config.decisions.blocks
                else "give more rows"
            )
            raise InputError(
                f"The test period has {n_blocked} blocked payments, and a plan needs {MIN_BLOCKED}. "
                f"Set an earlier split.test_from, or {fix}."
            )
        return Outlook(earlier, later, len(plan.tables.transform.numerical), plan.config.seed)

    def chance_of_fraud(self, period: Period) -> np.ndarray:
        """A row's label if it has one, and otherwise the model's probability."""
        shifted = expit(logit(period.probability) + self._shift * period.hidden)
        return np.where(np.isnan(period.rows.label), shifted, period.rows.label)

    @cached_property
    def _shift(self) -> float:
        """In log-odds. The production system may know more than the features do, as its labelled blocks show."""
        label, probability = (
            np.concatenate(
                [pick(each)[each.hidden & ~np.isnan(each.rows.label)] for each in (self.earlier, self.later)]
            )
            for pick in (lambda period: period.rows.label, lambda period: period.probability)
        )
        return brentq(
            lambda by: np.sum(label - expit(logit(probability) + by)) - _SHIFT_PRECISION * by, -30, 30
        )

    @property
    def n_known_frauds(self) -> int:
        """Among the rows that the production system blocked. Every cost rests on these few."""
        return sum(int(np.sum(each.rows.label[each.hidden] == 1)) for each in (self.earlier, self.later))

    @cached_property
    def losses(self) -> np.ndarray:
        """What each blocked row of the test period would be expected to cost, if it were let through."""
        return (self.chance_of_fraud(self.later) * self.later.amount)[self.later.blocked]

    def cost(self, design: Design) -> float:
        return float(design.chances(self.later)[self.later.blocked] @ self.losses)

    def planned(self, rate: float, floor: float | None, *, by_share: bool = False) -> Design:
        """It costs what a uniform group at this rate does or, `by_share`, it lets as many payments through."""
        floor = max(min(floor or FLOOR_SHARE * rate, rate), LOWEST_FLOOR)
        price = np.ones(len(self.losses)) if by_share else self.losses
        scale = scale_for(rate * price.sum(), price, self.later.expected_loss, floor)
        return Design(float(f"{scale:.4g}"), float(f"{floor:.4g}"))

    def variances(self, ours: np.ndarray, other: np.ndarray | None) -> np.ndarray:
        """What each row of the test period, if it is sure of a label, adds to the variance of a difference in AP."""
        fraud = self.chance_of_fraud(self.later)
        label, weight = np.repeat([1, 0], len(fraud)), np.concatenate([fraud, 1 - fraud])
        influence = ap_influence(label, np.tile(ours, 2), weight)
        if other is not None:
            influence -= ap_influence(label, np.tile(other, 2), weight)
        return (weight * influence**2).reshape(2, -1).sum(0)

    def next_ap(self, design: Design, draw: int, truth: tuple[np.ndarray, np.ndarray] | None = None) -> float:
        """Of a quick LightGBM that has this design's labels. Unless `truth` is given, unknown ones are drawn."""
        rng, periods = np.random.default_rng([self.seed, draw]), (self.earlier, self.later)
        label, later_label = truth or (rng.random(len(p.rows)) < self.chance_of_fraud(p) for p in periods)
        chance = design.chances(self.earlier)
        thinning = np.where(label | self.earlier.blocked, 1, min(_TRAINING_ROWS / len(label), 1))
        kept = rng.random(len(label)) < chance * thinning
        if not (label[kept].any() and later_label.any()):
            return float(later_label.mean())
        matrix, weight = self.earlier.rows.matrix(), np.minimum(1 / chance, KNOWN_WEIGHT) / thinning
        categorical = list(range(self.n_numbers, matrix.shape[1]))
        settings = {key: value for key, value in UNTUNED.items() if key != "space"} | {"learning_rate": 0.1}
        booster = lgb.train(
            lightgbm_parameters(settings, seed=draw, n_threads=1, space="ours"),
            lgb.Dataset(matrix[kept], label[kept], weight=weight[kept], categorical_feature=categorical),
            _TREES,
        )
        return average_precision(
            later_label, np.asarray(booster.predict(self.later.rows.matrix(), num_threads=1))
        )
