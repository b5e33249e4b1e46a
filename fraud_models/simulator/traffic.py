"""Synthetic payments over time, with an incumbent that blocks some and a Control Group that it spares."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import lightgbm as lgb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraud_models.errors import InputError
from fraud_models.simulator.behaviour import Events, Population, draw_events
from fraud_models.simulator.features import draw_features
from fraud_models.simulator.incumbent import check_selection, fit_incumbent, incumbent_score, random_rows
from fraud_models.simulator.timeline import Timeline

_START = np.datetime64("2024-01-01", "us")
_MICROSECONDS_PER_DAY = 86_400_000_000
_BATCH_ROWS = 32_768
_ROWS_PER_CUSTOMER = 12
_INCUMBENT_FEATURES = 10
_PAST_ROWS, _PAST_FRAUD_RATE = 10_000, 0.03
_PILOT_BLOCKED_ROWS, _MAX_PILOT_ROWS = 4_000, 2_000_000


@dataclass(frozen=True)
class Traffic:
    """What to simulate. The rates are shares of all rows."""

    n_rows: int
    n_features: int = 30
    n_days: int = 90
    fraud_rate: float = 0.01
    block_rate: float = 0.02
    cg_rate: float = 0.05
    drift: float = 1.0
    hidden_signal: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least in (("n_rows", 100), ("n_features", 1), ("n_days", 1)):
            value = getattr(self, name)
            if not isinstance(value, int | np.integer) or value < least:
                raise InputError(f"{name} must be a whole number of at least {least}, got {value!r}.")
        if self.n_days > 36_500:
            raise InputError(f"n_days must be at most 36500, got {self.n_days}.")
        if not 0 < self.fraud_rate <= 0.5:
            raise InputError(f"fraud_rate must be above 0 and at most 0.5, got {self.fraud_rate}.")
        if not 0 <= self.drift <= 10:
            raise InputError(f"drift must be from 0 to 10, got {self.drift}.")
        check_selection(
            block_rate=self.block_rate, cg_rate=self.cg_rate, hidden_signal=self.hidden_signal, seed=self.seed
        )


@dataclass(frozen=True)
class _Scored:
    start: int
    events: Events
    features: dict[str, pa.Array]
    score: np.ndarray


def simulate(traffic: Traffic) -> Iterator[pa.RecordBatch]:
    """The traffic in time order. Memory follows the batch, whatever the number of rows."""
    incumbent = _fit_on_the_past(traffic)
    threshold = _block_threshold(traffic, incumbent)
    cg_rng = _rng(traffic, "control group")
    id_width = len(str(traffic.n_rows))
    for batch in _scored(traffic, incumbent, traffic.n_rows, traffic.n_features):
        events, start, stop = batch.events, batch.start, batch.start + len(batch.score)
        n_cg = round(traffic.cg_rate * stop) - round(traffic.cg_rate * start)
        in_cg = random_rows(stop - start, n_cg, cg_rng)
        blocked = batch.score > threshold
        label = events.fraud.astype(np.int8)
        time = _START + (events.day * _MICROSECONDS_PER_DAY).astype("timedelta64[us]")
        yield pa.record_batch(
            {
                "txn": _ids("t", np.arange(start, stop), id_width),
                "ts": pa.array(time, pa.timestamp("us", "UTC")),
                "customer": _ids("c", events.customer, id_width),
                "is_fraud": pa.array(label, mask=blocked & ~in_cg),
                "in_cg": in_cg,
                "was_blocked": blocked,
                "incumbent_score": batch.score,
                "true_fraud": label,
                **batch.features,
            }
        )


def _scored(traffic: Traffic, incumbent: lgb.Booster, n_rows: int, n_features: int) -> Iterator[_Scored]:
    """The whole period, covered by `n_rows` rows."""
    timeline = Timeline(
        n_rows=n_rows,
        n_days=traffic.n_days,
        fraud_rate=traffic.fraud_rate,
        drift=traffic.drift,
        seed=traffic.seed,
    )
    population = Population(
        n_customers=traffic.n_rows // _ROWS_PER_CUSTOMER,
        frauds_per_week=traffic.fraud_rate * traffic.n_rows * min(7 / traffic.n_days, 1),
        seed=traffic.seed,
    )
    for start, stop in pairwise([*range(0, n_rows, _BATCH_ROWS), n_rows]):
        rng, score_rng = _rng(traffic, "rows", start).spawn(2)
        day, fraud = timeline.draw(start, stop, rng)
        events = draw_events(population, day, traffic.drift * day / traffic.n_days, fraud, rng)
        features = draw_features(events, n_features, rng)
        score = incumbent_score(incumbent, _incumbent_view(features), fraud, traffic.hidden_signal, score_rng)
        # It leans against large amounts, which also separates the rows that its trees tie.
        yield _Scored(start, events, features, score + 0.1 * np.log(features["amount"].to_numpy()))


def _fit_on_the_past(traffic: Traffic) -> lgb.Booster:
    """A small model of the year before the traffic: it knows few features, and nothing that drift brings."""
    rng = _rng(traffic, "past")
    timeline = Timeline(
        n_rows=_PAST_ROWS, n_days=365, fraud_rate=_PAST_FRAUD_RATE, drift=0, seed=traffic.seed
    )
    day, fraud = timeline.draw(0, _PAST_ROWS, rng)
    population = Population(n_customers=_PAST_ROWS, frauds_per_week=_PAST_ROWS, seed=traffic.seed)
    events = draw_events(population, day, np.zeros(_PAST_ROWS), fraud, rng)
    features = draw_features(events, min(traffic.n_features, _INCUMBENT_FEATURES), rng)
    return fit_incumbent(_incumbent_view(features), (), fraud, n_trees=30, n_leaves=8)


def _block_threshold(traffic: Traffic, incumbent: lgb.Booster) -> float:
    """One threshold for the whole period, from a pilot run. A small table is its own pilot."""
    if traffic.block_rate == 0:
        return np.inf
    n_rows = int(min(traffic.n_rows, _MAX_PILOT_ROWS, max(_PILOT_BLOCKED_ROWS / traffic.block_rate, 100_000)))
    pilot = _scored(traffic, incumbent, n_rows, min(traffic.n_features, _INCUMBENT_FEATURES))
    highest_first = np.sort(np.concatenate([batch.score for batch in pilot]))[::-1]
    return float(highest_first[min(round(traffic.block_rate * n_rows), n_rows - 1)])


def _incumbent_view(features: dict[str, pa.Array]) -> np.ndarray:
    """The numbers and flags among the first few features, with NaN for missing."""
    known = [column for column in list(features.values())[:_INCUMBENT_FEATURES] if column.type != pa.string()]
    return np.column_stack([column.cast(pa.float64()).to_numpy(zero_copy_only=False) for column in known])


def _rng(traffic: Traffic, purpose: str, start: int = 0) -> np.random.Generator:
    return np.random.default_rng([traffic.seed, start, *purpose.encode()])


def _ids(prefix: str, numbers: np.ndarray, width: int) -> pa.Array:
    digits = pc.ascii_lpad(pa.array(numbers).cast(pa.string()), width, "0")
    return pc.binary_join_element_wise(prefix, digits, "")
