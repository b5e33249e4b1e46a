"""How often the paired 95% interval covers the true difference in AP. The goal is 92 to 98%.

The population is 5M simulated rows, and the truth is the AP difference of two fixed scorers on all of
them. Test sets are drawn from it with replacement: row by row, then customer by customer.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass

import lightgbm as lgb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fraud_models.evaluation.metrics.bootstrap import paired_bootstrap
from fraud_models.evaluation.metrics.ranking import average_precision
from fraud_models.simulator.traffic import Traffic, simulate

N_ROWS = 5_000_000
N_TEST_SETS = 1_000
N_TEST_ROWS = 25_000
MIN_FRAUDS = 200
GOAL = (0.92, 0.98)
FEATURES = (
    "amount",
    "txn_count_24h",
    "new_device",
    "ip_risk",
    "distance_km",
    "failed_logins_7d",
    "tenure_months",
    "session_seconds",
    "amount_to_usual",
)


@dataclass(frozen=True)
class Population:
    label: np.ndarray
    customer: np.ndarray
    scores: dict[str, np.ndarray]


def matrix(rows: pa.RecordBatch | pa.Table) -> np.ndarray:
    return np.column_stack([np.asarray(rows[name].cast(pa.float32())) for name in FEATURES])


def draw_population() -> Population:
    """Traffic scored by its incumbent, and by a challenger that was fitted on other traffic."""
    other = pa.Table.from_batches(simulate(Traffic(50_000, n_features=11, seed=1)))
    settings = {"objective": "binary", "num_leaves": 15, "lambda_l2": 5, "num_threads": 1, "verbosity": -1}
    challenger = lgb.train(settings, lgb.Dataset(matrix(other), other["true_fraud"].to_numpy()), 50)
    parts = [
        (
            batch["true_fraud"].to_numpy(),
            pc.ascii_ltrim(batch["customer"], "c").cast(pa.int32()).to_numpy(),
            batch["incumbent_score"].to_numpy(),
            challenger.predict(matrix(batch), raw_score=True, num_threads=1),
        )
        for batch in simulate(Traffic(N_ROWS, n_features=11, seed=0))
    ]
    label, customer, incumbent_score, challenger_score = map(np.concatenate, zip(*parts, strict=True))
    return Population(label, customer, {"incumbent": incumbent_score, "challenger": challenger_score})


def draw_test_sets(label: np.ndarray, unit: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Test sets of whole units: their rows, and for each row the number of the draw that brought it."""
    rng = np.random.default_rng(0)
    by_unit = np.argsort(unit, kind="stable")
    _, starts, sizes = np.unique(unit[by_unit], return_index=True, return_counts=True)
    n_units = round(N_TEST_ROWS / sizes.mean())
    while True:
        drawn = rng.integers(len(sizes), size=n_units)
        draw = np.repeat(np.arange(n_units), sizes[drawn])
        within_unit = np.arange(len(draw)) - np.searchsorted(draw, draw)
        rows = by_unit[starts[drawn][draw] + within_unit]
        if label[rows].sum() >= MIN_FRAUDS:
            yield rows, draw


def measure(population: Population, unit: np.ndarray, truth: float, name: str) -> float:
    intervals, frauds = [], []
    for seed, (rows, draw) in zip(range(N_TEST_SETS), draw_test_sets(population.label, unit), strict=False):
        scores = {model: score[None, rows] for model, score in population.scores.items()}
        result = paired_bootstrap(
            population.label[rows], scores, baseline="incumbent", entity=draw, seed=seed
        )
        intervals.append(result["challenger"].difference_interval)
        frauds.append(population.label[rows].sum())
    low, high = np.transpose(intervals)
    coverage = float(np.mean((low <= truth) & (truth <= high)))
    print(
        f"By {name}: {coverage:.1%} of {N_TEST_SETS:,} intervals cover it ({np.mean(high < truth):.1%} lie "
        f"below, {np.mean(low > truth):.1%} above); mean width {np.mean(high - low):.4f}; "
        f"{min(frauds)} to {max(frauds)} frauds a set.",
        flush=True,
    )
    return coverage


def main() -> int:
    population = draw_population()
    ap = {name: average_precision(population.label, score) for name, score in population.scores.items()}
    truth = ap["challenger"] - ap["incumbent"]
    print(f"Truth on {N_ROWS:,} rows: {ap['challenger']:.4f} - {ap['incumbent']:.4f} = {truth:.4f}.")
    coverages = [
        measure(population, np.arange(N_ROWS), truth, "row"),
        measure(population, population.customer, truth, "customer"),
    ]
    return 0 if all(GOAL[0] <= coverage <= GOAL[1] for coverage in coverages) else 1


if __name__ == "__main__":
    sys.exit(main())
