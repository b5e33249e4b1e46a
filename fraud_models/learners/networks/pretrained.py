"""Pre-trained encoders as they are kept for later use: their weights, and the features that those belong to."""

import json
from dataclasses import dataclass, field
from typing import Any

from fraud_models.data.features.transform import FIRST_CODE, FeatureTransform
from fraud_models.data.tables.tables import Period, Tables
from fraud_models.errors import InputError
from fraud_models.storage.layout import ENCODERS
from fraud_models.storage.location import Location, to_json
from fraud_models.storage.stage import Stage

PREFIX = "encoder-"


def encoder_files(name: str, weights: bytes, transform: FeatureTransform, until: str) -> dict[str, bytes]:
    """`until` is the time of the last row whose label it has learned, or empty."""
    description = to_json(_features(transform) | {"labels_until": until})
    return {f"{PREFIX}{name}.safetensors": weights, f"{PREFIX}{name}.json": description}


def encoders_of(stage: Stage) -> dict[str, bytes]:
    return {file: stage.read(file) for file in stage.manifest["files"] if file.startswith(PREFIX)}


def _features(transform: FeatureTransform) -> dict[str, Any]:
    return {
        "numbers": [feature.name for feature in transform.numerical],
        "categories": [[feature.name, feature.vocabulary] for feature in transform.categorical],
    }


@dataclass(frozen=True)
class Pretrained:
    name: str
    checksum: str
    folder: str = field(compare=False)  # a work directory may move

    @staticmethod
    def find(name: str, folder: str) -> "Pretrained | None":
        stage = Stage(Location(folder))
        found = stage.done and stage.manifest["files"].get(f"{PREFIX}{name}.safetensors")
        return Pretrained(name, found, folder) if found else None

    @staticmethod
    def named_by_user(name: str, path: str, tables: Tables, unseen: Period | None) -> "Pretrained":
        """`path` is a work directory, or a copy of its folder of encoders."""
        if not (
            found := Pretrained.find(name, (Location(path) / ENCODERS).uri) or Pretrained.find(name, path)
        ):
            raise InputError(
                f"pretrain.start_from: {Location(path)} holds no pre-trained encoder {name}. Name the work "
                "directory of a run that has pre-trained one of this size, objective and preset, or remove the key."
            )
        if not found.shared_rows(tables.transform)["bias"][0]:
            raise InputError(
                f"pretrain.start_from: the encoder in {Location(path)} knows none of this table's features. "
                "Give the columns the names that they had there, or remove the key."
            )
        until, since = found.description["labels_until"], tables.time_range(unseen)[0] if unseen else ""
        if since and until > since:
            raise InputError(
                f"pretrain.start_from: the encoder in {Location(path)} has learned labels up to {until}, so it may "
                f"know those from {since} on, which this comparison keeps from its models. Name an "
                "earlier encoder, set a later split.valid_from, or remove the key."
            )
        return found

    @property
    def description(self) -> dict[str, Any]:
        return json.loads(Stage(Location(self.folder)).read(f"{PREFIX}{self.name}.json"))

    def weights(self) -> bytes:
        return Stage(Location(self.folder)).read(f"{PREFIX}{self.name}.safetensors")

    def shared_rows(self, transform: FeatureTransform) -> dict[str, tuple[list[int], list[int]]]:
        """For each of the tokenizer's tables, the rows that mean the same: there, and for `transform`."""
        theirs, ours = _row_meanings(self.description), _row_meanings(_features(transform))
        shared = {table: [key for key in ours[table] if key in theirs[table]] for table in ours}
        return {
            table: ([theirs[table][key] for key in keys], [ours[table][key] for key in keys])
            for table, keys in shared.items()
        }


def _row_meanings(features: dict[str, Any]) -> dict[str, dict[Any, int]]:
    numbers, categories = features["numbers"], features["categories"]
    tables = {
        "numbers": numbers,
        "bias": [*(("number", name) for name in numbers), *(("category", name) for name, _ in categories)],
        "categories": [(name, each) for name, names in categories for each in (*range(FIRST_CODE), *names)],
    }
    return {table: {key: row for row, key in enumerate(keys)} for table, keys in tables.items()}
