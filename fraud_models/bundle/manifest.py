"""A bundle's files, and the manifest that vouches for them. docs/scoring.md describes the format."""

import json
from dataclasses import dataclass
from typing import Any

from fraud_models.errors import InputError
from fraud_models.workdir.location import Location
from fraud_models.workdir.stage import MANIFEST, Stage, checksum

FORMAT = 1
TRANSFORM_FILE, CALIBRATION_FILE = "transform.json", "calibration.json"
THRESHOLDS_FILE, PROFILE_FILE = "thresholds.json", "profile.json"
_SEAL = "manifest_sha256"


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
        """The manifest is read once, so a bundle that is replaced meanwhile is refused, never mixed."""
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

    def json(self, name: str) -> Any:
        return json.loads(self.files[name])

    @property
    def columns(self) -> list[str]:
        """The raw columns that scoring and deciding read."""
        return [column["name"] for column in self.manifest["inputs"]]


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
