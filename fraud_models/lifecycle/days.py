"""Traffic by the day: the three Delta tables, in which a row's `split` is its day in UTC."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cached_property

from fraud_models.config.schema import Config
from fraud_models.data.features.transform import TRANSFORM_FILE, FeatureTransform
from fraud_models.data.tables.populations import evaluation_rows
from fraud_models.data.tables.rows import Rows, count, has_both_classes
from fraud_models.data.tables.tables import Tables

DAY = timedelta(days=1)
HELD_OUT_SHARE = 0.25
Dates = tuple[str, ...]  # a period of daily tables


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
    def open(config: Config, owner: str) -> "Days":
        return Days(config, Tables.open(config, owner))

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

    def first_to_know(self, labelled: date) -> date:
        """The first day at whose beginning all the labels of a day have arrived."""
        return labelled + self.config.lag * DAY

    @cached_property
    def _stored(self) -> list[str]:
        counts = self.tables.manifest["counts"].values()
        stored = {day for by_day in counts for day, each in by_day.items() if each["rows"]}
        return sorted(stored - {day.isoformat() for day in self.config.daily.skip})

    def with_rows(self, first: date, last: date) -> Dates:
        """Those days that have any, and are not in `daily.skip`."""
        since, until = first.isoformat(), last.isoformat()
        return tuple(day for day in self._stored if since <= day <= until)

    def labelled_by(self, day: date) -> Dates:
        """All the days that a model for `day` may learn from. Those that have expired may not be."""
        retention = self.config.daily.retention
        return self.with_rows(
            day - retention.days * DAY if retention else date.min, self.newest_labelled(day)
        )

    def has_both_classes(self, rows: Rows) -> bool:
        return has_both_classes(self.tables, rows)

    def split(self, days: Dates, enough_frauds: float = float("inf")) -> tuple[Dates, Dates] | None:
        """The days as an earlier and a later period, which has a quarter of the rows or else enough frauds.

        None if either would lack frauds or genuine rows.
        """
        left, n_frauds, n_earlier = HELD_OUT_SHARE * count(self.tables, Rows("all", days)), 0, len(days)
        while n_earlier > 1 and left > 0 and n_frauds < enough_frauds:
            n_earlier -= 1
            left -= count(self.tables, Rows("all", days[n_earlier]))
            n_frauds += count(self.tables, Rows("labelled", days[n_earlier], label=1))
        periods = days[:n_earlier], days[n_earlier:]
        return (
            periods if all(self.has_both_classes(evaluation_rows(self.tables, p)) for p in periods) else None
        )

    def recent(self, day: date, n_rows: int) -> Dates:
        """The days before `day`, back to the newest labelled one, and further until they hold `n_rows`."""
        days, newest = self.with_rows(date.min, day - DAY), self.newest_labelled(day).isoformat()
        first = len(days)
        while first and (n_rows > 0 or days[first - 1] >= newest):
            first -= 1
            n_rows -= count(self.tables, Rows("all", days[first]))
        return days[first:]

    def transform_file(self, day: date) -> str:
        """That of the transform which knows what the days before `day` showed."""
        grown = self.tables.manifest.get("transforms", {}).items()
        return [TRANSFORM_FILE, *(file for since, file in grown if since <= day.isoformat())][-1]

    @cached_property
    def first_transform(self) -> FeatureTransform:
        return self.tables.read_transform(TRANSFORM_FILE)

    def digests(self, last: date) -> dict[str, str]:
        """For each stored day up to `last`, a text that changes when its rows do, or when it is skipped."""
        known, used = self.tables.manifest.get("digests", {}), set(self._stored)
        skipped = {day.isoformat() for day in self.config.daily.skip}
        return {
            day: digest if day in used else "skipped"
            for day, digest in known.items()
            if day <= last.isoformat() and (day in used or day in skipped)
        }
