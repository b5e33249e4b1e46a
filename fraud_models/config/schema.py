"""Every key of the configuration file. docs/configuration.md explains them."""

import math
import os
from collections.abc import Iterable
from datetime import date, timedelta
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    field_validator,
    model_validator,
)

from fraud_models.config.models import (
    BASELINE,
    BLEND,
    DEFAULT_BLEND,
    DEFAULT_MODELS,
    MODELS,
    PAPER_MODELS,
    TREES,
    check_model_name,
)
from fraud_models.config.spelling import MISSING_WORDS, meanings, normal_word
from fraud_models.config.strategies import (
    DEFAULT_STRATEGY,
    MAX_COMPARED,
    SHORT_RETENTION_STRATEGY,
    STRATEGIES,
    check_strategy_name,
    strategy_of,
)
from fraud_models.config.training import Networks, Pretraining, Search, Training
from fraud_models.config.values import Count, Duration, Instant, Money, Section, Share, Texts, listed
from fraud_models.storage.sorted_sets import check_server_address

MAX_HISTORY_KEYS = 12
LOWEST_FLOOR = 0.001  # of the chance to be let through. A row with less would outweigh all others


class Outcomes(Section):
    """A table of labels apart from the traffic, joined on `data.id`."""

    source: str
    known_at: str
    unlisted: Literal["genuine", "unknown"] | None = None  # what a row without an outcome is


class Data(Section):
    source: str
    label: str = ""  # an outcomes table that lists frauds alone needs none
    id: str | None = None
    time: str | None = None
    control_group: str | None = None
    blocked: str | None = None
    entity: str | None = None
    label_probability: str | None = None
    amount: str | None = None
    segment: str | None = None
    scores: Texts = ()
    exclude: Texts = ()
    categorical: Texts = ()
    numerical: Texts = ()
    history: Annotated[Texts, Field(max_length=MAX_HISTORY_KEYS)] = ()
    counterparties: Texts = ()  # two keys that name the same accounts, such as a sender and a recipient

    known_in_advance: Texts = ()
    max_unlabelled_cg: Annotated[float, Field(ge=0, le=1)] = 0.1
    max_weight: Annotated[float, Field(ge=1, allow_inf_nan=False)] | None = None

    positive: Texts = ()
    negative: Texts = ()
    unknown: Texts = ()
    blocked_values: Texts = ()
    allowed_values: Texts = ()
    outcomes: Outcomes | None = None
    as_of: Instant | None = None
    label_delay: Duration = timedelta()

    time_format: str | None = None
    missing: Texts = ()
    decimal: Literal[".", ","] | None = None
    units: Texts = ()
    encoding: str = "utf-8"
    duplicate_ids: Literal["refuse", "keep"] = "refuse"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key in ("outcomes", "as_of", "label_delay", "time_format", "history"):
            if getattr(self, key) and not self.time:
                raise ValueError(f"data.{key} needs data.time, the column that says when a row happened")
        if self.outcomes and not self.id:
            raise ValueError("data.outcomes needs data.id, the column that both tables share")
        declared = [{normal_word(v) for v in vs} for vs in (self.positive, self.negative, self.unknown)]
        if twice := (declared[0] & declared[1]) | ((declared[0] | declared[1]) & declared[2]):
            raise ValueError(f"{min(twice)!r} is in more than one of data.positive, negative and unknown")
        if both := set(self.categorical) & set(self.numerical):
            raise ValueError(f"{min(both)!r} is in both data.categorical and data.numerical")
        if self.label and self.label in (
            self.id,
            self.time,
            self.amount,
            self.control_group,
            self.blocked,
            *self.scores,
        ):
            raise ValueError(f"{self.label!r} is the label, so it can have no other role")
        if self.segment and self.segment in (self.id, self.entity):
            raise ValueError("data.segment cannot be the id or the entity, since reports show its values")
        return self

    @model_validator(mode="after")
    def _labels_and_decisions(self) -> Self:
        if not self.label and not self.unlisted_is_genuine:
            raise ValueError("the key 'data.label' is required, unless data.outcomes.unlisted is genuine")
        if self.unlisted_is_genuine and self.label_delay <= timedelta():
            raise ValueError(
                "data.outcomes.unlisted: genuine needs a data.label_delay above zero, the time within which "
                "chargebacks arrive. Without it, a fraud that is not reported yet would count as genuine"
            )
        if self.unlisted_is_genuine and (self.control_group or self.label_probability) and not self.blocked:
            raise ValueError(
                "data.outcomes.unlisted: genuine needs data.blocked, since a blocked payment is never charged "
                "back and would count as genuine"
            )
        if (self.blocked_values or self.allowed_values) and not self.blocked:
            raise ValueError(
                "data.blocked_values and allowed_values need data.blocked, the decision's column"
            )
        if twice := {*map(normal_word, self.blocked_values)} & {*map(normal_word, self.allowed_values)}:
            raise ValueError(f"{min(twice)!r} is in both data.blocked_values and data.allowed_values")
        if self.max_weight and not self.label_probability:
            raise ValueError(
                "data.max_weight needs data.label_probability: it caps the weights of that column"
            )
        return self

    @model_validator(mode="after")
    def _keys_of_history(self) -> Self:
        roles = (
            self.label,
            self.id,
            self.time,
            self.amount,
            self.control_group,
            self.blocked,
            self.label_probability,
        )
        if taken := [name for name in self.history if name in roles + self.scores]:
            raise ValueError(
                f"data.history lists {taken[0]!r}, which has another role. Its keys are ids, such as a card"
            )
        if len(set(self.history)) < len(self.history):
            raise ValueError("data.history lists a column twice")
        sides = self.counterparties
        if sides and not len(sides) == len(set(sides) & set(self.history)) == 2:
            raise ValueError("data.counterparties takes two of the columns in data.history")
        return self

    @property
    def states_delay(self) -> bool:
        return "label_delay" in self.model_fields_set

    @property
    def unlisted_is_genuine(self) -> bool:
        return self.outcomes is not None and self.outcomes.unlisted == "genuine"

    @property
    def naming(self) -> dict[str, str | None]:
        """The columns by which a row can be erased."""
        return {"id": self.id, "entity": self.entity}

    def label_values(self) -> dict[str, int | None]:
        """Each accepted spelling of the label, normalised, with its meaning."""
        unknown = dict.fromkeys(map(normal_word, self.unknown))
        return meanings(self.positive, self.negative, MISSING_WORDS + self.missing, None) | unknown

    def decision_values(self) -> dict[str, int | None]:
        """The same for the decision, where 1 is blocked. A row without one was allowed."""
        return meanings(self.blocked_values, self.allowed_values, MISSING_WORDS, 0)

    def named_columns(self) -> list[tuple[str, str]]:
        """(key, column) for every column that must be in the source."""
        keys = ["id", "time", "control_group", "blocked", "entity", "label_probability", "amount", "segment"]
        keys += ["scores", "exclude", "categorical", "numerical", "known_in_advance", "history"]
        keys += [] if self.outcomes else ["label"]
        return [(f"data.{key}", column) for key in keys for column in listed(getattr(self, key))]

    def feature_columns(self, columns: list[str]) -> list[str]:
        """The amount, the segment and keys of history describe the event, so they stay features. No other does."""
        still_features = ("amount", "segment", "categorical", "numerical", "known_in_advance", "history")
        taken = {
            column for key, column in self.named_columns() if key.removeprefix("data.") not in still_features
        }
        return [column for column in columns if column not in taken and column != self.label]


class Split(Section):
    valid_from: Instant | None = None
    test_from: Instant | None = None
    gap: Duration = timedelta()

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if (self.valid_from is None) != (self.test_from is None):
            raise ValueError("give both valid_from and test_from, or neither")
        if self.valid_from and self.test_from and self.valid_from >= self.test_from:
            raise ValueError("valid_from must come before test_from")
        return self


class Costs(Section):
    """In the currency of `data.amount`. A fraud that is allowed also loses its amount."""

    review: Money
    false_block: Money
    false_block_share: Annotated[float, Field(ge=0, le=1)] = 0.0
    fraud_fee: Money = 0.0


Floor = Annotated[float, Field(ge=LOWEST_FLOOR, le=1)]


class LetThrough(Section):
    """The plan that `tabfraud explore` prints."""

    scale: Money
    floor: Floor


class Explore(Section):
    budget: Annotated[Money, Field(gt=0)] | None = None
    share: Share | None = None
    floor: Floor | None = None
    difference: Annotated[float, Field(gt=0, lt=1)] = 0.02

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.budget and self.share:
            raise ValueError("give budget or share, not both")
        return self


class Decisions(Section):
    """How scores become allow, review or block. docs/decisions.md explains the keys."""

    review_budget: Annotated[float, Field(ge=0, lt=1)] | None = None
    block_precision: Annotated[float, Field(gt=0, lt=1)] | None = None
    costs: Costs | None = None
    let_through: LetThrough | None = None

    @property
    def blocks(self) -> bool:
        return bool(self.costs or self.block_precision)

    @model_validator(mode="after")
    def _one_rule_for_blocking(self) -> Self:
        if self.costs and self.block_precision:
            raise ValueError("give costs or block_precision, not both: each decides what is blocked")
        return self


class Study(Section):
    shares: Annotated[tuple[Share, ...], BeforeValidator(listed)] = (0.05, 0.1, 0.2, 0.4, 0.6, 0.8, 1.0)

    @property
    def all_shares(self) -> list[float]:
        return sorted({*self.shares, 1.0})


StrategyName = Annotated[str, AfterValidator(check_strategy_name)]
StrategyNames = Annotated[
    tuple[StrategyName, ...],
    BeforeValidator(listed),
    AfterValidator(lambda names: tuple(dict.fromkeys(names))),
    Field(min_length=1),
]


class Daily(Section):
    """Backtests and updates. docs/daily.md explains the keys."""

    start: date | None = None
    window: Count = 7
    network: Literal[
        "tabm", "ft-small", "ft-small-ssl", "ft-base", "ft-base-ssl", "ft-large", "ft-large-ssl"
    ] = "tabm"
    members: Annotated[int, Field(ge=2)] = 3
    skip: Annotated[tuple[date, ...], BeforeValidator(listed)] = ()
    strategies: StrategyNames | None = None
    compare: StrategyNames | None = None
    block_days: Count = 7
    strategy: StrategyName | None = None
    retention: Duration | None = None

    @model_validator(mode="after")
    def _few_compared(self) -> Self:
        if self.compare and not 2 <= len(self.compare) <= MAX_COMPARED:
            raise ValueError(f"daily.compare takes 2 to {MAX_COMPARED} strategies")
        if absent := set(self.compare or ()) - set(self.strategies or STRATEGIES):
            raise ValueError(f"daily.compare names {min(absent)!r}, which is not in daily.strategies")
        return self


class Resources(Section):
    cpus: Count | None = None
    workers: Count | None = None
    gpu: bool | None = None
    spark_memory: Annotated[str, Field(pattern=r"^\d+[mg]$")] = "4g"
    spark_master: str | None = None
    ray_address: str | None = None

    @property
    def n_cores(self) -> int:
        """Of this machine."""
        return self.cpus or os.process_cpu_count() or 1


class Mlflow(Section):
    tracking_uri: Annotated[str, Field(pattern=r"^https?://[^@?\s]+$")]
    experiment: str = "tabfraud"
    registered_model: str = "tabfraud"


class Config(Section):
    workdir: str
    data: Data
    split: Split = Split()
    preset: Literal["default", "paper"] = "default"
    models: Annotated[Texts, Field(min_length=1)] | None = None
    blend: Annotated[Texts, Field(min_length=2)] | None = None
    monotone: dict[str, Literal["increasing", "decreasing"]] = {}
    refit: bool = True
    time_budget: Annotated[Duration, Field(gt=timedelta())] | None = None
    history_store: Annotated[str, AfterValidator(check_server_address)] | None = None
    seeds: Count | None = None
    seed: Annotated[int, Field(ge=0, lt=2**30)] = 0
    search: Search = Search()
    pretrain: Pretraining = Pretraining()
    finetune: Training = Training()
    networks: Networks = Networks()
    decisions: Decisions = Decisions()
    explore: Explore = Explore()
    study: Study = Study()
    daily: Daily = Daily()
    mlflow: Mlflow | None = None
    resources: Resources = Resources()

    @field_validator("models", "blend")
    @classmethod
    def _known_models(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        return names and tuple(dict.fromkeys(check_model_name(name) for name in names))

    @field_validator("blend")
    @classmethod
    def _blends_others(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if BLEND in (names or ()):
            raise ValueError("the blend cannot be one of its own members")
        return names

    @model_validator(mode="after")
    def _split_has_time(self) -> Self:
        if self.split != Split() and not self.data.time:
            raise ValueError("split needs data.time, the column that says when a row happened")
        return self

    @model_validator(mode="after")
    def _costs_have_amounts(self) -> Self:
        if self.decisions.costs and not self.data.amount:
            raise ValueError(
                "decisions.costs needs data.amount, the column that says what a payment is worth"
            )
        return self

    @model_validator(mode="after")
    def _can_let_through(self) -> Self:
        if self.decisions.let_through and not self.data.id:
            raise ValueError("decisions.let_through needs data.id, by which each payment's lot is drawn")
        if self.decisions.let_through and not (self.decisions.blocks or self.data.blocked):
            raise ValueError(
                "decisions.let_through needs decisions.block_precision, decisions.costs or data.blocked"
            )
        return self

    @model_validator(mode="after")
    def _retention_is_long_enough(self) -> Self:
        if fault := self.retention_fault(self.daily.strategy or self.default_strategy):
            raise ValueError(fault)
        return self

    def retention_fault(self, strategy: str) -> str | None:
        retention, needed = self.daily.retention, self._days_needed(strategy)
        if retention is None or (needed is not None and retention.days >= needed):
            return None
        return (
            f"{strategy} reads {f'the last {needed} days' if needed else 'all days'}, counting those that wait "
            "for labels. Lengthen daily.retention, or choose another daily.strategy"
        )

    def _days_needed(self, strategy: str) -> int | None:
        """A tuned model learns from whatever is kept, but from no less than a window."""
        return self.days_kept("window-lgbm" if strategy_of(strategy).tuned else strategy)

    def days_kept(self, name: str) -> int | None:
        """How far back a strategy reads rows, those that wait for their labels included. None is without end."""
        strategy, retention = strategy_of(name), self.daily.retention
        if strategy.tuned and retention:
            return retention.days
        return {"window": self.lag + self.daily.window - 1, "history": None}.get(strategy.learning, self.lag)

    @property
    def default_strategy(self) -> str:
        retention = self.daily.retention
        too_short = retention is not None and retention.days < (self._days_needed(DEFAULT_STRATEGY) or 0)
        return SHORT_RETENTION_STRATEGY if too_short else DEFAULT_STRATEGY

    @property
    def lag(self) -> int:
        """Days from the beginning of a day to that of the first day on which all of its labels are known."""
        return 1 + math.ceil(self.data.label_delay / timedelta(days=1))

    @property
    def keeps_all_rows(self) -> bool:
        """Whether a run has a second set of tables, with the rows in the gaps too. A history store needs them."""
        return self.refit or bool(self.data.history and self.split.gap)

    @property
    def paper(self) -> bool:
        return self.preset == "paper"

    def model_names(self, *, has_cg: bool) -> tuple[str, ...]:
        usual = PAPER_MODELS if self.paper else DEFAULT_MODELS
        return self.models or tuple(name for name in self.allowed(usual) if name != BASELINE or has_cg)

    def allowed(self, names: Iterable[str]) -> list[str]:
        """Only LightGBM can keep to a constraint."""
        return [name for name in names if not self.monotone or MODELS[name].learner == TREES]

    def blended(self, *, has_cg: bool) -> list[str]:
        names = [name for name in self.blend or self.model_names(has_cg=has_cg) if name != BLEND]
        return (
            names
            if len(names) > 1
            else list(dict.fromkeys([*names, *self.allowed([*DEFAULT_BLEND, "lgbm-sr"])[:2]]))
        )

    @property
    def run_seeds(self) -> range:
        return range(self.seed, self.seed + (self.seeds or (10 if self.paper else 3)))
