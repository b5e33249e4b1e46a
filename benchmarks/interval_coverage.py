"""How often the paired 95% interval covers the true difference in AP. The goal is 92 to 98%.

The population is 5M simulated rows, and the truth is the AP difference of two fixed scorers on all of
them. Test sets are drawn from it with replacement: row by row, then customer by customer. Then the incumbent
hides the labels of the 2% that it blocks, but for a uniform or a planned Control Group, and rows are weighted.

python -m benchmarks.interval_coverage [--parts complete blocked] [--rows N]
"""

import argparse
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import lightgbm as lgb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import expit

from fraud_models.evaluation.decisions.exploration import chances, scale_for
from fraud_models.evaluation.metrics.bootstrap import paired_bootstrap
from fraud_models.evaluation.metrics.ranking import average_precision
from fraud_models.simulator.traffic import Traffic, simulate

N_ROWS = 5_000_000
N_TEST_SETS = 1_000
N_TEST_ROWS = 25_000
MIN_FRAUDS = 200
N_BLOCKED_TEST_ROWS, CG_RATE = 40_000, 0.05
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
    blocked: np.ndarray
    amount: np.ndarray


def matrix(rows: pa.RecordBatch | pa.Table) -> np.ndarray:
    return np.column_stack([np.asarray(rows[name].cast(pa.float32())) for name in FEATURES])


def draw_population(n_rows: int) -> Population:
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
            batch["was_blocked"].to_numpy(zero_copy_only=False).astype(bool),
            batch["amount"].to_numpy(zero_copy_only=False),
        )
        for batch in simulate(Traffic(n_rows, n_features=11, seed=0))
    ]
    label, customer, incumbent_score, challenger_score, *rest = map(np.concatenate, zip(*parts, strict=True))
    return Population(label, customer, {"incumbent": incumbent_score, "challenger": challenger_score}, *rest)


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
    return report(f"By {name}", intervals, frauds, truth)


def measure_blocked(population: Population, truth: float) -> list[float]:
    """The planned group costs half as much as the uniform one. The last design is the usual one, without weights."""
    blocked, n_rows = population.blocked, len(population.label)
    loss = (expit(population.scores["challenger"]) * population.amount)[blocked]
    planned, floor = np.ones(n_rows), CG_RATE / 8
    planned[blocked] = chances(loss, scale_for(CG_RATE / 2 * loss.sum(), loss, loss, floor), floor)
    designs = {
        "Uniform": np.where(blocked, CG_RATE, 1),
        "Planned": planned,
        "CG alone": np.full(n_rows, CG_RATE),
    }
    coverages = []
    for name, chance in designs.items():
        rng, intervals, frauds = np.random.default_rng(0), [], []
        for seed in range(N_TEST_SETS):
            rows = rng.integers(n_rows, size=N_BLOCKED_TEST_ROWS)
            rows = rows[rng.random(len(rows)) < chance[rows]]
            scores = {model: score[None, rows] for model, score in population.scores.items()}
            options = {"weight": 1 / chance[rows], "seed": seed}
            result = paired_bootstrap(population.label[rows], scores, baseline="incumbent", **options)
            intervals.append(result["challenger"].difference_interval)
            frauds.append(population.label[rows].sum())
        coverages.append(report(name, intervals, frauds, truth))
    return coverages[:2]


def report(name: str, intervals: list[tuple[float, float]], frauds: list[int], truth: float) -> float:
    low, high = np.transpose(intervals)
    coverage = float(np.mean((low <= truth) & (truth <= high)))
    print(
        f"{name}: {coverage:.1%} of {N_TEST_SETS:,} intervals cover it ({np.mean(high < truth):.1%} lie "
        f"below, {np.mean(low > truth):.1%} above); mean width {np.mean(high - low):.4f}; "
        f"{min(frauds)} to {max(frauds)} frauds a set.",
        flush=True,
    )
    return coverage


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--parts", nargs="+", choices=["complete", "blocked"], default=["complete", "blocked"]
    )
    parser.add_argument("--rows", type=int, default=N_ROWS)
    options = parser.parse_args()
    population = draw_population(options.rows)
    ap = {name: average_precision(population.label, score) for name, score in population.scores.items()}
    truth = ap["challenger"] - ap["incumbent"]
    print(f"Truth on {options.rows:,} rows: {ap['challenger']:.4f} - {ap['incumbent']:.4f} = {truth:.4f}.")
    coverages = measure_blocked(population, truth) if "blocked" in options.parts else []
    if "complete" in options.parts:
        units = {"row": np.arange(options.rows), "customer": population.customer}
        coverages += [measure(population, unit, truth, name) for name, unit in units.items()]
    return 0 if all(GOAL[0] <= coverage <= GOAL[1] for coverage in coverages) else 1


if __name__ == "__main__":
    sys.exit(main())
