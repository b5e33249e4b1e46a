"""What a Control Group would cost and teach, judged on traffic that the tested model had not learned."""

from dataclasses import dataclass
from functools import cached_property

import lightgbm as lgb
import numpy as np
import pyarrow as pa

from fraud_models.bundle.bundle import Bundle
from fraud_models.config.schema import LOWEST_FLOOR
from fraud_models.data.batch import Batch
from fraud_models.data.tables.rows import Rows, count, to_batch
from fraud_models.data.tables.sample import sample_traffic
from fraud_models.data.tables.tables import SPLITS
from fraud_models.errors import InputError
from fraud_models.evaluation.decisions.exploration import chances, expected_losses, scale_for
from fraud_models.evaluation.decisions.policy import BLOCK, at_stake
from fraud_models.evaluation.decisions.thresholds import usual_amount
from fraud_models.evaluation.metrics.influence import ap_influence
from fraud_models.evaluation.metrics.ranking import average_precision
from fraud_models.learners.soft_labels.targets import KNOWN_WEIGHT
from fraud_models.learners.trees.space import UNTUNED, lightgbm_parameters
from fraud_models.lifecycle.refit import Candidate
from fraud_models.lifecycle.unknown_labels import Guess, guess_labels

MAX_ROWS, MAX_CELLS = 300_000, 20_000_000  # of each period
MIN_BLOCKED = 50
FLOOR_SHARE = 0.25  # the default floor, as a share of the uniform rate that has the same budget
_TRAINING_ROWS, _TREES = 30_000, 80


@dataclass(frozen=True)
class Period:
    """A sample of the traffic that is old enough for a label."""

    stored: pa.Table
    rows: Batch
    probability: np.ndarray
    amount: np.ndarray
    expected_loss: np.ndarray  # as a bundle works it out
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
        loss = expected_losses(probability, given, usual := usual_amount(given))
        return Period(stored, rows, probability, at_stake(given, usual), loss, blocked, hidden, share)


@dataclass(frozen=True)
class Design:
    """A uniform group has a scale of 0, and its rate as the floor."""

    scale: float
    floor: float

    def chances(self, period: Period) -> np.ndarray:
        """For every row. One that is not blocked is sure of a label."""
        found = np.ones(len(period.rows))
        found[period.blocked] = chances(period.expected_loss[period.blocked], self.scale, self.floor)
        return found


@dataclass(frozen=True)
class Outlook:
    """Costs and precision are those of the test period. The next model is trained on the validation period."""

    earlier: Period
    later: Period
    guesses: tuple[Guess, Guess]  # of those periods' labels
    n_known_frauds: int  # among the rows that the production system blocked. Every cost rests on these few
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
        _, earlier, later = periods = [Period.of(winner, split) for split in SPLITS]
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
        rows = Batch.concatenate([each.rows for each in periods])
        period = np.repeat(np.arange(len(periods)), [len(each.rows) for each in periods])
        facts = {
            name: np.concatenate([getattr(each, name) for each in periods])
            for name in ("probability", "hidden", "amount")
        }
        guess = guess_labels(rows, learned=period == 0, seed=plan.config.seed, **facts)
        n_known_frauds = int(np.sum(rows.label[facts["hidden"]] == 1))
        guesses = guess[period == 1], guess[period == 2]
        outlook = Outlook(earlier, later, guesses, n_known_frauds, plan.config.seed)
        if not outlook.losses.any():
            raise InputError(
                "Letting the test period's blocked payments through would cost nothing, so there is no budget to "
                "plan: each is known to be genuine, or has no positive amount. Check the column in data.amount, or "
                "remove that key to count every fraud as 1."
            )
        return outlook

    @cached_property
    def losses(self) -> np.ndarray:
        """What each blocked row of the test period would be expected to cost, if it were let through."""
        return (self.guesses[1].chance * self.later.amount)[self.later.blocked]

    def cost(self, chance: np.ndarray) -> float:
        """Of letting the test period's blocked rows through with these chances, on average over the lots."""
        return float(chance[self.later.blocked] @ self.losses)

    def cost_range(self, chance: np.ndarray) -> tuple[float, float]:
        return self.guesses[1].range_of(chance * self.later.amount * self.later.blocked)

    def cost_variance(self, chance: np.ndarray) -> float:
        """Of what is lost in fact, which depends on the frauds that come and on the lots that they draw."""
        return self.cost(chance * self.later.amount)

    def planned(self, rate: float, floor: float | None, *, by_share: bool = False) -> Design:
        """It costs what a uniform group at this rate does or, `by_share`, it lets as many payments through."""
        floor = max(min(floor or FLOOR_SHARE * rate, rate), LOWEST_FLOOR)
        price = np.ones(len(self.losses)) if by_share else self.losses
        scale = scale_for(rate * price.sum(), price, self.later.expected_loss[self.later.blocked], floor)
        return Design(float(f"{scale:.4g}"), float(f"{floor:.4g}"))

    def variances(self, ours: np.ndarray, other: np.ndarray | None) -> np.ndarray:
        """What each row of the test period, if it is sure of a label, adds to the variance of a difference in AP."""
        fraud = self.guesses[1].chance
        label, weight = np.repeat([1, 0], len(fraud)), np.concatenate([fraud, 1 - fraud])
        influence = ap_influence(label, np.tile(ours, 2), weight)
        if other is not None:
            influence -= ap_influence(label, np.tile(other, 2), weight)
        return (weight * influence**2).reshape(2, -1).sum(0)

    def next_ap(self, design: Design, draw: int, truth: tuple[np.ndarray, np.ndarray] | None = None) -> float:
        """Of a quick LightGBM that has this design's labels. Unless `truth` is given, unknown ones are drawn."""
        rng = np.random.default_rng([self.seed, draw])
        label, later_label = truth or (rng.random(len(each.chance)) < each.chance for each in self.guesses)
        chance = design.chances(self.earlier)
        thinning = np.where(label | self.earlier.blocked, 1, min(_TRAINING_ROWS / len(label), 1))
        kept = rng.random(len(label)) < chance * thinning
        if not (label[kept].any() and later_label.any()):
            return float(later_label.mean())
        matrix, weight = self.earlier.rows.matrix(), np.minimum(1 / chance, KNOWN_WEIGHT) / thinning
        categorical = list(range(self.earlier.rows.numbers.shape[1], matrix.shape[1]))
        settings = {key: value for key, value in UNTUNED.items() if key != "space"} | {"learning_rate": 0.1}
        booster = lgb.train(
            lightgbm_parameters(settings, seed=draw, n_threads=1, space="ours"),
            lgb.Dataset(matrix[kept], label[kept], weight=weight[kept], categorical_feature=categorical),
            _TREES,
        )
        return average_precision(
            later_label, np.asarray(booster.predict(self.later.rows.matrix(), num_threads=1))
        )
