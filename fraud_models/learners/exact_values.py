"""The table of exact values that a piece of work trains with."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from fraud_models.config.models import Model
from fraud_models.data.batch import Batch
from fraud_models.data.features.exact_values import NO_VALUES, ValueTable, telling_numbers
from fraud_models.data.tables.rows import Rows, count
from fraud_models.data.tables.shuffle import Shuffled
from fraud_models.data.tables.tables import Tables, splits_of
from fraud_models.learners.work import Fitted, Task

LATEST_SHARE = 0.2  # of the training period, on which a value must still tell if there are no validation rows
_SAMPLE_CELLS = 8_000_000
_FILES = {"values": "values.npz", "folds": "folds.npz"}


@dataclass(frozen=True)
class Exactness:
    """Which numbers' exact values a piece of work tells apart. By default, none."""

    names: tuple[str, ...] | None = ()  # with None, it finds them itself

    @staticmethod
    def of(model: Model, task: Task) -> "Exactness":
        known = task.settings.get("exact_values") if model.imputed else ()
        return Exactness(None if known is None else tuple(known))

    def table(
        self,
        tables: Tables,
        train: Rows,
        valid: Rows | None,
        seed: int,
        apart_from: Collection[int] = (),
        *,
        paired: bool = False,
    ) -> ValueTable:
        def sample(rows: Rows) -> Batch:
            drawn = next(Shuffled(tables, rows, seed=seed).epoch(0, _SAMPLE_CELLS // len(tables.columns)))
            return drawn[drawn.weight > 0]

        if self.names == ():
            return NO_VALUES
        rows = sample(train)
        if self.names:
            named = (i for i, each in enumerate(tables.transform.numerical) if each.name in self.names)
            columns = [column for column in named if column not in apart_from]
        elif valid:
            columns = telling_numbers(rows, sample(valid), apart_from)
        else:
            days = splits_of(train.period)
            first_late = int(len(days) * (1 - LATEST_SHARE))
            early, late = (
                Rows("labelled", part, subset=train.subset) for part in (days[:first_late], days[first_late:])
            )
            later = sample(late) if count(tables, early) and count(tables, late) else None
            columns = telling_numbers(sample(early) if later else rows, later, apart_from)
        return ValueTable.of(rows, columns, paired=paired)


def with_values(fitted: Fitted, table: ValueTable, tables: Tables) -> Fitted:
    """Adds the table to the one model that was trained with it."""
    names = [tables.transform.numerical[column].name for column in table.columns]
    fitted = replace(fitted, settings=fitted.settings | {"exact_values": names})
    if not table:
        return fitted
    (member,), saved = fitted.members, dict(zip(_FILES.values(), table.to_bytes(), strict=True))
    return replace(fitted, members=[member | _FILES], files=fitted.files | saved)
