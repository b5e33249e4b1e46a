"""The columns that a payment system would record: noisy, partial measurements of the hidden traits."""

from collections.abc import Iterator, Sequence
from itertools import count, islice

import numpy as np
import pyarrow as pa
from scipy.special import expit, ndtr

from fraud_models.simulator.behaviour import TRAITS, Events, uniform_hash

_CHANNELS = ("store", "phone", "web", "app")
_COUNTRIES = ("NL", "DE", "GB", "FR", "ES", "US", "IT", "PL", "TR", "BR", "JP", "AU")
_SECTORS = ("grocery", "fuel", "dining", "transport", "fashion", "travel", "electronics", "gift_cards")
_BRANDS = ("debit", "credit", "prepaid", "business")
_MERCHANTS = pa.array([f"m{number:04d}" for number in range(5000)])

# For each trait, the name of the rolling aggregates that follow it.
_AGGREGATES = dict(
    zip(
        TRAITS,
        (
            "card_spend",
            "attempts",
            "devices",
            "regions",
            "addresses",
            "resets",
            "retries",
            "refunds",
            "visits",
        ),
        strict=True,
    )
)


def draw_features(events: Events, n_features: int, rng: np.random.Generator) -> dict[str, pa.Array]:
    """The first `n_features` columns. Asking for more never changes the earlier ones."""
    return dict(islice(_columns(events, rng), n_features))


def _columns(events: Events, rng: np.random.Generator) -> Iterator[tuple[str, pa.Array]]:
    n_rows, drifted = len(events.day), events.drifted

    def noise() -> np.ndarray:
        return rng.standard_normal(n_rows, dtype=np.float32)

    def seen(trait: str, error: float = 0.5) -> np.ndarray:
        return events.traits[trait] + error * noise()

    def chance(probability: float | np.ndarray) -> np.ndarray:
        return rng.random(n_rows, dtype=np.float32) < probability

    usual_amount = np.exp(3.5 + 0.5 * events.wealth + 0.15 * np.log1p(drifted))
    amount = np.maximum(usual_amount * np.exp(0.8 * events.traits["spend"]), 0.5)
    yield "amount", _number(amount, 2)

    channel = np.digitize(seen("remote") + 0.3 * np.tanh(drifted), (-0.6, -0.45, 0.6))
    online = channel >= _CHANNELS.index("web")
    channel = np.where(online, _CHANNELS.index("web") + chance(0.6 - 0.2 / (1 + drifted)), channel)
    yield "channel", _category(_CHANNELS, channel)

    n_recent = np.floor(np.exp(0.3 + 0.8 * seen("velocity")))
    yield "txn_count_24h", _count(n_recent)
    yield "new_device", pa.array(seen("device") > 1.5, mask=~online)

    # The vendor knows nothing of a shop's terminal, and fails most often on the worst networks.
    network = seen("network")
    yield "ip_risk", _number(100 * expit(network - 2), 1, ~online | chance(0.4 * expit(2 * network - 5)))

    # Popularity falls as 1 / rank. Goods that resell draw a buyer to every eighth merchant.
    merchant = (len(_MERCHANTS) ** rng.random(n_rows)).astype(np.int64) - 1
    merchant = np.where(seen("resale") > 1.6, merchant | 7, merchant)
    opened_later = (merchant >= 512) & chance(0.3 * np.tanh(drifted))
    merchant = np.where(opened_later, merchant % 1000 + 4000, merchant)
    yield "merchant", _MERCHANTS.take(merchant)

    yield "distance_km", _number(np.exp(2 + 1.2 * np.minimum(seen("distance"), 6.5)), 1, chance(0.08))
    yield "failed_logins_7d", _count(np.ceil(np.expm1(np.maximum(seen("login") - 1.2, 0))))
    yield "tenure_months", _count(-30 * np.log1p(-0.99 * events.seniority))
    yield "session_seconds", _number(np.exp(4.8 - 0.6 * seen("haste")), 0, ~online)
    yield (
        "amount_to_usual",
        _number(amount / usual_amount * np.exp(0.3 * noise()), 3, events.seniority < 0.05),
    )
    yield "hour_of_day", _count(events.day % 1 * 24)

    sector = np.digitize(seen("resale", 0.7), (-0.7, -0.3, 0.2, 0.5, 1.1, 1.6, 2.5))
    yield "sector", _category(_SECTORS, sector)
    abroad = seen("distance", 0.8) > 1.7
    country = np.where(abroad, len(_COUNTRIES) ** rng.random(n_rows), 0).astype(np.int64)
    yield "country", _category(_COUNTRIES, country, chance(0.02))
    yield "txn_count_7d", _count(n_recent + np.exp(1.5 + 0.3 * events.wealth + 0.6 * noise()))
    yield "refunded_90d", _number(np.where(seen("resale", 2) > 3, usual_amount * np.exp(noise()), 0), 2)
    yield "address_mismatch", pa.array(seen("distance", 1) + seen("device", 1) > 3)
    yield "screen_width", _number(360 + 120 * np.floor(14 * rng.random(n_rows) ** 3), 0, ~online)
    card_type = np.digitize(uniform_hash(0, events.customer), (0.55, 0.88, 0.94))
    yield "card_type", _category(_BRANDS, card_type)
    yield "basket_items", _count(1 + np.exp(0.8 * noise() + 0.2 * events.traits["spend"]))

    # A wide table is mostly variations on a theme: one aggregate over ever longer, noisier windows.
    for days in count(1):
        for index, (trait, name) in enumerate(_AGGREGATES.items()):
            other = events.traits[TRAITS[(index + days) % len(TRAITS)]]
            value = (seen(trait, 1 + 0.2 * days) + 0.4 * other) / np.hypot(1.1, 1 + 0.2 * days)
            if index % 3 == 0:
                yield f"{name}_mean_{days}d", _number(np.exp(3 + value), 2, chance(0.03 * (days % 4)))
            elif index % 3 == 1:
                yield f"{name}_count_{days}d", _count(np.exp(1.1 * value))
            else:
                yield f"{name}_share_{days}d", _number(np.maximum(4 * ndtr(value) - 3, 0), 3)
            if index % 4 == 0:
                yield f"vendor_signal_{3 * (days - 1) + index // 4 + 1}", _number(noise(), 3, chance(0.1))


def _number(values: np.ndarray, decimals: int, missing: np.ndarray | None = None) -> pa.Array:
    return pa.array(np.round(values.astype(np.float64), decimals), mask=missing)


def _count(values: np.ndarray) -> pa.Array:
    return pa.array(values.astype(np.int32))


def _category(names: Sequence[str], codes: np.ndarray, missing: np.ndarray | None = None) -> pa.Array:
    return pa.array(names).take(pa.array(codes, mask=missing))
