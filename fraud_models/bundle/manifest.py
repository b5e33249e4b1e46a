"""A bundle's files, and the manifest that vouches for them. docs/scoring.md describes the format."""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fraud_models.data.derived.derivation import DERIVED_FILE, Derivation
from fraud_models.errors import InputError
from fraud_models.storage.location import Location
from fraud_models.storage.stage import MANIFEST, Stage, checksum

FORMAT = 2  # a reader of format 1 would take the category "NA" for a missing value
CALIBRATION_FILE, THRESHOLDS_FILE, PROFILE_FILE = "calibration.json", "thresholds.json", "profile.json"
STORE_PREFIX = "history-"  # of an embedded store's files, which change, and which the manifest does not list
_SEAL = "manifest_sha256"
_INCOMING = "incoming"  # a whole bundle inside the one that it is replacing
_PAUSES = (0, 0, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05)  # seconds between attempts to read


@dataclass(frozen=True)
class Contents:
    """A whole bundle in memory."""

    manifest: dict[str, Any]
    files: dict[str, bytes]

    @staticmethod
    def of(files: dict[str, bytes], *, lineage: dict[str, Any], **facts: Any) -> "Contents":
        checksums = {name: checksum(content) for name, content in files.items()}
        manifest = {"bundle_format": FORMAT, **facts, "lineage": lineage, "files": checksums}
        return Contents(manifest | {"lineage": lineage | {_SEAL: _seal(manifest)}}, files)

    @staticmethod
    def read(folder: Location) -> "Contents":
        """A bundle that is being replaced gives the old one or the new one, never a mixture."""
        for pause in _PAUSES:
            with suppress(InputError, FileNotFoundError):
                return Contents._read_newest(folder)
            time.sleep(pause)
        return Contents._read_newest(folder)

    @staticmethod
    def _read_newest(folder: Location) -> "Contents":
        folder = _newest(folder)
        manifest = _read_manifest(folder)
        files = {}
        for name, expected in manifest["files"].items():
            file = folder / name
            if not file.is_file() or checksum(content := file.read()) != expected:
                raise _damaged(file)
            files[name] = content
        return Contents(manifest, files)

    def write(self, folder: Location) -> None:
        """The manifest goes first and returns last, so what is half written does not load."""
        Stage(folder).commit(self.files, **{k: v for k, v in self.manifest.items() if k != "files"})

    def publish(self, folder: Location) -> None:
        """Replaces the bundle in `folder`, which loads at every moment, even if this is killed.

        Object stores cannot rename a folder. So readers are first turned to a whole copy inside it.
        """
        incoming, present = folder / _INCOMING, None
        with suppress(InputError):
            present = Contents.read(folder)
        if present and (incoming / MANIFEST).is_file():
            present._settle(folder)
        if present != self:
            self.write(incoming)
            self._settle(folder)
        incoming.delete()

    def _settle(self, folder: Location) -> None:
        """Touches no file that is not a bundle's."""
        with suppress(InputError):
            for name in _read_manifest(folder)["files"].keys() - self.files.keys():
                if "/" not in name:
                    (folder / name).delete()
        self.write(folder)
        (folder / _INCOMING / MANIFEST).delete()

    @property
    def seal(self) -> str:
        return self.manifest["lineage"][_SEAL]

    @property
    def release(self) -> str:
        """A short name that is the same for every copy of this bundle, and for no other."""
        return self.seal[:16]

    @property
    def learned_until(self) -> str | None:
        """The ISO time of the last row that it may have learned from, if it says."""
        lineage = self.manifest["lineage"]
        return (
            f"{lineage['learned'][1]}T23:59:59.999999+00:00" if "learned" in lineage else lineage.get("until")
        )

    def json(self, name: str) -> Any:
        return json.loads(self.files[name])

    @cached_property
    def derivation(self) -> Derivation:
        return Derivation.from_json(self.json(DERIVED_FILE) if DERIVED_FILE in self.files else None)

    def store_address(self, folder: Location) -> str | None:
        """Where its history is, if it has any: on the server that it names, or else beside it in `folder`."""
        signature = self.manifest["lineage"].get("history")
        return signature and (
            self.manifest["history_store"] or (folder / f"{STORE_PREFIX}{signature}.sqlite").uri
        )

    @property
    def columns(self) -> list[str]:
        """The raw columns that scoring and deciding read."""
        return [column["name"] for column in self.manifest["inputs"]]


def release_in(folder: Location) -> str | None:
    """That of the bundle in a folder, from its manifest alone. None if it is being replaced, or is damaged."""
    with suppress(InputError, FileNotFoundError):
        return Contents(_read_manifest(_newest(folder)), {}).release
    return None


def _newest(folder: Location) -> Location:
    return folder / _INCOMING if (folder / _INCOMING / MANIFEST).is_file() else folder


def _read_manifest(folder: Location) -> dict[str, Any]:
    file = folder / MANIFEST
    if not file.is_file():
        raise InputError(
            f"{folder} is not a model bundle: it has no {MANIFEST}. A run leaves one in WORKDIR/model."
        )
    try:
        manifest = file.read_json()
        version = manifest["bundle_format"]
        intact = version > FORMAT or manifest["lineage"][_SEAL] == _seal(manifest)
    except (ValueError, KeyError, TypeError, AttributeError):
        intact = False
    if not intact:
        raise _damaged(file)
    if version > FORMAT:
        raise InputError(
            f"{file} has bundle format {version}, and this release reads up to {FORMAT}. Upgrade tabfraud."
        )
    return manifest


def _seal(manifest: dict[str, Any]) -> str:
    """The checksum of everything else that the manifest says."""
    lineage = {key: value for key, value in manifest["lineage"].items() if key != _SEAL}
    return checksum(json.dumps(manifest | {"lineage": lineage}, sort_keys=True).encode())


def _damaged(file: Location) -> InputError:
    return InputError(
        f"The bundle is damaged: {file} is missing, cut short or edited. Copy the whole folder again, "
        "or write it anew with `tabfraud export`."
    )
