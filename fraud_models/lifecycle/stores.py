"""Keeps a published model's history store in step with the work directory's tables.

The tables are the log. A store is filled anew from them, so it takes in late rows and corrected labels, and loses
whatever has been erased or has expired.
"""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fraud_models.bundle.manifest import STORE_PREFIX, Contents
from fraud_models.data.features.clock import DAY, read_time, read_times
from fraud_models.data.features.hashing import NO_HASH
from fraud_models.data.history.settings import OUTCOMES, History, Payments, key_column
from fraud_models.data.history.span import Span
from fraud_models.data.tables.tables import RUN, TABLES, Tables
from fraud_models.errors import InputError
from fraud_models.storage.delta import data_files, open_delta, without_views
from fraud_models.storage.layout import DAILY, MODEL, REFIT, TABLES_FOLDER
from fraud_models.storage.location import Location
from fraud_models.storage.sorted_sets import File, Server, SortedSets, is_server
from fraud_models.storage.stage import Stage, fingerprint

NOT_FILLED = (
    "The history store of the published model could not be filled anew, because the tables that it came from are gone "
    "or were built again with other keys or another delay."
)

if TYPE_CHECKING:
    from fraud_models.data.history.renewal import LogBatch


def fill_store(
    workdir: Location,
    bundle: Contents,
    folder: Location,
    *,
    ids: Collection[str] = (),
    entities: Collection[str] = (),
) -> bool:
    """Of a bundle that is, or is about to be, in `folder`. Recorded payments of these `ids` and `entities` go.

    Returns False if it has history and no tables here hold it.
    """
    history, address = bundle.derivation.history, bundle.store_address(folder)
    if not (history and address):
        return True
    if not (tables := _latest_tables(workdir, bundle)):
        return False
    from fraud_models.data.history.renewal import (  # so that only a model with history imports Numba
        Erased,
        renew,
    )
    from fraud_models.data.history.store import Store

    files, span, doubted = _files(tables), _span(tables), _doubted_days(tables, bundle)
    version = fingerprint([file.uri for file in files], span, doubted)
    given = (history.id_hasher, ids), (history.hasher, entities)
    erased = Erased(*({hasher.value(text, "") for text in texts} - {NO_HASH} for hasher, texts in given))
    with _opened(address) as sets:
        renew(Store(history, address, sets), lambda: _log(history, files, doubted), span, version, erased)
    return True


def clear_stores(workdir: Location, ids: Collection[str] = (), entities: Collection[str] = ()) -> bool:
    """After rows have left the tables. Returns whether they have left the published model's store too.

    The stores of earlier models with other keys cannot be filled anew, so they go whole.
    """
    folder = workdir / MODEL
    try:
        bundle = Contents.read(folder)
    except InputError:
        return not any(info.base_name.startswith(STORE_PREFIX) for info in folder.files())
    history, address = bundle.derivation.history, bundle.store_address(folder)
    for file in (
        folder / info.base_name for info in folder.files() if info.base_name.startswith(STORE_PREFIX)
    ):
        if not (address and file.uri.startswith(address)):
            file.delete()
    if history and address and is_server(address):
        Server(address).drop(history.prefix, keeping=history.prefix + history.signature)
    return fill_store(workdir, bundle, folder, ids=ids, entities=entities)


def _opened(address: str) -> AbstractContextManager[SortedSets]:
    return nullcontext(Server(address)) if is_server(address) else File.maintained(Location(address))


def _span(owner: Tables | Contents) -> Span:
    assert owner.derivation.span
    return owner.derivation.span


def _doubted_days(tables: Tables, bundle: Contents) -> list[str]:
    """The days of daily tables whose labels the gate had not passed when the bundle was released.

    The tables keep what a refused or withdrawn update has read. Such labels must not change the model's scores.
    """
    digests, lineage = tables.manifest.get("digests", {}), bundle.manifest["lineage"]
    assert bundle.derivation.history
    wait = np.ceil((bundle.derivation.history.delay or 0) / DAY) * DAY
    due = {
        day: digest
        for day, digest in digests.items()
        if read_time(day, None, "") + wait < _span(tables).until
    }
    if (passed := lineage.get("passed_days")) is None:  # a run has checked its own rows
        passed = {
            day: each for day, each in due.items() if read_time(day, None, "") + wait < _span(bundle).until
        }
    doubted = [day for day, digest in due.items() if passed.get(day) != digest]
    is_held_back = any(passed.get(day) != "skipped" for day in doubted)
    return sorted([*doubted, *(digests.keys() - due.keys() if is_held_back else ())])


def _latest_tables(workdir: Location, bundle: Contents) -> Tables | None:
    stages = {owner: Stage(workdir / owner / TABLES_FOLDER) for owner in (DAILY, REFIT, RUN)}
    found = {owner: Tables(stage, stage.manifest) for owner, stage in stages.items() if stage.done}
    # A refit's tables also hold the rows in the gaps, but they may be left from an earlier run.
    if {REFIT, RUN} <= found.keys() and found[REFIT].manifest["sources"] != found[RUN].manifest["sources"]:
        del found[REFIT]
    signature, until = bundle.manifest["lineage"]["history"], _span(bundle).until
    fitting = [
        each
        for each in found.values()
        if each.lineage.get("history") == signature and _span(each).until >= until
    ]
    return max(fitting, key=lambda tables: _span(tables).until, default=None)


def _files(tables: Tables) -> list[Location]:
    """Erasure leaves only a table's latest version."""
    files = []
    for table in TABLES:
        folder, pinned = tables.stage.folder / table, tables.manifest["versions"][table]
        delta = open_delta(folder, pinned if tables.is_stored(table) else None)
        files += [file.location for file in data_files(folder, delta)]
    return files


def _log(history: History, files: list[Location], doubted: list[str]) -> Iterator["LogBatch"]:
    from fraud_models.data.history.renewal import LogBatch

    keys = list(map(key_column, range(len(history.keys))))
    columns = ["id", "split", "_time", OUTCOMES, *keys, *["_amount"] * bool(history.amount)]
    for file in files:
        with pq.ParquetFile(file.path, filesystem=file.fs, coerce_int96_timestamp_unit="us") as reader:
            for stored in filter(len, reader.iter_batches(columns=columns)):
                rows = stored.cast(without_views(stored.schema))
                payments = Payments(
                    read_times(rows["_time"], None, "_time"),
                    history.amounts(rows["_amount"] if history.amount else pa.nulls(len(rows))),
                    np.column_stack([rows[key].to_numpy() for key in keys]),
                )
                is_doubted = pc.is_in(rows["split"], pa.array(doubted, pa.string()))
                yield LogBatch(payments, rows["id"], pc.if_else(is_doubted, None, rows[OUTCOMES]))
