"""The table of exact values that a piece of work trains with."""

from collections.abc import Collection
from dataclasses import dataclass

from fraud_models.config.models import Model
from fraud_models.data.batch import Batch
from fraud_models.data.features.exact_values import ValueTable, telling_numbers
from fraud_models.data.tables.rows import Rows, count
from fraud_models.data.tables.shuffle import Shuffled
from fraud_models.data.tables.tables import Tables, splits_of
from fraud_models.learners.work import Task

LATEST_SHARE = 0.2  # of the training period, on which a value must still tell if there are no validation rows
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
        self,
        tables: Tables,
        train: Rows,
        valid: Rows | None,
        seed: int,
        apart_from: Collection[int] = (),
        *,
        paired: bool = False,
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
            early, late = (
                Rows("labelled", part, subset=train.subset) for part in (days[:first_late], days[first_late:])
            )
            later = sample(late) if count(tables, early) and count(tables, late) else None
            columns = telling_numbers(sample(early) if later else rows, later, apart_from)
        return ValueTable.of(rows, columns, paired=paired) if columns else None


def names_in(table: ValueTable | None, tables: Tables) -> list[str]:
    return [tables.transform.numerical[column].name for column in table.columns] if table else []
