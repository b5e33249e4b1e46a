"""Times and ids mean the same in a single row as in a column, and times the same as in Spark."""

from datetime import date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fraud_models import InputError
from fraud_models.data.features.clock import read_time, read_times
from fraud_models.data.features.hashing import NO_HASH, Hasher
from fraud_models.data.features.parsing import Notation

TEXTS = {
    None: [
        *(
            "2024-03-05",
            "2024-03-05 09:30",
            "2024-03-05T09:30:07.25Z",
            "2024-03-05 09:30:07+02:00",
            " 2024/3/5 9:30 ",
        ),
        *("2024-03-05 09:30:07 UTC", "2024-03-05 09:30:07.123456789", "2024-03-05 09:30:07 Europe/Paris"),
        *("2024-03-05T09:30:07-0330", "2024-3-5 9:30:07+2"),
    ],
    "d/M/yyyy H:mm": ["5/3/2024 9:30", "25/12/2024 23:05"],
    "M/d/yy h:mm:ss a": ["3/5/24 9:30:07 PM", "12/25/75 12:00:00 AM"],
    "dd-MMM-yyyy'T'HH:mm:ss.SSSXXX": ["05-Mar-2024T09:30:07.250+01:00"],
    "yyyyMMdd": ["20240305"],
    "seconds": ["1709631007", "1709631007.25", "0", "1.7e9"],
    "milliseconds": ["1709631007251"],
    "days": ["12.3"],
}


def test_spark_reads_the_same_times(spark):
    from pyspark.sql import functions as F

    from spark_jobs.roles import time_role

    for time_format, texts in TEXTS.items():
        frame = spark.createDataFrame(pa.table({"t": texts}))
        expected = (
            frame.select(F.unix_micros(time_role(frame, "", "t", time_format).value)).toArrow()[0].to_pylist()
        )
        assert read_times(pa.array(texts), time_format, "t").tolist() == expected, time_format


def test_every_type_of_time_is_read_alike():
    stamp = pd.Timestamp("2024-03-05")
    values = [
        stamp,
        stamp.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        stamp.to_datetime64(),
        date(2024, 3, 5),
    ]
    for value in (*values, datetime(2024, 3, 5), "2024-03-05"):
        assert (
            read_time(value, "d/M/yyyy", "t")
            == read_times(pa.array([value]), "d/M/yyyy", "t")[0]
            == stamp.value // 1000
        )
    assert np.isnan([read_time(value, None, "t") for value in (None, pd.NaT, np.nan, " ", pd.NA)]).all()


@pytest.mark.parametrize(
    "value", ["5/3/2024", "yesterday", 1709631007, "2024-13-01", "2024-03-05 09:30 Nowhere"]
)
def test_what_is_no_time_is_refused_by_its_column(value):
    with pytest.raises(InputError, match="Column 'ts' holds times"):
        read_time(value, None, "ts")


def test_a_single_id_hashes_as_it_does_in_a_column():
    hasher, rng = Hasher(Notation(missing=("-1", "Unknown")), salt=3), np.random.default_rng(0)
    pieces = [
        "0",
        "1",
        "7",
        ".",
        "-",
        " ",
        "\u00a0",
        "a",
        "é",
        "N",
        "/",
        "yes",
        "None",
        "na",
        "?",
        "unknown",
        "\n",
    ]
    texts = ["".join(rng.choice(pieces, rng.integers(1, 4))) for _ in range(2000)]
    assert [hasher.value(text, "k") for text in texts] == hasher.column(pa.array(texts), "k").tolist()
    assert (
        len({hasher.value(each, "k") for each in (7, np.int16(7), 7.0, "007", " 7.0", Decimal("7.00"))}) == 1
    )
    assert {hasher.value(each, "k") for each in (None, np.nan, -1, "", pd.NA)} == {NO_HASH}
    assert hasher.value(7, "k") != Hasher(Notation(), salt=4).value(7, "k")
