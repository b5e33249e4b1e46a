"""Which files of a folder hold its rows, and which folders only look like a plain set of files."""

from contextlib import suppress
from urllib.parse import unquote

from fraud_models.errors import InputError
from fraud_models.storage.delta import is_delta
from fraud_models.storage.location import Location

FOLDER_MARKER = "_$folder$"  # how the empty files end that EMR leaves beside folders on S3
_ICEBERG_LOG = (".metadata.json", ".metadata.json.gz")
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def parts_of(folder: Location) -> list[str]:
    """The paths of its data files, from the folder and in order. As in Spark, _SUCCESS and .crc files are none."""
    paths = [info.path.removeprefix(f"{folder.path}/") for info in folder.files()]
    _refuse_table_formats(folder, paths)
    return [path for path in paths if not any(map(_is_hidden, path.split("/")))]


def partition_values(part: str) -> dict[str, str | None]:
    """What folders such as day=1 say of all the rows in a part."""
    pairs = (name.split("=", 1) for name in part.split("/")[:-1] if "=" in name)
    return {unquote(key): None if value == _NO_VALUE else unquote(value) for key, value in pairs}


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name.endswith(FOLDER_MARKER)


def _refuse_table_formats(folder: Location, paths: list[str]) -> None:
    """Only their logs say which files are current. Read as plain files, replaced and deleted rows would return."""
    root = folder
    while "=" in root.name:  # a partition
        root = root.parent
    beside = []
    if root.name == "data":  # where Iceberg keeps its Parquet files
        with suppress(OSError):  # the reader may have no right to look there
            beside = (root.parent / "metadata").files()
    if any(".hoodie" in path for path in paths):
        kind = "Hudi"
    elif any(path.endswith(_ICEBERG_LOG) for path in [*paths, *(info.path for info in beside)]):
        kind = "Iceberg"
    else:
        logs = (path.partition("/_delta_log/")[0] for path in paths if "/_delta_log/" in path)
        inside = next((folder / table for table in logs), None)
        if table := inside or (root if root != folder and is_delta(root) else None):
            raise InputError(f"The files in {folder} belong to the Delta table {table}. Name that folder.")
        return
    raise InputError(
        f"{folder} holds files of an Apache {kind} table, and tabfraud cannot tell which of them are current. "
        "Export the table as Delta or Parquet."
    )
