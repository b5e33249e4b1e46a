"""A capped sample of the training period on the driver: its checks, and the selection model that it fits."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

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
from fraud_models.data.derived.times import distance_name
from fraud_models.data.features.hashing import NO_HASH
from fraud_models.data.features.kinds import number_among
from fraud_models.data.features.transform import MISSING_CODE, FeatureTransform
from fraud_models.data.history.settings import KEY_PREFIX, key_column
from fraud_models.data.selection.weights import Events, Selection, choose_method, fit_selection
from fraud_models.data.sources.limits import check_cell_sizes
from spark_jobs.census import Census
from spark_jobs.derive import Deriver, raw_features
from spark_jobs.events import raw_column
from spark_jobs.history import MEASURES_BYTES, MEASURES_PREFIX
from spark_jobs.splits import uniform

MAX_SAMPLE_ROWS = 650_000  # ranks are then within about 0.002
MAX_SAMPLE_BYTES = 260_000_000
_BYTES = {"boolean": 1, "float": 4, "int": 4, "smallint": 2, "tinyint": 1, "bigint": 8, "double": 8}
_BYTES_OF_TEXT, _BYTES_OF_OFFSET = 24, 4
_NESTED = ArrayType | MapType | StructType | BinaryType
MAX_MODELLED_ROWS = 250_000  # of the sample, for the selection model and the checks
_CHECKED_ROWS = 20_000
_Values = Callable[[np.ndarray], dict[str, np.ndarray]]  # from places in the sample to named columns
_LATE_SHARE = 0.2  # of the rows lie before the first value of a column that fills late


def draw_sample(events: DataFrame, n_rows: int, features: list[str], split: str = "train") -> pa.RecordBatch:
    """In `_key` order, which is random, and the same however Spark partitioned the rows."""
    kinds = {raw_column(i): events.schema[raw_column(i)].dataType for i in range(len(features))}
    widths = {column: _BYTES.get(kind.simpleString(), _BYTES_OF_TEXT) for column, kind in kinds.items()}
    width = sum((widths | _text_widths(events, features)).values())
    of_history = [column for column in events.columns if column.startswith((MEASURES_PREFIX, KEY_PREFIX))]
    width += MEASURES_BYTES * sum(column.startswith(MEASURES_PREFIX) for column in of_history)
    share = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_BYTES / max(width, 1)) / n_rows
    chosen = events.where((F.col("split") == split) & (uniform("_key", "sample") < share))
    # Of a column that can be no feature, and may be large, only the type is needed.
    raw = [F.lit(None).cast(k).alias(c) if isinstance(k, _NESTED) else c for c, k in kinds.items()]
    columns = ["_key", "label", "_table", "_blocked", "_mature", "_time", *raw, *of_history]
    columns += [column for column in ("_entity", "split", "_logged") if column in events.columns]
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


@dataclass(frozen=True)
class Sample:
    """The sampled rows that are old enough to have a label."""

    rows: pa.RecordBatch
    features: list[str]
    transform: (
        FeatureTransform  # with the features that validation leaves out, which are checked all the same
    )
    left_out: dict[str, str]  # the reason for each column that the transform does not take
    deriver: Deriver = field(default_factory=Deriver)

    @staticmethod
    def of(
        drawn: pa.RecordBatch,
        features: list[str],
        transform: FeatureTransform,
        left_out: dict[str, str],
        deriver: Deriver,
    ) -> Sample:
        return Sample(
            drawn.filter(drawn["_mature"]).slice(0, MAX_MODELLED_ROWS), features, transform, left_out, deriver
        )

    @cached_property
    def kept(self) -> FeatureTransform:
        """The transform that models get."""
        return self.transform.without(self.deriver.derivation.declined)

    def missing_shares(self) -> list[float]:
        return missing_shares(*self.kept.apply(self._raw(self.rows[:_CHECKED_ROWS])))

    def _raw(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        return self.deriver.raw(rows, self.features)

    def _column(self, name: str) -> np.ndarray:
        return self.rows[name].to_numpy(zero_copy_only=False)

    def _transformed(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The features that are checked. A derived one holds only what was known, unless its column does not."""
        transform = self.transform.without(self.deriver.derivation.names - self._columns_of_times.keys())
        numbers, codes = transform.apply(self._raw(self.rows.take(rows)))
        return dict(zip(transform.names, [*numbers.T, *codes.T], strict=True))

    @property
    def _columns_of_times(self) -> dict[str, str]:
        return {distance_name(column): column for column in self.deriver.derivation.times}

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
            matrix = feature_matrix(*self.kept.apply(self._raw(self.rows)))
            return (
                Events(matrix, self._column("_key"), self._column("_blocked")),
                table != "unlabelled",
                table == "cg",
            )

        n_numbers = len(self.kept.numerical)
        return fit_selection(
            method, allowed=allowed, blocked=blocked, draw=draw, n_numbers=n_numbers, seed=config.seed
        )

    def _contrast(
        self, ones: np.ndarray, others: np.ndarray, data: Data, values_of: _Values
    ) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray, np.ndarray]:
        """Of two sets of rows: the features that nobody vouches for, which rows are `ones`, weights and keys.

        Each set is capped on its own, so a rare one stays whole; the weights restore the proportion.
        """
        rows = np.concatenate([np.flatnonzero(side)[:_CHECKED_ROWS] for side in (ones, others)])
        weight = np.maximum(np.where(ones[rows], ones.sum(), others.sum()) / _CHECKED_ROWS, 1)
        named = ((self._columns_of_times.get(name, name), values) for name, values in values_of(rows).items())
        features = {name: values for name, values in named if name not in data.known_in_advance}
        return features, ones[rows], weight, self._column("_key")[rows]

    def _leak_findings(self, config: Config, values_of: _Values | None = None) -> list[Finding]:
        contrast = partial(self._contrast, data=config.data, values_of=values_of or self._transformed)
        label, in_cg = self._column("label"), self._column("_table") == "cg"
        blocked = self._column("_blocked") if config.data.blocked else None
        sides = sides_of_decision(blocked=blocked, labelled=~np.isnan(label), in_cg=in_cg)
        return [
            check_leaks(*contrast(label == 1, label == 0)),
            check_hindsight(*contrast(*sides), logged=blocked is not None),
        ]

    def _key_findings(self, config: Config) -> Iterator[Finding]:
        """A key of history that is no feature itself can still give a row away, by being empty."""
        for position, name in enumerate(config.data.history):
            filled = (self._column(key_column(position)) != NO_HASH).astype(int)

            def values_of(
                rows: np.ndarray, name: str = name, filled: np.ndarray = filled
            ) -> dict[str, np.ndarray]:
                return {name: filled[rows]}

            if name not in self.features and any(
                each.stops for each in self._leak_findings(config, values_of)
            ):
                yield Finding.stop(
                    "No key of history is filled after the decision",
                    f"Whether {name!r} is empty shows a row's label or its decision. Remove it from data.history or, "
                    "if it is known before the decision, add it to data.known_in_advance.",
                )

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
        findings += self._key_findings(config)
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
