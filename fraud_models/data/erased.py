"""The ids and entities that must not be read again, as keyed hashes."""

import hmac
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from fraud_models.config.spelling import normal_text
from fraud_models.errors import InputError
from fraud_models.storage.location import Location

ERASED = "erased"  # a folder of the work directory


@dataclass(frozen=True)
class Erased:
    folder: Location
    key: bytes
    hashes: dict[str, frozenset[str]]  # of each kind: "id" and "entity"

    @staticmethod
    def open(workdir: str) -> "Erased":
        folder = Location(workdir) / ERASED
        if not (folder / "hashes.json").is_file():
            return Erased(folder, secrets.token_bytes(32), {"id": frozenset(), "entity": frozenset()})
        try:
            saved, key = (folder / "hashes.json").read_json(), (folder / "key").read()
            erased = Erased(folder, key, {kind: frozenset(saved[kind]) for kind in ("id", "entity")})
            intact = saved["key_check"] == erased._hash("")
        except (ValueError, KeyError, TypeError, FileNotFoundError):
            intact = False
        if not intact:
            raise InputError(
                f"{folder} is damaged, so erased rows would be read again. Restore its two files."
            )
        return erased

    def add(self, kind: str, values: Iterable[str]) -> None:
        if not (key := self.folder / "key").is_file() or key.read() != self.key:
            key.write(self.key)
            if key.is_local:
                Path(key.path).chmod(0o600)
        hashes = self.hashes | {kind: self.hashes[kind] | set(map(self._hash, values))}
        listed = {kind: sorted(each) for kind, each in hashes.items()}
        (self.folder / "hashes.json").write_json({"format": 1, "key_check": self._hash(""), **listed})

    def holds(self, kind: str, texts: pa.Array) -> pa.Array:
        encoded = texts.dictionary_encode()
        listed = [self._hash(text) in self.hashes[kind] for text in encoded.dictionary.to_pylist()]
        return pa.array(listed, pa.bool_()).take(encoded.indices).fill_null(False)

    def _hash(self, text: str) -> str:
        return hmac.digest(self.key, normal_text(text).encode(), "sha256").hex()
