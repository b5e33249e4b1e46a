"""Removes chosen rows from every copy that the work directory holds, down to the bytes."""

from collections.abc import Callable
from datetime import date
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from fraud_models.config.schema import Config
from fraud_models.data.tables.tables import OWNERS, TABLES, TALLIES_PREFIX, tables_stage
from fraud_models.lifecycle.days import midnight
from fraud_models.lifecycle.removal.stored_table import Choice, StoredTable
from fraud_models.lifecycle.stores import NOT_FILLED, clear_stores
from fraud_models.progress import say
from fraud_models.storage.layout import DAILY, DRY_RUN, REPORT_STAGE, SCRATCH, STAGES, TABLES_FOLDER
from fraud_models.storage.location import Location
from fraud_models.storage.stage import Stage

OnRemoval = Callable[[str, pa.Table], None]  # sees the rows that go, and their owner's folder


def expire(config: Config, as_of: date) -> None:
    """Removes rows older than the retention period. Without one, only the daily tables' earlier versions go."""
    workdir = Location(config.workdir)
    if config.daily.retention:
        oldest = midnight(as_of) - config.daily.retention
        purge(
            workdir,
            lambda rows: pc.less(rows["_time"].cast(pa.timestamp("us", "UTC")), oldest).fill_null(False),
        )
        if not clear_stores(workdir):
            say("warning", f"Warning: {NOT_FILLED} It may still count rows that have expired.")
    elif (stage := tables_stage(config, DAILY)).done:
        for name, version in stage.manifest["versions"].items():
            if (table := StoredTable(stage.folder / name)).version() == version:
                table.vacuum()


def purge(workdir: Location, chosen: Choice, on_removal: OnRemoval = lambda owner, rows: None) -> None:
    """It can be stopped at any point, and run again."""
    (workdir / DRY_RUN).delete()
    (workdir / DAILY / STAGES).delete()  # what an update that was stopped had trained
    for owner in OWNERS:
        stage = Stage(workdir / owner / TABLES_FOLDER)
        (stage.folder / SCRATCH).delete()
        tables = {name: StoredTable(stage.folder / name) for name in TABLES}
        counts = {name: table.search(chosen, partial(on_removal, owner)) for name, table in tables.items()}
        if owner != DAILY and any(table.holding for table in tables.values()):
            _forget_training(workdir / owner, stage)
        if any(table.holding for table in tables.values()):
            _forget_tallies(stage)
        for table in tables.values():
            table.rewrite(chosen)
        versions = {name: table.version() for name, table in tables.items()}
        if stage.done and owner == DAILY and stage.manifest["versions"] != versions:
            # The next update reads the days that it needs again, in case some have just gone.
            stage.amend(counts=counts, versions=versions, settings=None)
        elif stage.done and stage.manifest["versions"] != versions:
            stage.amend(settings=None)  # a build was killed, and the pinned version is about to go
        for table in tables.values():
            table.vacuum()


def _forget_tallies(tables: Stage) -> None:
    """That of a rare value shows a single row's label. The next build counts them anew."""
    if tables.done and tables.manifest.get("derived"):
        kept = {
            name: each
            for name, each in tables.manifest["files"].items()
            if not name.startswith(TALLIES_PREFIX)
        }
        tables.amend(files=kept, settings=None)
    for file in tables.folder.files():
        if file.base_name.startswith(TALLIES_PREFIX):
            (tables.folder / file.base_name).delete()


def _forget_training(folder: Location, tables: Stage) -> None:
    """Saved scores and soft labels follow the rows one for one. Reports and their bundles stay."""
    if tables.done:
        tables.amend(settings=None)
    for stage in (folder / STAGES).folders():
        if not stage.name.startswith(REPORT_STAGE):
            stage.delete()
