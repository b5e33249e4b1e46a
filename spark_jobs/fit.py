"""Fits the transform and the selection model on the driver, from a capped sample of the training period."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, BinaryType, MapType, StructType

from fraud_models.config.schema import Config, Data
from fraud_models.data.batch import feature_matrix, missing_shares
from fraud_models.data.checks.features import check_codes, check_leaks, check_random_cg
from fraud_models.data.checks.finding import Finding
from fraud_models.data.checks.hindsight import check_hindsight, sides_of_decision
from fraud_models.data.features.fit import fit_transform
from fraud_models.data.features.kinds import number_among
from fraud_models.data.features.transform import MISSING_CODE, FeatureTransform
from fraud_models.data.selection.weights import Events, Selection, choose_method, fit_selection
from fraud_models.data.sources.limits import check_cell_sizes
from spark_jobs.census import Census
from spark_jobs.events import raw_column
from spark_jobs.splits import uniform

MAX_SAMPLE_ROWS = 650_000  # ranks are then within about 0.002
MAX_SAMPLE_BYTES = 260_000_000
_BYTES = {"boolean": 1, "float": 4, "int": 4, "smallint": 2, "tinyint": 1, "bigint": 8, "double": 8}
_BYTES_OF_TEXT, _BYTES_OF_OFFSET = 24, 4
_NESTED = ArrayType | MapType | StructType | BinaryType
MAX_MODELLED_ROWS = 250_000  # of the sample, for the selection model and the checks
_CHECKED_ROWS = 20_000
_LATE_SHARE = 0.2  # of the rows lie before the first value of a column that fills late


def draw_sample(events: DataFrame, n_train: int, features: list[str]) -> pa.RecordBatch:
    """In `_key` order, which is random, and the same however Spark partitioned the rows."""
    kinds = {raw_column(i): events.schema[raw_column(i)].dataType for i in range(len(features))}
    widths = {column: _BYTES.get(kind.simpleString(), _BYTES_OF_TEXT) for column, kind in kinds.items()}
    width = sum((widths | _text_widths(events, features)).values())
    share = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_BYTES / max(width, 1)) / n_train
    chosen = events.where((F.col("split") == "train") & (uniform("_key", "sample") < share))
    # Of a column that can be no feature, and may be large, only the type is needed.
    raw = [F.lit(None).cast(k).alias(c) if isinstance(k, _NESTED) else c for c, k in kinds.items()]
    columns = ["_key", "label", "_table", "_blocked", "_mature", "_time", *raw]
    return chosen.select(*columns).toArrow().sort_by("_key").combine_chunks().to_batches()[0]


def _text_widths(events: DataFrame, features: list[str]) -> dict[str, float]:
    """The bytes that a training row's cell needs, in each column of text."""
    names = {raw_column(i): name for i, name in enumerate(features)}
    texts = [column for column, kind in events.dtypes if column in names and kind == "string"]
    if not texts:
        return {}
    sizes = events.select("split", F.array(*(F.octet_length(column) for column in texts)).alias("sizes"))
    cells = sizes.select("split", F.posexplode("sizes"))
    in_training = F.avg(F.when(F.col("split") == "train", F.coalesce("col", F.lit(0))))
    found = cells.groupBy("pos").agg(F.max("col"), in_training).collect()
    check_cell_sizes({names[texts[i]]: longest or 0 for i, longest, _ in found})
    return {texts[i]: max(mean + _BYTES_OF_OFFSET, _BYTES_OF_TEXT) for i, _, mean in found}


def hashable_columns(events: DataFrame) -> list[str]:
    """All but those that can be no feature."""
    return [field.name for field in events.schema if not isinstance(field.dataType, _NESTED)]


def raw_features(events: pa.RecordBatch, features: list[str]) -> pa.RecordBatch:
    """The features under the user's names."""
    return pa.record_batch(
        {
            name: events[raw_column(i)]
            for i, name in enumerate(features)
            if raw_column(i) in events.schema.names
        }
    )


@dataclass(frozen=True)
class Sample:
    """The sampled rows that are old enough to have a label."""

    rows: pa.RecordBatch
    features: list[str]
    transform: FeatureTransform
    left_out: dict[str, str]  # the reason for each column that the transform does not take

    @staticmethod
    def draw(events: DataFrame, census: Census, data: Data, features: list[str], *, typed: bool) -> "Sample":
        """The transform is fitted on the younger rows too."""
        drawn = draw_sample(events, census.count(split="train"), features)
        transform, left_out = fit_transform(raw_features(drawn, features), data, typed=typed)
        return Sample.of(drawn, features, transform, left_out)

    @staticmethod
    def of(
        drawn: pa.RecordBatch, features: list[str], transform: FeatureTransform, left_out: dict[str, str]
    ) -> "Sample":
        return Sample(
            drawn.filter(drawn["_mature"]).slice(0, MAX_MODELLED_ROWS), features, transform, left_out
        )

    def missing_shares(self) -> list[float]:
        return missing_shares(*self.transform.apply(raw_features(self.rows[:_CHECKED_ROWS], self.features)))

    def _column(self, name: str) -> np.ndarray:
        return self.rows[name].to_numpy(zero_copy_only=False)

    def _transformed(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        numbers, codes = self.transform.apply(raw_features(self.rows.take(rows), self.features))
        return dict(zip(self.transform.names, [*numbers.T, *codes.T], strict=True))

    def selection(self, census: Census, config: Config) -> Selection:
        allowed, blocked = census.tallies("train")
        data = config.data
        method = choose_method(
            allowed + blocked,
            logged=bool(data.label_probability),
            decision=bool(data.blocked),
            paper=config.paper,
        )
        table = self._column("_table")

        def draw() -> tuple[Events, np.ndarray, np.ndarray]:
            matrix = feature_matrix(*self.transform.apply(raw_features(self.rows, self.features)))
            return (
                Events(matrix, self._column("_key"), self._column("_blocked")),
                table != "unlabelled",
                table == "cg",
            )

        n_numbers = len(self.transform.numerical)
        return fit_selection(
            method, allowed=allowed, blocked=blocked, draw=draw, n_numbers=n_numbers, seed=config.seed
        )

    def _contrast(
        self, ones: np.ndarray, others: np.ndarray, data: Data
    ) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray, np.ndarray]:
        """Of two sets of rows: the features that nobody vouches for, which rows are `ones`, weights and keys.

        Each set is capped on its own, so a rare one stays whole; the weights restore the proportion.
        """
        rows = np.concatenate([np.flatnonzero(side)[:_CHECKED_ROWS] for side in (ones, others)])
        weight = np.maximum(np.where(ones[rows], ones.sum(), others.sum()) / _CHECKED_ROWS, 1)
        features = {k: v for k, v in self._transformed(rows).items() if k not in data.known_in_advance}
        return features, ones[rows], weight, self._column("_key")[rows]

    def _leak_findings(self, config: Config) -> list[Finding]:
        label, in_cg = self._column("label"), self._column("_table") == "cg"
        blocked = self._column("_blocked") if config.data.blocked else None
        sides = sides_of_decision(blocked=blocked, labelled=~np.isnan(label), in_cg=in_cg)
        return [
            check_leaks(*self._contrast(label == 1, label == 0, config.data)),
            check_hindsight(*self._contrast(*sides, config.data), logged=blocked is not None),
        ]

    def findings_since(self, earlier: FeatureTransform, config: Config) -> list[Finding]:
        """What stops a run in the columns that `earlier` lacks or that fill late, on the rows since they filled."""
        head, transform, findings = self.rows[:_CHECKED_ROWS], self.transform, []
        time = self._column("_time")[: len(head)] if config.data.time else None
        for name, values in self._transformed(np.arange(len(head))).items():
            filled = ~np.isnan(values) if values.dtype.kind == "f" else values != MISSING_CODE
            since = time[filled].min() if time is not None and filled.any() else None
            if name not in earlier.names or (since is not None and np.mean(time < since) > _LATE_SHARE):
                alone = replace(
                    transform,
                    numerical=[feature for feature in transform.numerical if feature.name == name],
                    categorical=[feature for feature in transform.categorical if feature.name == name],
                )
                rows = self.rows if since is None else self.rows.filter(self._column("_time") >= since)
                findings += replace(self, rows=rows, transform=alone)._leak_findings(config)
        return [finding for finding in findings if finding.stops]

    def findings(self, config: Config) -> list[Finding]:
        findings, in_cg = self._leak_findings(config), self._column("_table") == "cg"
        if not any(finding.stops for finding in findings):
            findings += self.findings_since(self.transform, config)
        if config.data.control_group and not config.data.label_probability:
            rows = np.concatenate([np.flatnonzero(side)[:_CHECKED_ROWS] for side in (in_cg, ~in_cg)])
            columns = {repr(name): values for name, values in self._transformed(rows).items()}
            if config.data.blocked:
                columns["the decision"] = self._column("_blocked")[rows].astype(int)
            if config.data.time:
                columns["time"] = self._column("_time")[rows].astype(float)
            findings.append(check_random_cg(columns, in_cg[rows]))
        raw, notation = raw_features(self.rows[:_CHECKED_ROWS], self.features), self.transform.notation
        unasked = (
            each.name for each in self.transform.categorical if each.name not in config.data.categorical
        )
        examples = {name: value for name in unasked if (value := number_among(raw[name], notation))}
        return [*findings, check_codes(examples)]
