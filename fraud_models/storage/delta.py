"""Delta tables without a JVM."""

import os
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from fraud_models.storage.location import Location


def is_delta(folder: Location) -> bool:
    return (folder / "_delta_log").is_folder()


def open_delta(folder: Location, version: int | None = None) -> Any:
    from deltalake import DeltaTable

    options = {}
    if folder.is_on_s3:
        options["aws_region"] = folder.fs.region  # pyarrow finds the bucket's; deltalake follows no redirect
        if endpoint := os.environ.get("AWS_ENDPOINT_URL"):
            # Given an endpoint, deltalake would refuse plain HTTP, and look for keys in the environment only.
            options["AWS_ALLOW_HTTP"] = str(endpoint.startswith("http://"))
            options["AWS_FORCE_CREDENTIAL_LOAD"] = "true"
    return DeltaTable(folder.uri, version=version, storage_options=options)


def without_views(schema: pa.Schema) -> pa.Schema:
    """Arrow cannot filter or reorder the views that deltalake reads and writes."""
    plain = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
    return pa.schema(field.with_type(plain.get(field.type, field.type)) for field in schema)


def was_compacted(delta: Any) -> bool:
    """Whether another tool has run OPTIMIZE on the table since it was last written whole."""
    for commit in delta.history():
        if commit.get("operation") == "OPTIMIZE":
            return True
        parameters = commit.get("operationParameters", {})
        if parameters.get("mode") == "Overwrite" and not parameters.get("predicate"):
            break
    return False


@dataclass(frozen=True)
class DataFile:
    """A file of one of our tables. It holds the splits from `first` to `last`: one, or several small days."""

    location: Location
    first: str
    last: str


def data_files(folder: Location, delta: Any, *, empty: bool = False) -> list[DataFile]:
    """In the order of their rows: by split, and then by `_key`."""
    added = pa.table(delta.get_add_actions(flatten=True)).to_pylist()
    files = (
        DataFile(folder / file["path"], file.get("min.split") or "", file.get("max.split") or "")
        for file in added
        if empty or file["num_records"] != 0
    )
    return sorted(files, key=lambda file: (file.first, file.location.uri))
