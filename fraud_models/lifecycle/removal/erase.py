"""Erases given ids and entities, and finds the models that learned from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh64_intdigest

from fraud_models.bundle.manifest import Contents
from fraud_models.config.schema import Config
from fraud_models.config.spelling import WHOLE_NUMBER, normal_text
from fraud_models.data.erased import Erased
from fraud_models.data.sources.source import Source
from fraud_models.data.tables.tables import OWNERS, RECENT, RUN
from fraud_models.errors import InputError
from fraud_models.lifecycle.removal.purge import purge
from fraud_models.lifecycle.stores import NOT_FILLED, clear_stores
from fraud_models.storage.layout import DAILY, ENCODERS, MODEL, REFIT, STAGES, TABLES_FOLDER
from fraud_models.storage.location import Location
from fraud_models.storage.stage import MANIFEST, Stage

_MAX_SCALE = 38  # of a decimal


@dataclass
class Erasure:
    ids: set[str] = field(default_factory=set)  # of the rows that were removed
    entities: set[int] = field(default_factory=set)
    days: set[date] = field(default_factory=set)
    fitted: bool = False  # one of them was a training or validation row of a run
    refitted: bool = False  # or a mature row of a run
    n_not_found: int = 0  # of the given values
    # True if it learned from one of them, and False if it may have.
    models: dict[Location, bool] = field(default_factory=dict)

    def note(self, owner: str, rows: pa.Table) -> None:
        self.ids |= set(_id_texts(rows).to_pylist())
        self.entities |= set(rows["_entity"].to_pylist())
        self.days |= {time.date() for time in rows["_time"].drop_null().to_pylist()}
        self.fitted |= owner == RUN and pc.any(pc.not_equal(rows["split"], "test")).as_py()
        self.refitted |= owner == REFIT and pc.any(pc.not_equal(rows["split"], RECENT)).as_py()

    def taught(self, lineage: dict[str, Any]) -> bool:
        """Whether a bundle learned from one of the rows. An update's transform did from all before its start."""
        if "learned" not in lineage:
            return self.fitted or (self.refitted and "refit" in lineage)
        first, last = lineage["learned"]
        return any(first <= day <= last or day < lineage["start"] for day in map(date.isoformat, self.days))


def erase(config: Config, ids: Sequence[str], entities: Sequence[str]) -> Erasure:
    given = {"id": set(map(normal_text, ids)) - {""}, "entity": set(map(normal_text, entities)) - {""}}
    if not any(given.values()):
        raise InputError("Name what to erase, with --id, --entity, --ids-from or --entities-from.")
    for kind, values in given.items():
        if values:
            _column(config, kind)
    for kind, values in given.items():
        Erased.open(config.workdir).add(kind, values)

    for tables in (Stage(Location(config.workdir) / owner / TABLES_FOLDER) for owner in OWNERS):
        named_by = tables.manifest.get("named_by", {}) if tables.done else config.data.naming
        if other := [
            kind for kind in given if given[kind] and named_by.get(kind) != config.data.naming[kind]
        ]:
            raise InputError(
                f"Nothing is erased yet: {tables.folder} was not built with this data.{other[0]}, so the rows "
                "cannot be found in it. Build it again or delete it, and then erase again."
            )

    hashes = {entity: _entity_hashes(entity) for entity in given["entity"]}
    id_list = pa.array(given["id"], pa.string())
    entity_list = pa.array([each for spellings in hashes.values() for each in spellings], pa.int64())
    erasure, workdir = Erasure(), Location(config.workdir)
    purge(
        workdir,
        lambda rows: pc.or_(pc.is_in(_id_texts(rows), id_list), pc.is_in(rows["_entity"], entity_list)),
        erasure.note,
    )
    if not clear_stores(workdir, given["id"], given["entity"]):
        raise InputError(
            f"{NOT_FILLED} The rows have left the tables, but not that store. Publish a model with `run` or `update`, "
            "and then erase again."
        )

    erasure.n_not_found = len(given["id"] - erasure.ids) + sum(
        not each & erasure.entities for each in hashes.values()
    )
    for folder, lineage in _bundles(workdir):
        learned = bool(lineage) and erasure.taught(lineage)
        # An entity may also have had rows that expired.
        if learned or not lineage or erasure.n_not_found or (given["entity"] and config.daily.retention):
            erasure.models[folder] = learned
    return erasure


def listed_values(config: Config, kind: str, table: str | None) -> list[str]:
    """The ids, or the entities, in a table that names that column as the source does."""
    if not table:
        return []
    column = _column(config, kind)
    source = replace(Source.open(table, config.data.encoding), known_column=column)
    source.require([(f"data.{kind}", column)])
    values = (value for batch in source.batches([column]) for value in batch[column].drop_null().to_pylist())
    return list(map(_as_text, values))


def _as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return f"{value:.0f}"
    if isinstance(value, Decimal):
        return f"{value:f}"
    return value.hex() if isinstance(value, bytes) else str(value)


def _column(config: Config, kind: str) -> str:
    if not (column := getattr(config.data, kind)):
        raise InputError(f"To erase by {kind}, set data.{kind} to the column that holds it.")
    return column


def _id_texts(rows: pa.Table) -> pa.ChunkedArray:
    texts = rows["id"].cast(pa.string())
    if pa.types.is_decimal(rows["id"].type):
        texts = pc.replace_substring_regex(texts, r"^0E-\d+$", "0")
    return pc.replace_substring_regex(texts, WHOLE_NUMBER, r"\1")


def _entity_hashes(entity: str) -> set[int]:
    """Spark's xxhash64 of it. A whole number may have been saved as a decimal, or as a float with an exponent."""
    spellings = {entity}
    if entity.lstrip("-").isdecimal():
        spellings |= {
            *(f"{entity}.{'0' * scale}" for scale in range(1, _MAX_SCALE + 1)),
            np.format_float_scientific(float(entity), trim="0", exp_digits=1).replace("e+", "E"),
        }
    return {(xxh64_intdigest(text.encode(), seed=42) + 2**63) % 2**64 - 2**63 for text in spellings}


def _bundles(workdir: Location) -> Iterator[tuple[Location, dict]]:
    if Stage(workdir / ENCODERS).done:
        yield workdir / ENCODERS, {}  # they may be those of several runs
    owners = [*(workdir / STAGES).folders(), *(workdir / DAILY / "releases").folders()]
    for folder in [
        workdir / MODEL,
        *(f for owner in owners for f in owner.folders() if f.name.startswith(MODEL)),
    ]:
        if (folder / MANIFEST).is_file():
            try:
                yield folder, Contents.read(folder).manifest["lineage"]
            except InputError:  # a damaged bundle cannot say what it learned from
                yield folder, {}
