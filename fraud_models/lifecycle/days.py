"""Traffic by the day: the three Delta tables, in which a row's `split` is its day in UTC."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta

import numpy as np
import pyarrow as pa

from fraud_models.config.schema import Config
from fraud_models.data.batch import Batch
from fraud_models.data.tables.rows import Rows, Subset, count, scan, to_batch
from fraud_models.data.tables.sample import sample_traffic
from fraud_models.data.tables.tables import Tables
from fraud_models.errors import InputError
from fraud_models.storage.layout import BACKTEST, TABLES_FOLDER
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage, code_version, fingerprint

DAY = timedelta(days=1)
SELECTION_FILE = "selection.json"
MAX_CELLS = 40_000_000  # of one fit, which holds its rows in memory


def days_stage(config: Config, folder: str) -> Stage:
    if not config.data.time:
        raise InputError("Daily learning needs data.time, the column that says when a row happened.")
    return Stage(Location(config.workdir) / folder / TABLES_FOLDER)


def backtest_settings(config: Config) -> str:
    return fingerprint(
        code_version(), config.data, config.preset, config.seed, str(config.daily.start), config.daily.window
    )


def midnight(day: date) -> datetime:
    return datetime(day.year, day.month, day.day, tzinfo=UTC)


def each_day(first: date, end: date) -> Iterator[date]:
    """Without `end`."""
    return (first + n * DAY for n in range((end - first).days))


@dataclass(frozen=True)
class Days:
    config: Config
    tables: Tables

    @staticmethod
    def open(config: Config, folder: str) -> "Days":
        stage = days_stage(config, folder)
        if not stage.done or (folder == BACKTEST and stage.manifest["settings"] != backtest_settings(config)):
            raise InputError(
                f"{stage.folder} holds no tables for these settings. Run spark_jobs/build_days.py first, "
                "and give every job the same --set options."
            )
        return Days(config, Tables(stage, stage.manifest))

    @property
    def folder(self) -> str:
        return self.tables.stage.folder.parent.name

    @property
    def start(self) -> date:
        """The first day that is scored."""
        return date.fromisoformat(self.tables.manifest["start"])

    @property
    def end(self) -> date:
        """The last day for which a model can be made. Its own rows are not in the tables."""
        return date.fromisoformat(self.tables.manifest["end"])

    def newest_labelled(self, day: date) -> date:
        """The last day whose labels have all arrived when `day` begins."""
        return day - self.config.lag * DAY

    def with_rows(self, first: date, last: date) -> list[str]:
        """Those days that have any, and are not in `daily.skip`."""
        stored = {day for by_day in self.tables.manifest["counts"].values() for day in by_day}
        stored -= {day.isoformat() for day in self.config.daily.skip}
        return sorted(
            day
            for day in stored
            if first.isoformat() <= day <= last.isoformat() and count(self.tables, Rows("all", day))
        )

    def recent(self, day: date) -> tuple[date, date]:
        """From the newest labelled day to the last one with rows before `day`; or else just the latter."""
        last = date.fromisoformat(self.with_rows(date.min, day - DAY)[-1])
        return min(last, self.newest_labelled(day)), last

    def labelled(self, first: date, last: date) -> Batch | None:
        """The labelled rows with their weights, or None if there is none.

        Beyond MAX_CELLS, a random share of each class stands for all of it.
        """
        each = [Rows("labelled", day, True) for day in self.with_rows(first, last)]
        n_rows = np.array([sum(count(self.tables, rows.with_label(y)) for rows in each) for y in (0, 1)])
        if not n_rows.any():
            return None
        columns = self.tables.transform.columns
        shares, parts = np.minimum(MAX_CELLS / 2 / len(columns) / np.maximum(n_rows, 1), 1), []
        for stored in (stored for rows in each for stored in scan(self.tables, rows, columns)):
            batch, share = to_batch(self.tables, stored), shares[stored["label"].to_numpy()]
            kept = Subset.draws(stored["_key"].to_numpy(), self.config.seed) <= share
            parts.append(replace(batch, weight=(batch.weight / share).astype(np.float32))[kept])
        return Batch.concatenate(parts)

    def traffic(self, first: date, last: date, n_rows: int) -> Batch | None:
        """A sample of all rows, labelled or not. It does not depend on which labels have arrived."""
        days, columns = self.with_rows(first, last), self.tables.transform.columns
        parts = list(sample_traffic(self.tables, days, n_rows, columns))
        return to_batch(self.tables, pa.concat_batches(parts).sort_by("_key")) if parts else None
