"""Keeps a published model's history store in step with the work directory's tables.

The tables are the log. A store is filled anew from them, so it takes in late rows and corrected labels, and loses
whatever has been erased or has expired.
"""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fraud_models.bundle.manifest import STORE_PREFIX, Contents
from fraud_models.data.features.clock import read_times
from fraud_models.data.features.hashing import NO_HASH
from fraud_models.data.history.settings import OUTCOMES, History, Payments, key_column
from fraud_models.data.tables.tables import RUN, TABLES, Tables
from fraud_models.errors import InputError
from fraud_models.storage.delta import data_files, open_delta, without_views
from fraud_models.storage.layout import DAILY, MODEL, REFIT, TABLES_FOLDER
from fraud_models.storage.location import Location
from fraud_models.storage.sorted_sets import File, Server, SortedSets, is_server
from fraud_models.storage.stage import Stage, fingerprint

if TYPE_CHECKING:
    from fraud_models.data.history.renewal import LogBatch


def fill_store(workdir: Location, bundle: Contents, folder: Location, erased: Collection[str] = ()) -> bool:
    """Of a bundle that is, or is about to be, in `folder`. Returns whether any tables here hold its history."""
    history, address = bundle.derivation.history, bundle.store_address(folder)
    if not (history and address and (tables := _latest_tables(workdir, history))):
        return False
    from fraud_models.data.history.renewal import renew  # so that only a model with history imports Numba
    from fraud_models.data.history.store import Store

    assert tables.derivation.span
    files = _files(tables)
    version = fingerprint([file.uri for file in files], tables.derivation.span)
    hashes = {history.hasher.value(text, "") for text in erased} - {NO_HASH}
    with _opened(address) as sets:
        renew(
            Store(history, address, sets),
            lambda: _log(history, files),
            tables.derivation.span,
            version,
            hashes,
        )
    return True


def clear_stores(workdir: Location, erased: Collection[str] = ()) -> None:
    """After rows have left the tables. The stores of earlier models with other keys cannot be filled, and go whole."""
    folder, kept = workdir / MODEL, None
    with suppress(InputError):
        if fill_store(workdir, bundle := Contents.read(folder), folder, erased):
            kept = bundle.manifest["history_store"], bundle.manifest["lineage"]["history"]
    for name in (info.base_name for info in folder.files()):
        if name.startswith(STORE_PREFIX) and not (kept and not kept[0] and kept[1] in name):
            (folder / name).delete()
    releases = (Stage(release / MODEL) for release in (workdir / DAILY / "releases").folders())
    manifests = (release.manifest for release in releases if release.done)
    shared = {
        (each["history_store"], each["lineage"]["history"]) for each in manifests if each.get("history_store")
    }
    for address, signature in shared - {kept}:
        Server(address).drop(History.prefix_of(signature))


def _opened(address: str) -> AbstractContextManager[SortedSets]:
    return nullcontext(Server(address)) if is_server(address) else File.maintained(Location(address))


def _latest_tables(workdir: Location, history: History) -> Tables | None:
    stages = {owner: Stage(workdir / owner / TABLES_FOLDER) for owner in (DAILY, REFIT, RUN)}
    found = {owner: Tables(stage, stage.manifest) for owner, stage in stages.items() if stage.done}
    # A refit's tables also hold the rows in the gaps, but they may be left from an earlier run.
    if {REFIT, RUN} <= found.keys() and found[REFIT].manifest["sources"] != found[RUN].manifest["sources"]:
        del found[REFIT]
    fitting = [tables for tables in found.values() if tables.lineage.get("history") == history.signature]
    return max(fitting, key=lambda tables: tables.derivation.span.until, default=None)  # type: ignore[union-attr]


def _files(tables: Tables) -> list[Location]:
    """Erasure leaves only a table's latest version."""
    files = []
    for table in TABLES:
        folder, pinned = tables.stage.folder / table, tables.manifest["versions"][table]
        delta = open_delta(folder, pinned if tables.is_stored(table) else None)
        files += [file.location for file in data_files(folder, delta)]
    return files


def _log(history: History, files: list[Location]) -> Iterator["LogBatch"]:
    from fraud_models.data.history.renewal import LogBatch

    keys = list(map(key_column, range(len(history.keys))))
    columns = ["id", "_time", OUTCOMES, *keys, *["_amount"] * bool(history.amount)]
    for file in files:
        with pq.ParquetFile(file.path, filesystem=file.fs, coerce_int96_timestamp_unit="us") as reader:
            for stored in filter(len, reader.iter_batches(columns=columns)):
                rows = stored.cast(without_views(stored.schema))
                payments = Payments(
                    read_times(rows["_time"], None, "_time"),
                    history.amounts(rows["_amount"] if history.amount else pa.nulls(len(rows))),
                    np.column_stack([rows[key].to_numpy() for key in keys]),
                )
                yield LogBatch(payments, rows["id"], rows[OUTCOMES])
