"""Amends the daily tables: which stored days the source replaces, and how the files are written anew."""

from datetime import date
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from fraud_models.data.tables.tables import TABLES, TALLIES_PREFIX, Tables
from fraud_models.lifecycle.loading import DayCounts, Load, partial_days
from fraud_models.progress import say
from fraud_models.storage.delta import data_files, open_delta, was_compacted
from spark_jobs.builder import Builder, Replacement
from spark_jobs.census import Census
from spark_jobs.read import spark_uri
from spark_jobs.roles import time_role
from spark_jobs.write import is_among

_NEVER = "9999"  # after every day
_STRAGGLERS = 0.02  # of a source's rows


class StoredDays:
    def __init__(self, builder: Builder, load: Load, census: Census) -> None:
        self._builder, self._load, self._census = builder, load, census
        self._stage, self._tables = load.stage, Tables(load.stage, load.stage.manifest)
        self._facts = self._tables.manifest
        self._unfinished = self._facts.get("unfinished") or _NEVER  # the first day of a write that was killed
        self._since: dict[str, str | None] = {}

    def to_write(self, again_since: str | None) -> list[str]:
        """The source's days from the first that has changed, or from the start of the file that it lies in."""
        known = self._facts.get("digests", {})
        changed = [day for day in self.given if self._census.digest(day) != known.get(day)]
        first = min([*changed, *self._dropped, again_since or _NEVER, self._unfinished])
        self._since = {table: self._start_of_file(table, first) for table in TABLES}
        self._first = first
        return [day for day in self.given if day >= min(since or "" for since in self._since.values())]

    def kept_rows(self) -> tuple[DataFrame | None, int]:
        """The stored rows that the source does not replace and that have not expired, and how many they are."""
        since, replaced = (self._load.since or date.min).isoformat(), {*self.given, *self._dropped}
        days = {day for by_day in self._facts["counts"].values() for day in by_day if day >= since} - replaced
        counts = {table: self._tables.count(table, tuple(days)) for table in TABLES}
        parts = [self._read(table).where(is_among(days)) for table in TABLES if counts[table]]
        union = partial(DataFrame.unionByName, allowMissingColumns=True)
        return reduce(union, parts) if parts else None, sum(counts.values())

    def begin(self, files: dict[str, bytes], facts: dict[str, Any]) -> dict[str, Replacement]:
        """Notes the new codes and the days at stake before any is written, in case this job is killed."""
        replacements = {table: self._replacement(table) for table in TABLES}
        self._stage.amend(files, **facts, settings=None, unfinished=self._first)
        return replacements

    def commit(
        self,
        counts: dict[str, Any],
        digests: dict[str, str],
        facts: dict[str, Any],
        tallies: dict[str, bytes],
    ) -> None:
        def kept(by_day: dict[str, Any]) -> dict[str, Any]:
            return {day: each for day, each in by_day.items() if day not in self._dropped}

        files = self._stage.manifest["files"]
        unused = [
            name
            for name in files
            if name.startswith(("transform-", TALLIES_PREFIX))
            and name not in {*facts["transforms"].values(), *tallies}
        ]
        self._stage.amend(
            tallies,
            **facts,
            counts={table: kept(self._facts["counts"][table]) | counts[table] for table in TABLES},
            digests=kept(self._facts.get("digests", {})) | digests,
            unfinished=None,
            files={name: each for name, each in files.items() if name not in unused},
        )
        for name in unused:
            (self._stage.folder / name).delete()

    @cached_property
    def given(self) -> list[str]:
        """The source's days that take the place of the stored ones."""
        census, tables, days = self._census, self._tables, self._census.splits
        found, stored = {}, {}
        # An unlearned day is replaced by whatever the source has of it, unless that is only a few stragglers.
        protected = min(max(self._load.first_unlearned.isoformat(), self._first_whole_day), self._unfinished)
        for day in (day for day in days if day < protected):
            n_rows, n_unlabelled = census.count(split=day), census.count(split=day, label=None)
            found[day] = DayCounts(n_rows, n_rows - n_unlabelled, census.count(split=day, label=1))
            n_labelled, n_frauds = (
                sum(tables.count(t, day, what) for t in TABLES[:2]) for what in ("rows", "frauds")
            )
            stored[day] = DayCounts(n_labelled + tables.count("unlabelled", day), n_labelled, n_frauds)
        if cut := partial_days(found, stored, self._edge(), force=self._load.force):
            say(
                "warning",
                f"The source holds fewer rows, labels or frauds than are stored for {len(cut):,} day(s), "
                f"such as {max(cut)}. Those days stay as they are, and nothing that is new in them is learned. To "
                "correct a day, give all its rows and outcomes, and add --force if it should lose many.",
            )
        return [day for day in days if day not in cut]

    @cached_property
    def _first_whole_day(self) -> str:
        """The day on which the traffic begins, a few stragglers aside."""
        days = self._census.splits
        n_rows = np.cumsum([self._census.count(split=day) for day in days])
        return days[n_rows.searchsorted(_STRAGGLERS * n_rows[-1], "right")] if days else ""

    def _edge(self) -> str:
        """The day on which the traffic and its outcomes begin. They may hold any earlier day only in part."""
        builder, edge = self._builder, self._first_whole_day
        if builder.outcomes is not None and (outcomes := builder.data.outcomes):
            known_at = time_role(builder.outcomes, "", outcomes.known_at, builder.data.time_format).value
            first = builder.outcomes.agg(F.percentile_approx(F.to_date(known_at), _STRAGGLERS)).collect()[0][
                0
            ]
            edge = max(edge, str(first or _NEVER))
        return edge

    @cached_property
    def _dropped(self) -> set[str]:
        """Days that are not learned yet, and that have left the middle or the end of the source."""
        days = self._census.splits
        since = max(self._load.first_unlearned.isoformat(), self._first_whole_day or _NEVER)
        return {day for by_day in self._facts["counts"].values() for day in by_day if day >= since} - set(
            days
        )

    def _start_of_file(self, table: str, day: str) -> str | None:
        """None if the table is not as we left it: after a kill, or after OPTIMIZE has merged its files."""
        folder = self._stage.folder / table
        delta = open_delta(folder)
        if delta.version() != self._facts["versions"][table] or was_compacted(delta):
            return None
        return min([day, *(file.first for file in data_files(folder, delta) if file.last >= day)])

    def _replacement(self, table: str) -> Replacement:
        since, given = self._since[table], {*self.given, *self._dropped}
        counts = {
            day: each["rows"]
            for day, each in self._facts["counts"][table].items()
            if day >= (since or "") and day not in given and each["rows"]
        }
        if not counts:
            return Replacement(since)
        return Replacement(since, self._read(table).where(is_among(counts)), counts)

    def _read(self, table: str) -> DataFrame:
        reader = self._builder.spark.read.format("delta")
        # VACUUM may have taken that version, and left its rows in the latest.
        if self._tables.is_stored(table):
            reader = reader.option("versionAsOf", self._facts["versions"][table])
        return reader.load(spark_uri(self._stage.folder / table))
