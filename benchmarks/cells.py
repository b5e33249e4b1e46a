"""The cells of the accuracy protocol: a table, and the selection bias that is laid over it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from fraud_models.config.load import load_config
from fraud_models.simulator.labelled_table import biased_table
from fraud_models.simulator.traffic import Traffic, simulate

EXAMPLES = Path(__file__).parents[1] / "examples"
CG_RATE, VALID_FROM, TEST_FROM = 0.05, 0.62, 0.75
_SELECTION = ["in_cg", "was_blocked", "true_fraud"]


@dataclass(frozen=True)
class Laid:
    rows: pa.Table  # in time order: the features, `label`, and _SELECTION
    categorical: tuple[str, ...]
    valid_from: int
    test_from: int


@dataclass(frozen=True)
class Cell:
    name: str
    example: str | None = None  # the configuration of a public table; None is `_reviewed`
    block_rate: float = 0
    hidden_signal: float = 0
    since: str | None = None

    def lay(self, seed: int) -> Laid:
        if not self.example:
            return _reviewed(seed)
        data = load_config(str(EXAMPLES / f"{self.example}.yaml")).data
        rates = Traffic(
            1000, block_rate=self.block_rate, cg_rate=CG_RATE, hidden_signal=self.hidden_signal, seed=seed
        )
        table = biased_table(data, self.since, rates)
        features = data.feature_columns([name for name in table.column_names if name not in _SELECTION])
        rows = table.select([*features, *_SELECTION]).append_column("label", table[data.label])
        n_dropped = len(table) // 9  # the tenth that trained the incumbent
        starts = (round(share * (len(table) + n_dropped)) - n_dropped for share in (VALID_FROM, TEST_FROM))
        return Laid(rows, data.categorical, *starts)


def _reviewed(seed: int) -> Laid:
    """Simulated traffic on which pooling hurts.

    The riskiest fifth goes to reviewers, who block 98% of its frauds and 3% of its genuine rows. What is
    allowed there is then safer than what the incumbent passed unseen.
    """
    table = pa.Table.from_batches(simulate(Traffic(200_000, 10, fraud_rate=0.05, cg_rate=CG_RATE)))
    fraud, score = table["true_fraud"].to_numpy(), table["incumbent_score"].to_numpy()
    draws = np.random.default_rng(seed).random((2, len(table)))
    blocked = (score > np.quantile(score, 0.8)) & (draws[0] < np.where(fraud, 0.98, 0.03))
    in_cg = draws[1] < CG_RATE
    rows = table.drop_columns(
        ["txn", "ts", "customer", "incumbent_score", "is_fraud", "in_cg", "was_blocked"]
    )
    for name, column in {"in_cg": in_cg, "was_blocked": blocked}.items():
        rows = rows.append_column(name, pa.array(column))
    rows = rows.append_column("label", pa.array(fraud, mask=blocked & ~in_cg))
    return Laid(rows, (), round(VALID_FROM * len(rows)), round(TEST_FROM * len(rows)))


_PUBLIC = {
    "adult": ("adult", 0.25, None),
    "customs": ("customs", 0.2, None),
    "handbook": ("handbook-labelled", 0.01, "2018-08-01"),
}
CELLS = {
    f"{table}-{k:g}": Cell(f"{table}-{k:g}", example, block_rate, k, since)
    for table, (example, block_rate, since) in _PUBLIC.items()
    for k in (0, 1.5)
}
CELLS["pooling-hurts"] = Cell("pooling-hurts")
