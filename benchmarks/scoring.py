"""Scoring with a bundle, from raw values, against LightGBM and eager PyTorch.

Both sides hold the same model and use one thread. A ratio is printed only after their results were found to agree.
Run: python -m benchmarks.scoring [trees] [networks]
"""

import ctypes
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from operator import itemgetter
from typing import Any

import lightgbm as lgb
import numpy as np
import pyarrow as pa
import torch
from lightgbm.basic import _LIB, _safe_call
from scipy.special import expit

from benchmarks.timing import compare
from benchmarks.training_step import official_twin
from fraud_models.bundle import manifest
from fraud_models.bundle.bundle import Bundle
from fraud_models.bundle.profile import Profile
from fraud_models.bundle.reasons import N_REASONS
from fraud_models.config.schema import Data
from fraud_models.data.batch import feature_matrix
from fraud_models.data.features.fit import fit_transform
from fraud_models.data.features.transform import (
    MISSING_CODE,
    OTHER_CODE,
    TRANSFORM_FILE,
    FeatureTransform,
    as_float32,
)
from fraud_models.evaluation.decisions.calibration import Calibration
from fraud_models.evaluation.decisions.policy import ByScore, policy_to_json
from fraud_models.learners.networks.architecture import architecture
from fraud_models.learners.networks.ft_transformer import FTTransformer
from fraud_models.learners.networks.objectives.supervised import Supervised
from fraud_models.learners.networks.training.export import to_onnx
from fraud_models.learners.trees.space import UNTUNED, lightgbm_parameters
from fraud_models.simulator.traffic import Traffic, simulate
from fraud_models.storage.location import to_json

N_FEATURES, N_TRAIN, N_BATCH, N_TREES = 30, 30_000, 20_000, 300
N_SMALL_BATCH, N_SINGLE, N_EXPLAINED = 100, 1000, 500
TORCH_BATCH_ROWS = (128, 1024)  # the faster counts
TREES = {  # how much we gain depends on the depth
    "depth 7": {"learning_rate": 0.03, "max_depth": 7, "min_data_in_leaf": 128},
    "depth 5": {name: value for name, value in UNTUNED.items() if name != "space"},
}

Margins = Callable[[np.ndarray, np.ndarray], np.ndarray]


class ServedLightGBM:
    """One row from a dict, with all that can be prepared made beforehand, and no check of the input.

    The columns' quantiles lie end to end on one axis, so that a single np.interp serves them all. LightGBM's C call for
    a single row then reads a buffer that is used again.
    """

    def __init__(self, booster: lgb.Booster, transform: FeatureTransform) -> None:
        numerical = transform.numerical
        self._numbers = itemgetter(*(feature.name for feature in numerical))
        self._codes = [(f.name, f.codes | {None: MISSING_CODE}) for f in transform.categorical]
        self._low, self._high = (np.array([feature.knots[end] for feature in numerical]) for end in (0, -1))
        self._offsets = np.cumsum(self._high - self._low + 1) - self._high
        self._knots = np.concatenate(
            [f.knots + shift for f, shift in zip(numerical, self._offsets, strict=True)]
        )
        self._scores = np.concatenate([feature.scores for feature in numerical])
        self._booster, row, self._score = (
            booster,
            np.empty(len(transform.names), np.float32),
            ctypes.c_double(),
        )
        self._row_numbers, self._row_codes = row[: len(numerical)], row[len(numerical) :]
        prepared, probability, float32 = ctypes.c_void_p(), 0, 0
        _safe_call(
            _LIB.LGBM_BoosterPredictForMatSingleRowFastInit(
                booster._handle,
                probability,
                0,
                -1,
                float32,
                len(row),
                b"num_threads=1",
                ctypes.byref(prepared),
            )
        )
        results = ctypes.byref(ctypes.c_int64()), ctypes.byref(self._score)
        self._predict = partial(
            _LIB.LGBM_BoosterPredictForMatSingleRowFast, prepared, ctypes.c_void_p(row.ctypes.data), *results
        )

    def score(self, row: dict[str, Any]) -> float:
        inside = np.minimum(np.maximum(np.array(self._numbers(row), np.float32), self._low), self._high)
        self._row_numbers[:] = np.interp(inside + self._offsets, self._knots, self._scores)
        self._row_codes[:] = [codes.get(row[name], OTHER_CODE) for name, codes in self._codes]
        self._predict()
        return self._score.value


def bundle_of(
    transform: FeatureTransform, file: str, content: bytes, typical: Sequence[float] = ()
) -> Bundle:
    parts = {
        TRANSFORM_FILE: transform.to_json(),
        manifest.CALIBRATION_FILE: asdict(Calibration([-1e4, 1e4], [-1e4, 1e4])),
        manifest.THRESHOLDS_FILE: policy_to_json(ByScore(0.5, 1.0)),
        manifest.PROFILE_FILE: asdict(Profile([], list(typical), 0, 0, 0)),
    }
    contents = manifest.Contents.of(
        {file: content} | {name: to_json(part) for name, part in parts.items()},
        name=file,
        id_column=None,
        inputs=[{"name": name} for name in transform.names],
        members=[{"file": file, "weight": 1.0, "missing_as_zero": False}],
        lineage={},
    )
    return Bundle(contents, threads=1)


def trees(
    transform: FeatureTransform, raw: pa.RecordBatch, label: np.ndarray, settings: dict[str, Any]
) -> tuple[Bundle, lgb.Booster]:
    numbers, codes = transform.apply(raw)
    categorical = list(range(len(transform.numerical), len(transform.names)))
    rows = lgb.Dataset(feature_matrix(numbers, codes), label, categorical_feature=categorical)
    booster = lgb.train(lightgbm_parameters(settings, seed=0, n_threads=1), rows, N_TREES)
    typical = [
        *np.nanmedian(numbers, axis=0).tolist(),
        *(int(np.bincount(each).argmax()) for each in codes.T),
    ]
    return bundle_of(transform, "model.txt", booster.model_to_string().encode(), typical), booster


def network(transform: FeatureTransform) -> tuple[Bundle, dict]:
    """Untrained, since its speed does not depend on its weights."""
    torch.manual_seed(0)
    shape = {"n_numbers": len(transform.numerical), "cardinalities": transform.cardinalities}
    model = Supervised(FTTransformer(**shape, architecture=architecture("small", paper=False))).eval()
    return bundle_of(transform, "model.onnx", to_onnx(model)), eager(model.margin)


def papers_network(transform: FeatureTransform) -> tuple[Bundle, dict]:
    """FT-base as the paper has it, against the official implementation."""
    torch.manual_seed(0)
    shape = {"n_numbers": len(transform.numerical), "cardinalities": transform.cardinalities}
    model = Supervised(FTTransformer(**shape, architecture=architecture("base", paper=True))).eval()
    twin = official_twin(model).eval()

    def margin(numbers: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
        return twin(numbers.nan_to_num(), codes).diff()[:, 0]

    return bundle_of(transform, "model.onnx", to_onnx(model)), eager(margin)


def eager(margin: Callable[[torch.Tensor, torch.Tensor], torch.Tensor]) -> dict:
    @torch.inference_mode()
    def margins(n_rows: int, numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        parts = zip(*(torch.from_numpy(x).split(n_rows) for x in (numbers, codes)), strict=True)
        return torch.cat([margin(*part) for part in parts]).numpy()

    return {f"PyTorch, {n} rows a call": partial(margins, n) for n in TORCH_BATCH_ROWS}


def measure_single_rows(name: str, bundle: Bundle, raw: pa.RecordBatch) -> None:
    seconds = []
    for row in raw[:N_SINGLE].to_pylist():
        start = time.perf_counter()
        bundle.score(row)
        seconds.append(time.perf_counter() - start)
    median, slowest = 1e3 * statistics.median(seconds), 1e3 * np.quantile(seconds, 0.99)
    verdict = "met" if median <= 1 else "missed"
    print(f"{name}, one row: median {median:.3f} ms, 99th percentile {slowest:.3f} ms; target 1 ms {verdict}")


def measure_tree_batch(
    name: str, bundle: Bundle, booster: lgb.Booster, raw: pa.RecordBatch, target: float | None
) -> None:
    """We start from a pandas frame of raw values, and LightGBM from its finished matrix."""
    frame, matrix = raw.to_pandas(), np.ascontiguousarray(feature_matrix(*bundle.transform.apply(raw)))
    ours, peer = partial(bundle.score, frame), partial(booster.predict, matrix, num_threads=1)
    np.testing.assert_allclose(ours(), peer(), rtol=1e-6)  # a bundle rounds its margins to float32
    peers = {"LightGBM on prepared features": peer}
    compare(f"{name}, {len(raw):,} rows", ours=ours, peers=peers, target=target, repeats=7)


def measure_tree_rows(name: str, bundle: Bundle, booster: lgb.Booster, raw: pa.RecordBatch) -> None:
    rows, served = raw.to_pylist(), ServedLightGBM(booster, bundle.transform)
    ours, peer = (lambda side=side: [side.score(row) for row in rows] for side in (bundle, served))
    np.testing.assert_allclose(ours(), peer(), rtol=1e-6)
    peers = {"NumPy and LightGBM's C call": peer}
    compare(f"{name}, {len(rows):,} single rows", ours=ours, peers=peers, target=2, repeats=15)


def reasons_by_definition(booster: lgb.Booster, row: np.ndarray, typical: np.ndarray) -> list[int]:
    """As docs/scoring.md has it, with LightGBM's own margins."""
    swap = np.eye(len(row), dtype=bool)
    rows = np.vstack([row, typical, np.where(swap, typical, row), np.where(swap, row, typical)])
    (own, usual), lost, gained = np.split(
        booster.predict(rows, raw_score=True, num_threads=1), [2, 2 + len(row)]
    )
    credit = (own - lost + gained - usual) / 2
    return [feature for feature in np.argsort(-credit, kind="stable")[:N_REASONS] if credit[feature] > 1e-4]


def measure_reasons(name: str, bundle: Bundle, booster: lgb.Booster, raw: pa.RecordBatch) -> None:
    """The two sides define a feature's credit differently, so each is checked against its own definition."""
    frame, matrix = raw.to_pandas(), np.ascontiguousarray(feature_matrix(*bundle.transform.apply(raw)))
    ours = partial(bundle.decide, frame, reasons=True)
    peer = partial(booster.predict, matrix, pred_contrib=True, num_threads=1)
    decided, typical = ours(), np.array(bundle.profile.typical, np.float32)
    np.testing.assert_allclose(decided["score"], expit(peer().sum(axis=1)), rtol=1e-6)
    for row, reasons in zip(matrix, decided.filter(like="reason_").to_numpy(), strict=True):
        expected = [bundle.transform.names[i] for i in reasons_by_definition(booster, row, typical)]
        assert list(filter(None, reasons)) == expected, (reasons, expected)
    peers = {"pred_contrib on prepared features": peer}
    compare(f"{name}, reasons for {len(raw):,} rows", ours=ours, peers=peers, target=2)


def measure_network(name: str, bundle: Bundle, peers: dict[str, Margins], raw: pa.RecordBatch) -> None:
    """PyTorch is given the transformed features."""
    frame, (numbers, codes) = raw.to_pandas(), bundle.transform.apply(raw)
    timed = {peer: partial(margins, numbers, codes.astype(np.int64)) for peer, margins in peers.items()}
    scores = bundle.score(frame)
    for margins in timed.values():
        np.testing.assert_allclose(scores, expit(margins()), atol=1e-4)
    np.testing.assert_allclose(scores[:50], [bundle.score(row) for row in raw[:50].to_pylist()], atol=1e-4)
    measure_single_rows(name, bundle, raw)
    compare(f"{name}, {len(raw):,} rows", ours=lambda: bundle.score(frame), peers=timed, target=2)


def measure_transform(transform: FeatureTransform, raw: pa.RecordBatch) -> None:
    columns = [(f, transform.notation.numbers(raw[f.name], f.name)) for f in transform.numerical]
    curves = [(values, np.array(f.knots), np.array(f.scores)) for f, values in columns]

    def ours() -> list[np.ndarray]:
        return [feature.apply(values) for feature, values in columns]

    def interpolated() -> list[np.ndarray]:
        return [np.interp(as_float32(values), *curve).astype(np.float32) for values, *curve in curves]

    np.testing.assert_allclose(ours(), interpolated(), atol=1e-6)
    compare(f"Quantiles, {len(raw):,} rows", ours=ours, peers={"np.interp": interpolated})


def main(parts: Sequence[str]) -> None:
    torch.set_num_threads(1)
    traffic = pa.concat_batches(simulate(Traffic(N_TRAIN + N_BATCH, N_FEATURES, fraud_rate=0.03)))
    features = traffic.select(traffic.schema.names[-N_FEATURES:])
    train, later = features[:N_TRAIN], features[N_TRAIN:]
    transform, _ = fit_transform(train, Data(source="", label="true_fraud"), typed=True)
    label = traffic["true_fraud"].to_numpy()[:N_TRAIN]
    measure_transform(transform, later)
    for shape, settings in TREES.items() if "trees" in parts else ():
        name, (bundle, booster) = f"{N_TREES} trees of {shape}", trees(transform, train, label, settings)
        measure_tree_batch(name, bundle, booster, later, target=4)
        measure_tree_batch(name, bundle, booster, later[:N_SMALL_BATCH], target=None)
        measure_tree_rows(name, bundle, booster, later[:N_SINGLE])
        measure_single_rows(name, bundle, later)
        measure_reasons(name, bundle, booster, later[:N_EXPLAINED])
    if "networks" in parts:
        measure_network("ft-small", *network(transform), later)
        measure_network("ft-base", *papers_network(transform), later[:2000])


if __name__ == "__main__":
    main(sys.argv[1:] or ["trees", "networks"])
