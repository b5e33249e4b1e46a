"""The `cg`, `no_cg` and `unlabelled` Delta tables, as the stages after Spark see them.

A row's `split` names the part of time that it lies in: training, validation or test in a run, and the UTC day
in a backtest or an update. A period is one such part, or several.
"""

import json
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from fraud_models.config.schema import Config
from fraud_models.data.derived.derivation import Derivation
from fraud_models.data.features.recode import Recoder
from fraud_models.data.features.transform import TRANSFORM_FILE, FeatureTransform
from fraud_models.errors import InputError
from fraud_models.storage.code import code_version, module_version
from fraud_models.storage.delta import DataFile, data_files, open_delta
from fraud_models.storage.layout import BACKTEST, DAILY, REFIT, STAGES, TABLES_FOLDER
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage, fingerprint

FORMAT = 2
TABLES = ("cg", "no_cg", "unlabelled")
SPLITS = ("train", "valid", "test")
RECENT = "recent"  # in the tables of a refit, the split of the rows that are too young to have a label
TALLIES_PREFIX = "tallies-"
RUN = ""
OWNERS = (RUN, REFIT, BACKTEST, DAILY)  # the folders of the work directory that hold tables

Period = str | tuple[str, ...]


def splits_of(period: Period) -> tuple[str, ...]:
    return (period,) if isinstance(period, str) else period


def tables_stage(config: Config, owner: str = RUN) -> Stage:
    return Stage(Location(config.workdir) / owner / TABLES_FOLDER)


def settings_fingerprint(config: Config, owner: str = RUN) -> str:
    """Of the settings that shape the tables."""
    periods = [str(config.daily.start), config.daily.window] if owner in (BACKTEST, DAILY) else config.split
    return fingerprint(config.data, config.data.states_delay, periods, config.preset, config.seed)


def builder_version(stage: Stage) -> str:
    daily = stage.folder.parent.name in (BACKTEST, DAILY)
    return module_version("spark_jobs.build_days" if daily else "spark_jobs.build_tables")


def tables_are_current(config: Config, source_versions: dict[str, str]) -> bool:
    """A run's, and those of its refit."""
    stages = [tables_stage(config, owner) for owner in (RUN, *[REFIT] * config.keeps_all_rows)]
    return all(Tables.are_current(stage, settings_fingerprint(config), source_versions) for stage in stages)


@dataclass(frozen=True)
class Tables:
    stage: Stage
    manifest: dict[str, Any]
    view: FeatureTransform | None = None  # the transform of a model that does not use the stored one
    stages: Location | None = None  # where work on these tables goes, if not beside them

    @staticmethod
    def open(config: Config, owner: str = RUN) -> "Tables":
        stage = tables_stage(config, owner)
        remedy = "spark_jobs/build_days.py" if owner in (BACKTEST, DAILY) else "`tabfraud prepare`"
        if not stage.done:
            raise InputError(f"{stage.folder.parent} holds no tables yet. Run {remedy} first.")
        tables = Tables(stage, stage.manifest)
        if tables.manifest["format"] > FORMAT:
            raise InputError(f"{stage.folder} was written by a later release. Upgrade tabfraud.")
        if owner == DAILY:  # their settings are the update state's to check, and an update mends their files
            return tables
        if tables.manifest["settings"] not in (settings_fingerprint(config, owner), _in_format_1(config)):
            raise InputError(
                f"The tables in {stage.folder.parent} were built with other settings, or have lost rows since. "
                f"Run {remedy} again, and give every stage the same --set options."
            )
        if not tables._are_stored():
            raise InputError(f"Files of the tables in {stage.folder.parent} are gone. Run {remedy} again.")
        return tables

    @staticmethod
    def are_current(stage: Stage, settings: str, source_versions: dict[str, str]) -> bool:
        expected = {"settings": settings, "sources": source_versions, "code": builder_version(stage)}
        return (
            stage.done
            and expected.items() <= stage.manifest.items()
            and Tables(stage, stage.manifest)._are_stored()
        )

    def _are_stored(self) -> bool:
        return all(map(self.is_stored, TABLES))

    def is_stored(self, table: str) -> bool:
        """Once another tool has rewritten a table, VACUUM takes the pinned version's files."""
        folder, pinned = self.stage.folder / table, self.manifest["versions"][table]
        stored = {info.base_name for info in folder.files()}
        if f"{pinned:020}.json" not in stored:
            return False
        return f"{pinned + 1:020}.json" not in stored or all(
            file.location.name in stored for file in data_files(folder, open_delta(folder, pinned))
        )

    @cached_property
    def fingerprint(self) -> str:
        """The counts change when rows are erased, though neither the settings nor the source do."""
        facts = [self.manifest.get(key) for key in ("settings", "code", "sources", "counts")]
        view = self.view and [
            self.view.names,
            [f.scores for f in self.view.numerical],
            self.view.cardinalities,
        ]
        return fingerprint(facts, view)

    @property
    def lineage(self) -> dict[str, Any]:
        manifest = self.manifest
        return {
            "code": code_version(),
            "sources": manifest["sources"],
            "table_versions": manifest["versions"],
            **({"history": self.derivation.history.signature} if self.derivation.history else {}),
        }

    @cached_property
    def derivation(self) -> Derivation:
        return Derivation.from_json(self.manifest.get("derived"))

    def read_tallies(self) -> bytes:
        return self.stage.read(
            next(name for name in self.manifest["files"] if name.startswith(TALLIES_PREFIX))
        )

    @cached_property
    def stored_transform(self) -> FeatureTransform:
        """The one that encoded the rows. In daily tables it is the latest, which holds all the earlier ones."""
        return self.read_transform([TRANSFORM_FILE, *self.manifest.get("transforms", {}).values()][-1])

    def read_transform(self, file: str) -> FeatureTransform:
        return FeatureTransform.from_json(json.loads(self.stage.read(file)))

    @property
    def transform(self) -> FeatureTransform:
        """The one in whose terms rows are read."""
        return self.view or self.stored_transform

    @property
    def columns(self) -> list[str]:
        """Those to read for a batch of features."""
        return self.stored_transform.columns

    def seen_through(self, transform: FeatureTransform) -> "Tables":
        """The same tables, whose rows come as `transform` would have encoded them."""
        view = None if transform == self.stored_transform else transform
        seen = replace(self, view=view)
        # Without this, each would be read again.
        vars(seen).update(stored_transform=self.stored_transform, _files=self._files)
        return seen

    @cached_property
    def recoder(self) -> Recoder | None:
        return Recoder(self.stored_transform, self.view) if self.view else None

    def work_stage(self, name: str) -> Stage:
        return Stage((self.stages or self.stage.folder.parent / STAGES) / name)

    def count(self, table: str, period: Period, what: str = "rows") -> int:
        """`what` is "rows" or "frauds"."""
        counts = self.manifest["counts"][table]
        return sum(counts[split][what] for split in splits_of(period) if split in counts)

    def time_range(self, period: Period) -> tuple[str, str]:
        """ISO times that enclose the period's rows. They are empty if rows have no time."""
        times = self.manifest.get("times") or {}
        ends = [
            end
            for split in splits_of(period)
            for end in (
                times.get(split, ()) if split in SPLITS else (f"{split}T00:00:00", f"{split}T23:59:59")
            )
            if end
        ]
        return min(ends, default=""), max(ends, default="")

    def has_rows(self, table: str) -> bool:
        """Daily tables say so for their first days, so that no later day changes how an earlier one is read."""
        counts = self.manifest.get("first_counts", self.manifest["counts"])
        return any(each["rows"] for each in counts[table].values())

    def files(self, table: str, period: Period) -> list[DataFile]:
        """The pinned version's files that hold rows of the period. Together they run by split, then by `_key`."""
        splits = sorted(splits_of(period))
        return [
            file
            for file in self._files[table]
            if (i := bisect_left(splits, file.first)) < len(splits) and splits[i] <= file.last
        ]

    @cached_property
    def _files(self) -> dict[str, list[DataFile]]:
        folders = {table: self.stage.folder / table for table in TABLES}
        return {t: data_files(f, open_delta(f, self.manifest["versions"][t])) for t, f in folders.items()}


def _in_format_1(config: Config) -> str:
    """The fingerprint of these settings in the tables of release 0.3.0, which also covered that release's code."""
    data = config.data.model_dump(mode="json")
    for key in type(config.data).model_fields.keys() - _KEYS_OF_FORMAT_1 - config.data.model_fields_set:
        del data[key]
    return fingerprint("0.3.0+ed3d45547eb3", data, config.split, config.preset, config.seed)


_KEYS_OF_FORMAT_1 = {
    *("source", "label", "id", "time", "control_group", "blocked", "entity", "label_probability", "amount"),
    *(
        "segment",
        "scores",
        "exclude",
        "categorical",
        "numerical",
        "positive",
        "negative",
        "unknown",
        "outcomes",
    ),
    *("as_of", "label_delay", "time_format", "missing", "decimal", "units", "encoding", "duplicate_ids"),
}
