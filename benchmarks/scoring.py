"""Scoring with a bundle against the usual stack: pandas, scikit-learn, then LightGBM or eager PyTorch.

Both sides hold the same model and use one thread. Run: python -m benchmarks.scoring
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

import lightgbm as lgb
import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from scipy.special import expit
from sklearn.preprocessing import QuantileTransformer

from benchmarks.timing import compare
from benchmarks.training_step import official_twin
from fraud_models.bundle import manifest
from fraud_models.bundle.bundle import Bundle
from fraud_models.bundle.profile import Profile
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
from fraud_models.simulator.traffic import Traffic, simulate
from fraud_models.storage.location import to_json

N_FEATURES, N_TRAIN, N_BATCH, N_SINGLE, N_TREES = 30, 30_000, 20_000, 200, 300
TORCH_BATCH_ROWS = (128, 1024)  # the faster counts

Margins = Callable[[np.ndarray, np.ndarray], np.ndarray]


class UsualStack:
    def __init__(self, train: pd.DataFrame, transform: FeatureTransform) -> None:
        self._numerical = [feature.name for feature in transform.numerical]
        self._quantiles = QuantileTransformer(output_distribution="normal", subsample=None)
        self._quantiles.fit(train[self._numerical].to_numpy(float))
        # scikit-learn sends each column's extremes to 5.2, where the model saw their mid-rank.
        self._ends = [[feature.scores[end] for feature in transform.numerical] for end in (0, -1)]
        self._codes = {
            feature.name: {True: feature.codes["1"], False: feature.codes["0"]}
            if "1" in feature.codes
            else feature.codes
            for feature in transform.categorical
        }
        self._codes = {name: pd.Series(codes | {None: MISSING_CODE}) for name, codes in self._codes.items()}

    def score(self, margins: Margins, frame: pd.DataFrame) -> np.ndarray:
        numbers = self._quantiles.transform(frame[self._numerical].to_numpy(float)).clip(*self._ends)
        codes = [frame[name].map(known).to_numpy() for name, known in self._codes.items()]
        codes = np.nan_to_num(np.column_stack(codes), nan=OTHER_CODE)
        return expit(margins(numbers.astype(np.float32), codes.astype(np.int64)))


def bundle_of(transform: FeatureTransform, file: str, content: bytes) -> Bundle:
    parts = {
        TRANSFORM_FILE: transform.to_json(),
        manifest.CALIBRATION_FILE: asdict(Calibration([-1e4, 1e4], [-1e4, 1e4])),
        manifest.THRESHOLDS_FILE: policy_to_json(ByScore(0.5, 1.0)),
        manifest.PROFILE_FILE: asdict(Profile([], [], 0, 0, 0)),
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


def trees(transform: FeatureTransform, raw: pa.RecordBatch, label: np.ndarray) -> tuple[Bundle, dict]:
    categorical = list(range(len(transform.numerical), len(transform.names)))
    rows = lgb.Dataset(feature_matrix(*transform.apply(raw)), label, categorical_feature=categorical)
    settings = {"objective": "binary", "learning_rate": 0.03, "max_depth": 7, "min_data_in_leaf": 128}
    booster = lgb.train(settings | {"num_leaves": 128, "num_threads": 1, "verbosity": -1}, rows, N_TREES)

    def margins(numbers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return booster.predict(feature_matrix(numbers, codes), raw_score=True, num_threads=1)

    return bundle_of(transform, "model.txt", booster.model_to_string().encode()), {"LightGBM": margins}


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


def check_agreement(bundle: Bundle, stack: UsualStack, margins: Margins, raw: pa.RecordBatch) -> None:
    """Exactly on the same features. From raw values only nearly, since the two place their quantiles apart."""
    ours, (numbers, codes) = bundle.score(raw), bundle.transform.apply(raw)
    np.testing.assert_allclose(ours, expit(margins(numbers, codes.astype(np.int64))), atol=1e-4)
    np.testing.assert_allclose(ours[:50], [bundle.score(row) for row in raw[:50].to_pylist()], atol=1e-4)
    gap = np.abs(ours - stack.score(margins, raw.to_pandas())).mean()
    assert gap < 1e-3, gap
    print(f"Agreement: 1e-4 on the same features; a mean gap of {gap:.0e} from raw values")


def measure(
    name: str, bundle: Bundle, stack: UsualStack, peers: dict, raw: pa.RecordBatch, target: float
) -> None:
    peer_name, margins = next(iter(peers.items()))
    check_agreement(bundle, stack, margins, raw[:2000])
    rows, frame, seconds = raw[:N_SINGLE].to_pylist(), raw.to_pandas(), []

    def one_by_one() -> None:
        for row in rows:
            start = time.perf_counter()
            bundle.score(row)
            seconds.append(time.perf_counter() - start)

    usual = {peer_name.split(",")[0]: lambda: [stack.score(margins, pd.DataFrame([row])) for row in rows]}
    compare(f"{name}, {N_SINGLE} single rows", ours=one_by_one, peers=usual, target=3)
    median, slowest = 1e3 * statistics.median(seconds), 1e3 * np.quantile(seconds, 0.99)
    verdict = "met" if median <= 1 else "missed"
    print(f"{name}, one row: median {median:.3f} ms, 99th percentile {slowest:.3f} ms; target 1 ms {verdict}")
    usual = {peer: partial(stack.score, margins, frame) for peer, margins in peers.items()}
    compare(
        f"{name}, {len(raw):,} rows", ours=lambda: bundle.score(frame), peers=usual, target=target, repeats=7
    )


def measure_transform(transform: FeatureTransform, raw: pa.RecordBatch) -> None:
    columns = [(f, transform.notation.numbers(raw[f.name], f.name)) for f in transform.numerical]
    curves = [(values, np.array(f.knots), np.array(f.scores)) for f, values in columns]

    def ours() -> list[np.ndarray]:
        return [feature.apply(values) for feature, values in columns]

    def interpolated() -> list[np.ndarray]:
        return [np.interp(as_float32(values), *curve).astype(np.float32) for values, *curve in curves]

    np.testing.assert_allclose(ours(), interpolated(), atol=1e-6)
    compare(f"Quantiles, {len(raw):,} rows", ours=ours, peers={"np.interp": interpolated})


def main() -> None:
    torch.set_num_threads(1)
    traffic = pa.concat_batches(simulate(Traffic(N_TRAIN + N_BATCH, N_FEATURES, fraud_rate=0.03)))
    features = traffic.select(traffic.schema.names[-N_FEATURES:])
    train, later = features[:N_TRAIN], features[N_TRAIN:]
    transform, _ = fit_transform(train, Data(source="", label="true_fraud"), typed=True)
    stack = UsualStack(train.to_pandas(), transform)
    measure_transform(transform, later)
    bundle, peers = trees(transform, train, traffic["true_fraud"].to_numpy()[:N_TRAIN])
    measure(f"{N_TREES} trees", bundle, stack, peers, later, target=4)
    bundle, peers = network(transform)
    measure("ft-small", bundle, stack, peers, later, target=2)
    bundle, peers = papers_network(transform)
    measure("ft-base", bundle, stack, peers, later[:2000], target=2)


if __name__ == "__main__":
    main()
