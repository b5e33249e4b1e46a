"""A folder that holds all that scoring needs: the transform, the model, and a manifest with checksums."""

import json
import os

import numpy as np
import pyarrow as pa
from scipy.special import expit

from fraud_models.batch import fill_missing
from fraud_models.bundle.scorers import load_scorer
from fraud_models.errors import InputError
from fraud_models.features.transform import FeatureTransform
from fraud_models.workdir.location import Location
from fraud_models.workdir.stage import Stage

FORMAT = 1
TRANSFORM_FILE = "transform.json"


class Bundle:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        stage = Stage(Location(folder))
        if not stage.done:
            raise InputError(f"{stage.folder} is not a model bundle. A run leaves one in WORKDIR/model.")
        manifest = stage.manifest
        if manifest.get("bundle_format") != FORMAT:
            raise InputError(
                f"{stage.folder} is not a bundle of format {FORMAT}. Upgrade tabfraud if it is newer."
            )
        self.name: str = manifest["name"]
        self.id_column: str | None = manifest["id_column"]
        self.transform = FeatureTransform.from_json(json.loads(stage.read(TRANSFORM_FILE)))
        model = manifest["model"]
        self._scorer = load_scorer(model["file"], stage.read(model["file"]))
        self._fillers = self.transform.zero_scores() if model.get("missing_as_zero") else None

    def score(self, raw: pa.RecordBatch) -> np.ndarray:
        """Each row's probability of fraud."""
        numbers, categories = self.transform.apply(raw)
        if self._fillers is not None:
            numbers = fill_missing(numbers, self._fillers)
        return (
            expit(self._scorer.margins(numbers, categories).astype(np.float64)) if len(raw) else np.empty(0)
        )
