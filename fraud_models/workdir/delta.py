"""Delta tables without a JVM."""

import os
from typing import Any

import pyarrow as pa

from fraud_models.workdir.location import Location


def is_delta(folder: Location) -> bool:
    return (folder / "_delta_log").is_folder()


def open_delta(folder: Location, version: int | None = None) -> Any:
    from deltalake import DeltaTable

    options = {}
    if folder.is_on_s3 and (endpoint := os.environ.get("AWS_ENDPOINT_URL")):
        # Given an endpoint, deltalake would refuse plain HTTP, and look for keys in the environment only.
        options = {"AWS_ALLOW_HTTP": str(endpoint.startswith("http://")), "AWS_FORCE_CREDENTIAL_LOAD": "true"}
    return DeltaTable(folder.uri, version=version, storage_options=options)


def data_files(folder: Location, delta: Any, *, empty: bool = False) -> list[tuple[str, Location]]:
    """Each data file of one of our tables, after the one split that it holds, in `_key` order."""
    added = sorted(pa.table(delta.get_add_actions(flatten=True)).to_pylist(), key=lambda a: a["path"])
    return [(file.get("min.split"), folder / file["path"]) for file in added if empty or file["num_records"]]
