"""Finds a row whose logged probability of a label lets it outweigh the others.

Estimated weights need no such check: they are floored at the Control Group's rate.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from fraud_models.data.checks.finding import Finding
from fraud_models.data.checks.labelling import period
from fraud_models.data.selection.weights import FLOOR_WITHOUT_CG, Tally

FAR_ABOVE = 20  # times the weight of a blocked row in a uniform Control Group
DOMINANT_SHARE = 0.1
_SHOWN = 5


@dataclass(frozen=True)
class Heaviest:
    """Of some rows that share a split and a label."""

    split: str
    label: int
    id: str
    weight: float
    total: float  # the weight of all those rows

    @staticmethod
    def among(rows: pa.RecordBatch, weight: np.ndarray) -> Iterator["Heaviest"]:
        """`rows` are labelled, and have the columns `split`, `label` and `id`."""
        numbered = pa.table(rows.select(["split", "label"])).append_column("n", [np.arange(len(rows))])
        for group in numbered.group_by(["split", "label"]).aggregate([("n", "list")]).to_pylist():
            own = weight[group["n_list"]]
            row = str(rows["id"][group["n_list"][own.argmax()]].as_py())
            yield Heaviest(group["split"], group["label"], row, float(own.max()), float(own.sum()))


def check_heavy_rows(found: Sequence[Heaviest], tallies: Mapping[str, Tally], column: str) -> Finding:
    """Checks the splits that `tallies` has, whatever their names. `found` may hold several parts of each."""
    name = "No row outweighs the others"
    totals: dict[tuple[str, int], float] = defaultdict(float)
    for part in found:
        totals[part.split, part.label] += part.total
    whole = sum(tallies.values(), Tally())
    cg_rate = whole.cg / whole.rows if whole.cg else FLOOR_WITHOUT_CG

    def dominates(row: Heaviest) -> bool:
        tally = tallies[row.split]
        lowest_rate = min(cg_rate, tally.cg / tally.rows or 1)
        # Many such rows hide each other's share, but then the weights add up to far more than the traffic.
        inflated = totals[row.split, 0] + totals[row.split, 1] > 2 * tally.rows
        stands_out = row.weight >= DOMINANT_SHARE * totals[row.split, row.label]
        return row.weight > FAR_ABOVE / lowest_rate and (stands_out or inflated)

    heavy = [row for row in found if row.split in tallies and dominates(row)]
    if not heavy:
        return Finding(
            name, True, "None dominates with a weight far above what the Control Group's rate gives."
        )
    shown = "; ".join(
        f"row {row.id!r} in {period(row.split)} has {1 / row.weight:.3g}, so it counts as {row.weight:,.0f} rows"
        for row in sorted(heavy, key=lambda row: (-row.weight, row.id))[:_SHOWN]
    )
    return Finding.stop(
        name,
        f"In data.label_probability column {column!r}, {shown}. Such a row decides the model and its "
        f"probabilities alone. Correct it, or cap every weight, as with data.max_weight: {math.ceil(1 / cg_rate)}. "
        "A cap above the row's weight accepts it as it is.",
    )
