"""Raw traffic as events: an id, a label, flags, and features under positional names."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import BinaryType, DoubleType, FloatType

from fraud_models.config.schema import Data
from fraud_models.config.spelling import MISSING_WORDS
from fraud_models.data.erased import Erased
from fraud_models.data.history.settings import key_column
from fraud_models.errors import InputError
from spark_jobs.read import named
from spark_jobs.roles import (
    check_roles,
    decision_role,
    flag_role,
    id_role,
    label_role,
    normal_word,
    spelled_out,
    time_role,
    trimmed,
)


def raw_column(position: int) -> str:
    return f"raw_{position}"


def raw_columns(traffic: DataFrame, data: Data, features: list[str]) -> dict[str, Column]:
    """The transform reads numbers as float32, so doubles travel as that, unless their exact value is a code."""
    doubles = {field.name for field in traffic.schema if field.dataType == DoubleType()}
    narrowed = set() if data.missing else doubles - set(data.categorical)
    return {
        raw_column(i): named(name).cast("float") if name in narrowed else named(name)
        for i, name in enumerate(features)
    }


def number_columns(data: Data) -> dict[str, str]:
    """The numbers with a role, which travel unparsed beside the features: their name here, and the user's."""
    columns = {"_amount": data.amount, "_logged": data.label_probability}
    columns |= {f"_score_{i}": name for i, name in enumerate(data.scores)}
    return {column: name for column, name in columns.items() if name}


def to_events(
    traffic: DataFrame, data: Data, features: list[str], erased: Erased, since: datetime | None = None
) -> DataFrame:
    """Checks every value of the label, the time, the flags and the id. With `since`, there may be no rows."""
    roles = {}
    if not data.outcomes:
        roles["label"] = label_role(data)
    if data.id:
        roles["id"] = id_role(traffic, data.id)
    if data.time:
        roles["_time"] = time_role(traffic, "data.time", data.time, data.time_format)
    if data.control_group:
        roles["_cg"] = flag_role("data.control_group", data.control_group)
    if data.blocked:
        roles["_blocked"] = decision_role(data, data.blocked)
    if data.as_of:  # later rows must change nothing, not even by being wrong
        traffic = traffic.where((roles["_time"].value <= data.as_of) | roles["_time"].value.isNull())
    if since:
        traffic = traffic.where((roles["_time"].value >= since) | roles["_time"].value.isNull())
    if data.id:
        traffic = _without(traffic, erased, "id", roles["id"].value)
    if data.entity:
        traffic = _without(traffic, erased, "entity", spelled_out(traffic, data.entity))
    for kind, name in data.naming.items():
        if name and traffic.schema[name].dataType == BinaryType():  # it may have been erased by its text
            traffic = _without(traffic, erased, kind, F.make_valid_utf8(named(name).cast("string")))
    if not check_roles(traffic, list(roles.values())) and not since:
        raise InputError("The table has no rows.")

    columns = {"_cg": F.lit(False), "_blocked": F.lit(False), "_time": F.lit(None).cast("timestamp")}
    columns |= {column: role.value for column, role in roles.items()}
    columns |= {column: named(name) for column, name in number_columns(data).items()}
    columns |= raw_columns(traffic, data, features)
    columns |= {key_column(i): named(name) for i, name in enumerate(data.history)}
    if data.segment:
        columns["_segment"] = F.when(~_is_missing(named(data.segment)), trimmed(named(data.segment)))
    if data.entity:
        entity = spelled_out(traffic, data.entity)
        columns["_entity"] = F.when(~_is_missing(entity), F.xxhash64(trimmed(entity)))
    return traffic.select(*(value.alias(column) for column, value in columns.items()))


def _without(traffic: DataFrame, erased: Erased, kind: str, column: Column) -> DataFrame:
    if not erased.hashes[kind]:
        return traffic

    def is_erased(texts: pa.Array) -> pa.Array:
        return erased.holds(kind, texts)

    whole = F.when(column.cast("string").contains("E"), column.try_cast("long"))  # a float, as Java spells it
    is_float = isinstance(traffic.select(column).schema[0].dataType, DoubleType | FloatType)
    text = F.coalesce(whole.cast("string"), column.cast("string")) if is_float else column.cast("string")
    # Hashing is slow, so the few values that match are found once, and not in every pass.
    matches = F.arrow_udf(is_erased, "boolean")("_erased")  # type: ignore[call-overload]
    found = traffic.select(text.alias("_erased")).where(matches).distinct().persist()
    return traffic.join(F.broadcast(found), text == found["_erased"], "left_anti")


def _is_missing(column: Column) -> Column:
    return normal_word(column).isin(*MISSING_WORDS)


def from_micros(micros: int) -> datetime:
    """Times reach the driver as numbers, because pyspark would give them in the machine's own zone."""
    return datetime.fromtimestamp(micros // 10**6, UTC).replace(microsecond=micros % 10**6)


def latest_time(events: DataFrame) -> datetime:
    latest = from_micros(events.agg(F.max(F.unix_micros("_time"))).collect()[0][0])
    if latest > datetime.now(UTC) + timedelta(days=1):
        raise InputError(
            f"data.time holds {latest:%Y-%m-%d}, which is in the future, so the latest row cannot say how old "
            "the labels are. Correct it, or set data.as_of."
        )
    return latest
