"""Chooses the numbers whose exact values a model tells apart, and counts those values."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from fraud_models.config.models import Model
from fraud_models.data.batch import Batch
from fraud_models.data.features.exact_values import ValueTable, bin_residuals, has_label
from fraud_models.data.tables.rows import Rows, count
from fraud_models.data.tables.shuffle import Shuffled
from fraud_models.data.tables.tables import Tables, splits_of
from fraud_models.learners.work import Task

MAX_NUMBERS = 8
MIN_EVIDENCE = 5.0  # in standard errors, that rows of one value resemble each other
MIN_GAIN = 0.002  # the share of the labels' variance within bins that a value's other rows explain
# Of the residuals on what their values predict. It is lower where a value only marks a passing state of one card.
MIN_SLOPE = 0.75
LATEST_SHARE = 0.2  # of the training period, on which a value must still tell if there are no validation rows
_PRIOR_ROWS = 5
_SAMPLE_CELLS = 8_000_000


@dataclass(frozen=True)
class Exactness:
    """Which numbers' exact values a piece of work tells apart. By default, none."""

    names: tuple[str, ...] | None = ()  # with None, it finds them itself

    @staticmethod
    def of(model: Model, task: Task) -> "Exactness":
        known = task.settings.get("exact_values") if model.imputed else ()
        return Exactness(None if known is None else tuple(known))

    def table(
        self, tables: Tables, train: Rows, valid: Rows | None, seed: int, apart_from: Collection[int] = ()
    ) -> ValueTable | None:
        def sample(rows: Rows) -> Batch:
            drawn = next(Shuffled(tables, rows, seed=seed).epoch(0, _SAMPLE_CELLS // len(tables.columns)))
            return drawn[drawn.weight > 0]

        if self.names == ():
            return None
        rows = sample(train)
        if self.names:
            named = (i for i, each in enumerate(tables.transform.numerical) if each.name in self.names)
            columns = [column for column in named if column not in apart_from]
        elif valid:
            columns = telling_numbers(rows, sample(valid), apart_from)
        else:
            days = splits_of(train.period)
            first_late = int(len(days) * (1 - LATEST_SHARE))
            early, late = (replace(train, period=part) for part in (days[:first_late], days[first_late:]))
            later = sample(late) if count(tables, early) and count(tables, late) else None
            columns = telling_numbers(sample(early) if later else rows, later, apart_from)
        return ValueTable.of(rows, columns) if columns else None


def names_in(table: ValueTable | None, tables: Tables) -> list[str]:
    return [tables.transform.numerical[column].name for column in table.columns] if table else []


def telling_numbers(rows: Batch, later: Batch | None, apart_from: Collection[int] = ()) -> list[int]:
    """The numbers whose exact values tell most, of those that clearly tell something that still holds `later`."""
    rows, later, gains = rows[has_label(rows)], later and later[has_label(later)], {}
    for column, values in enumerate(rows.numbers.T):
        known = ~np.isnan(values)
        residual, weight = bin_residuals(rows, column, rows)[known], rows.weight[known]
        distinct, value = np.unique(values[known], return_inverse=True)
        sums, squares, fourths = (np.bincount(value, residual**power) for power in (1, 2, 4))
        # The products of the residuals of two rows with one value have a mean of zero, if the value tells nothing.
        products, variances = (
            (sums**2 - squares) / (squares + 1),
            2 * (squares**2 - fourths) / (squares + 1) ** 2,
        )
        if products.sum() <= MIN_EVIDENCE * math.sqrt(max(variances.sum(), 1e-9)):
            continue
        weights = np.bincount(value, weight) + _PRIOR_ROWS
        expected = (sums[value] - residual) / (weights[value] - weight)
        if later:
            place = distinct.searchsorted(later.numbers[:, column]).clip(max=len(distinct) - 1)
            expected = (sums / weights)[place] * (distinct[place] == later.numbers[:, column])
            residual, weight = bin_residuals(later, column, rows), later.weight
        slope = residual @ expected / max(weight @ expected**2, 1e-9)
        if slope > MIN_SLOPE:
            gains[column] = slope * (residual @ expected) / np.sum(residual**2 / weight)
    best = sorted(
        (column for column in gains if gains[column] > MIN_GAIN and column not in apart_from),
        key=lambda column: -gains[column],
    )
    return sorted(best[:MAX_NUMBERS])
