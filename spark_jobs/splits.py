"""Gives each event its split and its table."""

from datetime import datetime

import numpy as np
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from fraud_models.config.schema import Split
from fraud_models.errors import InputError
from spark_jobs.events import from_micros

VALID_FROM_SHARE, TEST_FROM_SHARE = 0.6, 0.8
_SAMPLED_TIMES = 100_000


def uniform(column: str, purpose: str) -> Column:
    """A number in [0, 1) that is fixed by the column's value. Unlike `rand()`, it survives a retry."""
    return F.shiftrightunsigned(F.xxhash64(column, F.lit(purpose)), 11) / 2.0**53


def default_bounds(events: DataFrame) -> tuple[datetime, datetime]:
    mature = events.where("_mature").select(F.unix_micros("_time").alias("micros"), "_key")
    times = mature.orderBy("_key").limit(_SAMPLED_TIMES).toArrow()["micros"].to_numpy()
    if not len(times):
        raise InputError(
            "No row is old enough to have a label. Shorten data.label_delay, or move data.as_of."
        )
    valid_from, test_from = np.quantile(times, [VALID_FROM_SHARE, TEST_FROM_SHARE], method="higher")
    return from_micros(int(valid_from)), from_micros(int(test_from))


def split_by_time(events: DataFrame, split: Split) -> DataFrame:
    """Rows in the gap before each boundary get no split."""
    assert split.valid_from
    assert split.test_from
    time = F.col("_time")
    return events.withColumn(
        "split",
        F.when(time >= split.test_from, "test")
        .when((time >= split.valid_from) & (time < split.test_from - split.gap), "valid")
        .when(time < split.valid_from - split.gap, "train"),
    )


def split_by_hash(events: DataFrame) -> DataFrame:
    draw = uniform("_entity", "split")
    return events.withColumn(
        "split",
        F.when(draw >= TEST_FROM_SHARE, "test").when(draw >= VALID_FROM_SHARE, "valid").otherwise("train"),
    )


def with_table(events: DataFrame, *, all_cg: bool) -> DataFrame:
    in_cg = F.lit(True) if all_cg else F.col("_cg")
    return events.withColumn(
        "_table", F.when(F.col("label").isNull(), "unlabelled").when(in_cg, "cg").otherwise("no_cg")
    )
