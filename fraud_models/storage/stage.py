"""One unit of finished work: a folder of files, committed by a manifest that is written last."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from pydantic import BaseModel

from fraud_models.errors import InputError
from fraud_models.storage.location import Location

MANIFEST = "manifest.json"


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def fingerprint(*inputs: Any) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, BaseModel):
            return value.model_dump(mode="json")
        if is_dataclass(value) and not isinstance(value, type):
            return {field.name: getattr(value, field.name) for field in fields(value) if field.compare}
        raise TypeError(f"{value!r} cannot be part of a fingerprint")

    text = json.dumps(inputs, sort_keys=True, default=plain)
    return checksum(text.encode())[:16]


@dataclass(frozen=True)
class Stage:
    folder: Location

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def done(self) -> bool:
        return (self.folder / MANIFEST).is_file()

    @property
    def manifest(self) -> dict[str, Any]:
        try:
            manifest = (self.folder / MANIFEST).read_json()
        except ValueError:
            manifest = None
        if not isinstance(manifest, dict) or not isinstance(manifest.get("files"), dict):
            raise self._damaged(MANIFEST)
        return manifest

    def reopen(self) -> None:
        (self.folder / MANIFEST).delete()

    def commit(self, files: Mapping[str, bytes], **facts: Any) -> None:
        self.reopen()
        for name, content in files.items():
            (self.folder / name).write(content)
        checksums = {name: checksum(content) for name, content in files.items()}
        (self.folder / MANIFEST).write_json({**facts, "files": checksums})

    def amend(self, added: Mapping[str, bytes] = {}, /, **facts: Any) -> None:
        """Changes facts, and adds files, at one stroke. The other files stay."""
        for name, content in added.items():
            (self.folder / name).write(content)
        manifest = self.manifest | facts
        files = manifest["files"] | {name: checksum(content) for name, content in added.items()}
        (self.folder / MANIFEST).write_json(manifest | {"files": files})

    def read_all(self) -> dict[str, bytes]:
        return {name: self.read(name) for name in self.manifest["files"]}

    def read(self, name: str) -> bytes:
        file = self.folder / name
        content = file.read() if file.is_file() else b""
        if checksum(content) != self.manifest["files"].get(name):
            raise self._damaged(name)
        return content

    def _damaged(self, name: str) -> InputError:
        return InputError(
            f"{self.folder / name} is damaged or missing. Restore it, or delete its folder and run again."
        )
