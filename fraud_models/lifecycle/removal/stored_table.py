"""One of our Delta tables as the files on its disk, those of earlier versions included."""

import json
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from deltalake.transaction import AddAction, RemoveAction

from fraud_models.storage.delta import data_files, open_delta, without_views
from fraud_models.storage.location import Location

COLUMNS = ["id", "label", "split", "_entity", "_time"]
Choice = Callable[[pa.Table], pa.ChunkedArray]  # from COLUMNS to which rows must go


def _read(file: Location, columns: list[str] | None = None) -> pa.Table:
    rows = pq.read_table(
        file.path, filesystem=file.fs, columns=columns, partitioning=None, coerce_int96_timestamp_unit="us"
    )
    return rows.cast(without_views(rows.schema))


@dataclass
class StoredTable:
    folder: Location

    def __post_init__(self) -> None:
        committed = any(info.extension == "json" for info in (self.folder / "_delta_log").files())
        self._delta = open_delta(self.folder) if committed else None
        self._live = (
            {file.location for file in data_files(self.folder, self._delta)} if self._delta else set()
        )
        self.holding: list[Location] = []  # the files with a chosen row, also those of earlier versions

    def search(self, chosen: Choice, on_removal: Callable[[pa.Table], None]) -> dict[str, dict[str, int]]:
        """Returns each split's counts as they will be."""
        counts: dict[str, dict[str, int]] = defaultdict(lambda: {"rows": 0, "frauds": 0})
        for file in self._stored():
            if not file.name.endswith(".parquet"):
                if not file.name.endswith(".crc"):
                    self.holding.append(file)  # a draft that a killed command left
                continue
            try:
                rows = _read(file, COLUMNS)
            except pa.ArrowInvalid:
                if file in self._live:
                    raise
                self.holding.append(file)  # half written, so it cannot be searched
                continue
            going = chosen(rows)
            if pc.any(going).as_py():
                self.holding.append(file)
                on_removal(rows.filter(going))
            if file in self._live:
                kept = rows.filter(pc.invert(going)).group_by("split", use_threads=False)
                for each in kept.aggregate([([], "count_all"), ("label", "sum")]).to_pylist():
                    counts[each["split"]]["rows"] += each["count_all"]
                    counts[each["split"]]["frauds"] += each["label_sum"] or 0
        return dict(counts)

    def rewrite(self, chosen: Choice) -> None:
        """File by file, which keeps each in order. A DELETE would log the ids in its condition."""
        actions: list[AddAction | RemoveAction] = []
        now = int(time.time() * 1000)
        for file in (file for file in self.holding if file in self._live):
            rows = _read(file)
            actions.append(RemoveAction(path=file.name, data_change=True, deletion_timestamp=now))
            if len(rows := rows.filter(pc.invert(chosen(rows)))):
                # The name begins as the old one did, because names give the files' order.
                new = self.folder / f"{'-'.join(file.name.split('-')[:2])}-{uuid.uuid4()}.parquet"
                with new.replacing() as stream:
                    pq.write_table(rows, stream, use_deprecated_int96_timestamps=True)  # as Spark does
                stats = {
                    "numRecords": len(rows),
                    "minValues": {"split": pc.min(rows["split"]).as_py()},
                    "maxValues": {"split": pc.max(rows["split"]).as_py()},
                    "nullCount": {"split": 0},
                }
                actions.append(AddAction(new.name, new.files()[0].size, {}, now, True, json.dumps(stats)))
        if self._delta and actions:
            self._delta.create_write_transaction(actions, "append", self._delta.schema())
            self._delta.update_incremental()

    def version(self) -> int | None:
        return self._delta.version() if self._delta else None

    def vacuum(self) -> None:
        """Unlike VACUUM, it also takes hidden and half-written files."""
        live = (
            {file.location.name for file in data_files(self.folder, self._delta, empty=True)}
            if self._delta
            else set()
        )
        for file in self._stored():
            if file.name not in live:
                file.delete()

    def _stored(self) -> list[Location]:
        paths = (info.path.removeprefix(f"{self.folder.path}/") for info in self.folder.files())
        return [self.folder / path for path in paths if not path.startswith("_delta_log/")]
