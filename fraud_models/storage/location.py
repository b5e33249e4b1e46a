"""A file or folder, on the local disk or in an object store."""

import json
import os
import posixpath
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

import pyarrow as pa
from pyarrow import fs as arrow_fs

from fraud_models.errors import InputError

_ADDRESS = re.compile(r"[a-z][a-z0-9+.-]+:/", re.IGNORECASE)  # Hadoop writes some with one slash
_STORES = {"s3": "s3", "s3a": "s3", "gs": "gs"}


@cache
def _file_system(root: str) -> arrow_fs.FileSystem:
    try:
        return arrow_fs.FileSystem.from_uri(root)[0]
    except ValueError as error:
        raise InputError(f"Cannot use the address {root}: {error}") from None


def _plain(uri: str) -> str:
    """Addresses are printed and saved in manifests, so one that holds a secret is refused, and not shown."""
    scheme, _, rest = uri.partition(":")
    if (scheme := scheme.lower()) not in _STORES:
        mount = "/dbfs/..." if scheme == "dbfs" else "a folder that every node has mounted"
        raise InputError(f"tabfraud cannot use {scheme}: addresses. Give an s3:// address, or {mount}.")
    if not re.match("//[^/]", rest):
        raise InputError(f"An address in {scheme} must start with {scheme}:// and the bucket's name.")
    rest = rest.removeprefix("//")
    if re.match(r"[^/]*:(?!\d+/).*@", rest) or re.search(r"\?\w[\w-]*=", rest):
        raise InputError(
            f"A {scheme}:// address holds credentials or options. Give the bucket and the path alone, and the "
            "rest in the environment or a profile, as in AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL."
        )
    bucket, _, key = rest.partition("/")
    key = posixpath.normpath(f"/{key.lstrip('/')}")  # from a root, so that .. never names another bucket
    return f"{_STORES[scheme]}://{bucket}{key.rstrip('/')}"


@dataclass(frozen=True, init=False)
class Location:
    uri: str  # an absolute path, or scheme://bucket/key

    def __init__(self, uri: str | os.PathLike[str]) -> None:
        uri = os.fspath(uri)
        if uri.lower().startswith("file:/"):
            uri = unquote(urlparse(uri).path)
        uri = _plain(uri) if _ADDRESS.match(uri) else str(Path(uri).expanduser().resolve())
        object.__setattr__(self, "uri", uri)

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Location":
        """An address is relative to no folder."""
        return Location(name if _ADDRESS.match(name) else f"{self.uri}/{name}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.uri

    @property
    def is_on_s3(self) -> bool:
        return self.uri.startswith("s3://")

    @property
    def fs(self) -> arrow_fs.FileSystem:
        return (
            arrow_fs.LocalFileSystem() if self.is_local else _file_system("/".join(self.uri.split("/")[:3]))
        )

    @property
    def path(self) -> str:
        """The path as `fs` takes it."""
        return self.uri.split("://")[-1]

    @property
    def name(self) -> str:
        return self.uri.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.uri.rpartition("/")[0] or "/")

    def is_file(self) -> bool:
        return self.fs.get_file_info(self.path).type == arrow_fs.FileType.File

    def is_folder(self) -> bool:
        return self.fs.get_file_info(self.path).type == arrow_fs.FileType.Directory

    def files(self) -> list[arrow_fs.FileInfo]:
        """This file, or every file under this folder, in order."""
        if self.is_file():
            return [self.fs.get_file_info(self.path)]
        found = self.fs.get_file_info(arrow_fs.FileSelector(self.path, recursive=True, allow_not_found=True))
        return sorted((info for info in found if info.is_file), key=lambda info: info.path)

    def folders(self) -> list["Location"]:
        """Those directly in this one, in order."""
        found = self.fs.get_file_info(arrow_fs.FileSelector(self.path, allow_not_found=True))
        return [self / name for name in sorted(info.base_name for info in found if not info.is_file)]

    def read(self) -> bytes:
        with self.fs.open_input_stream(self.path, compression=None) as stream:
            return stream.read()

    def write(self, content: bytes) -> None:
        with self.replacing() as stream:
            stream.write(content)

    def replacing(self) -> AbstractContextManager[Any]:
        """A stream for the new content. Readers see the old content or all of the new, never a part."""
        return self._renamed() if self.is_local else self._uploaded()

    @contextmanager
    def _renamed(self) -> Iterator[Any]:
        draft = Path(self.path).with_name(f".draft-{uuid.uuid4().hex}")
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            with pa.OSFile(str(draft), "wb") as stream:
                yield stream
            draft.replace(self.path)
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def _uploaded(self) -> Iterator[Any]:
        """A store shows an upload only once it is whole. The draft has no name, so not even a kill leaves it."""
        with tempfile.TemporaryFile(buffering=0) as draft:
            with pa.OSFile(path := f"/dev/fd/{draft.fileno()}", "wb") as stream:
                yield stream
            draft.seek(0)
            arrow_fs.copy_files(path, self.path, destination_filesystem=self.fs)

    def read_json(self) -> Any:
        return json.loads(self.read())

    def write_json(self, value: Any) -> None:
        self.write(to_json(value))

    def delete(self) -> None:
        if self.is_folder():
            try:
                self.fs.delete_dir(self.path)
            except FileNotFoundError:  # in a store, a folder may vanish with its last file
                if self.files():
                    raise
        elif self.is_file():
            self.fs.delete_file(self.path)


def to_json(value: Any) -> bytes:
    return (json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n").encode()
