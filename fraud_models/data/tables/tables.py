"""The `cg`, `no_cg` and `unlabelled` Delta tables, as the stages after Spark see them."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fraud_models.config.schema import Config
from fraud_models.data.features.transform import TRANSFORM_FILE, FeatureTransform
from fraud_models.errors import InputError
from fraud_models.storage.delta import data_files, open_delta
from fraud_models.storage.layout import STAGES, TABLES_FOLDER
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage, code_version, fingerprint

FORMAT = 1
TABLES = ("cg", "no_cg", "unlabelled")
SPLITS = ("train", "valid", "test")


def tables_stage(config: Config) -> Stage:
    return Stage(Location(config.workdir) / TABLES_FOLDER)


def settings_fingerprint(config: Config) -> str:
    """Every later stage's fingerprint includes this one, and with it the code's version."""
    return fingerprint(code_version(), config.data, config.split, config.preset, config.seed)


def tables_are_current(config: Config, source_versions: dict[str, str]) -> bool:
    return Tables.are_current(tables_stage(config), settings_fingerprint(config), source_versions)


@dataclass(frozen=True)
class Tables:
    stage: Stage
    manifest: dict[str, Any]

    @staticmethod
    def are_current(stage: Stage, settings: str, source_versions: dict[str, str]) -> bool:
        return (
            stage.done
            and stage.manifest["settings"] == settings
            and stage.manifest["sources"] == source_versions
            and Tables(stage, stage.manifest)._are_stored()
        )

    def _are_stored(self) -> bool:
        return all(map(self._is_stored, TABLES))

    def _is_stored(self, table: str) -> bool:
        """Once another tool has rewritten a table, VACUUM takes the pinned version's files."""
        folder, pinned = self.stage.folder / table, self.manifest["versions"][table]
        stored = {info.base_name for info in folder.files()}
        if f"{pinned:020}.json" not in stored:
            return False
        return f"{pinned + 1:020}.json" not in stored or all(
            file.name in stored for _, file in data_files(folder, open_delta(folder, pinned))
        )

    @staticmethod
    def open(config: Config) -> "Tables":
        stage = tables_stage(config)
        if not stage.done:
            raise InputError(f"{config.workdir} holds no tables yet. Run `tabfraud prepare` first.")
        if stage.manifest["settings"] != settings_fingerprint(config):
            raise InputError(
                f"The tables in {config.workdir} were built with other settings or another version of "
                "tabfraud, or have lost rows since. Run `tabfraud prepare` again, and give every stage the same "
                "--set options."
            )
        tables = Tables(stage, stage.manifest)
        if not tables._are_stored():
            raise InputError(
                f"Files of the tables in {config.workdir} are gone. Run `tabfraud prepare` again."
            )
        return tables

    @property
    def fingerprint(self) -> str:
        """The counts change when rows are erased, though neither the settings nor the source do."""
        return fingerprint(*(self.manifest[key] for key in ("settings", "sources", "counts")))

    @property
    def lineage(self) -> dict[str, Any]:
        manifest = self.manifest
        return {
            "code": code_version(),
            "sources": manifest["sources"],
            "table_versions": manifest["versions"],
        }

    @cached_property
    def transform(self) -> FeatureTransform:
        return FeatureTransform.from_json(json.loads(self.stage.read(TRANSFORM_FILE)))

    def work_stage(self, name: str) -> Stage:
        return Stage(self.stage.folder.parent / STAGES / name)

    def count(self, table: str, split: str, what: str = "rows") -> int:
        """`what` is "rows" or "frauds"."""
        return self.manifest["counts"][table].get(split, {}).get(what, 0)

    def has_rows(self, table: str) -> bool:
        """Daily tables say so for their first days, so that no later day changes how an earlier one is read."""
        counts = self.manifest.get("first_counts", self.manifest["counts"])
        return any(each["rows"] for each in counts[table].values())

    def files(self, table: str, split: str) -> list[Location]:
        """The pinned version's data files. Each holds one split, and together they run in `_key` order."""
        return self._files[table].get(split, [])

    @cached_property
    def _files(self) -> dict[str, dict[str, list[Location]]]:
        files: dict[str, dict[str, list[Location]]] = {table: {} for table in TABLES}
        for table in TABLES:
            folder = self.stage.folder / table
            for split, file in data_files(folder, open_delta(folder, self.manifest["versions"][table])):
                files[table].setdefault(split, []).append(file)
        return files
