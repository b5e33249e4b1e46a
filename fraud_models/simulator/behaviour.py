"""Who is behind each transaction, and the hidden traits that its features measure.

A behaviour moves a few traits at once. Every trait that a fraud moves is also moved by some genuine
behaviour, so it is the combination that gives a fraud away.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

TRAITS = ("spend", "velocity", "device", "distance", "network", "login", "haste", "resale", "remote")


@dataclass(frozen=True)
class Behaviour:
    name: str
    is_fraud: bool
    share: float  # Of its class, before any drift.
    growth: float  # What one unit of drift adds to the share.
    shift: dict[str, float]  # In standard deviations of each trait.
    prefers_new_accounts: bool = False


BEHAVIOURS = (
    Behaviour("everyday", False, 0.85, 0, {}),
    Behaviour("traveller", False, 0.04, 0.02, {"distance": 2.6, "network": 1.0, "spend": 0.5}),
    Behaviour("new phone", False, 0.03, 0, {"device": 2.6, "login": 1.6, "remote": 1.0}),
    Behaviour("big purchase", False, 0.03, 0, {"spend": 2.2, "resale": 1.4, "haste": -1.0}),
    Behaviour("gamer", False, 0.03, 0.02, {"spend": -1.5, "velocity": 2.0, "haste": 1.2, "remote": 1.5}),
    Behaviour("VPN user", False, 0.02, 0.01, {"network": 2.6, "distance": 1.2, "remote": 1.5}),
    Behaviour("card testing", True, 0.22, -0.08,
              {"spend": -2.6, "velocity": 3.0, "network": 2.2, "haste": 2.2, "remote": 2.0}),
    Behaviour("account takeover", True, 0.28, 0,
              {"spend": 1.8, "device": 2.8, "login": 2.6, "distance": 1.6, "haste": 1.2, "remote": 1.5}),
    Behaviour("stolen card", True, 0.20, -0.08,
              {"spend": 2.2, "velocity": 2.4, "distance": 2.6, "resale": 2.2, "remote": -1.5}),
    Behaviour("synthetic identity", True, 0.15, 0,
              {"spend": 1.6, "network": 2.4, "resale": 2.6, "device": 1.4, "remote": 1.5}, True),
    Behaviour("scam", True, 0, 0.18, {"spend": 2.8, "velocity": 2.0, "haste": -2.6, "device": -1.0}),
    Behaviour("first-party", True, 0.15, 0, {"spend": 0.4, "resale": 0.4}),
)  # fmt: skip

_IS_FRAUD = np.array([behaviour.is_fraud for behaviour in BEHAVIOURS])
_SHARE = np.array([behaviour.share for behaviour in BEHAVIOURS])
_GROWTH = np.array([behaviour.growth for behaviour in BEHAVIOURS])
_PREFERS_NEW = np.array([behaviour.prefers_new_accounts for behaviour in BEHAVIOURS])
_SHIFT = np.array([[b.shift.get(trait, 0) for b in BEHAVIOURS] for trait in TRAITS], dtype=np.float32)
_FRAUDS_PER_VICTIM = 2


@dataclass(frozen=True)
class Population:
    n_customers: int
    frauds_per_week: float
    seed: int


@dataclass(frozen=True)
class Events:
    """Transactions before anything is measured. Every array has one value per row."""

    day: np.ndarray  # Days since the start, with their fraction.
    drifted: np.ndarray  # 0 at the start, rising to the `drift` setting at the end.
    fraud: np.ndarray
    customer: np.ndarray
    seniority: np.ndarray  # Of the customer: near 0 for the newest, near 1 for the oldest.
    wealth: np.ndarray  # Of the customer: standard normal.
    traits: dict[str, np.ndarray]


def draw_events(
    population: Population, day: np.ndarray, drifted: np.ndarray, fraud: np.ndarray, rng: np.random.Generator
) -> Events:
    behaviour = np.empty(len(day), dtype=np.intp)
    for is_fraud in (False, True):
        rows = fraud == is_fraud
        behaviour[rows] = _draw_behaviour(np.flatnonzero(is_fraud == _IS_FRAUD), drifted[rows], rng)

    # Old customers buy more often than new ones.
    position = rng.random(len(day)) ** 1.5
    position[fraud] = _victims(population, day[fraud], behaviour[fraud], rng)
    customer = np.minimum(position * population.n_customers, population.n_customers - 1).astype(np.int64)

    # Some show their behaviour more than others, and fraudsters learn to show less of it.
    strength = rng.uniform(0.6, 1.4, len(day)) + fraud * (0.2 - 0.5 * drifted / (4 + drifted))
    values = rng.standard_normal((len(TRAITS), len(day)), dtype=np.float32)
    values += _SHIFT[:, behaviour] * strength.astype(np.float32)
    return Events(
        day=day,
        drifted=drifted,
        fraud=fraud,
        customer=customer,
        seniority=1 - (customer + 0.5) / population.n_customers,
        wealth=ndtri(uniform_hash(population.seed, customer)),
        traits=dict(zip(TRAITS, values, strict=True)),
    )


def uniform_hash(seed: int, *keys: np.ndarray) -> np.ndarray:
    """A uniform number in (0, 1) that is fixed for its keys, so no table of customers has to be kept."""
    state = np.full(len(keys[0]), np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
    for key in keys:
        state += key.astype(np.uint64)
        for _ in range(3):
            state *= np.uint64(0x9E3779B97F4A7C15)
            state ^= state >> np.uint64(32)
    return ((state >> np.uint64(12)) + 0.5) / 2**52


def _draw_behaviour(candidates: np.ndarray, drifted: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    shares = np.maximum(_SHARE[candidates, None] + _GROWTH[candidates, None] * drifted, 0)
    edges = np.cumsum(shares, axis=0)
    return candidates[np.sum(edges[:-1] <= rng.random(len(drifted)) * edges[-1], axis=0)]


def _victims(
    population: Population, day: np.ndarray, behaviour: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Each fraud's place in the customer list, from 0 to 1. A behaviour has its own victims each week."""
    n_victims = np.ceil(population.frauds_per_week * 0.2 / _FRAUDS_PER_VICTIM)
    victim = np.floor(rng.random(len(day)) * n_victims)
    position = uniform_hash(population.seed, np.floor(day / 7), behaviour, victim)
    return position ** np.where(_PREFERS_NEW[behaviour], 0.15, 1.3)
