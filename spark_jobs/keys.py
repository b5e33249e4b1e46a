"""What identifies an event, and the hash by which it is sampled and ordered."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from fraud_models.config.schema import Data
from fraud_models.config.spelling import FALSE_WORDS, MISSING_WORDS, TRUE_WORDS, duplicate_ids
from fraud_models.data.history.settings import KEY_PREFIX
from fraud_models.errors import InputError


def repeated_ids(events: DataFrame, data: Data) -> int:
    if not data.id:
        return 0
    repeats = events.groupBy("id").count().where(F.col("count") > 1)
    n_repeated, example = repeats.agg(F.count("*"), F.min("id")).collect()[0]
    if n_repeated and data.duplicate_ids == "refuse":
        raise InputError(duplicate_ids(data.id, f"{n_repeated:,}", example))
    return n_repeated


def with_keys(events: DataFrame, data: Data) -> DataFrame:
    """Adds `_key`, the hash by which rows are sampled and ordered, and an `id` where there is none.

    Without distinct ids a row is known by its content and, among equal rows, a number. Neither the order of
    the source nor its format changes that.
    """
    distinct_ids = data.id and data.duplicate_ids == "refuse"
    if distinct_ids:
        identity = F.col("id").cast("string")
    else:
        columns = [
            column
            for column in events.columns
            if column.startswith(("raw_", KEY_PREFIX)) or column in ("id", "_time")
        ]
        entity_hash = ["_entity"] * ("_entity" in events.columns)
        content = F.xxhash64(_plain(columns), *entity_hash)
        others = [column for column in events.columns if column not in columns]
        nth = F.row_number().over(Window.partitionBy("_content").orderBy(*others))
        events = events.withColumn("_content", content)
        identity = F.concat_ws("-", F.lpad(F.hex("_content"), 16, "0"), nth.cast("string"))
    keyed = events.withColumn("_identity", identity).withColumn("_key", F.xxhash64("_identity"))
    if "id" not in events.columns:
        keyed = keyed.withColumn("id", F.col("_identity"))
    entity = F.coalesce("_entity", "_key") if "_entity" in events.columns else F.col("_key")
    keyed = keyed.withColumn("_entity", entity).drop("_content", "_identity")
    # Unless the rows are persisted, every pass repeats a shuffle.
    return keyed.persist() if data.outcomes or not distinct_ids else keyed


def repeated_rows(keyed: DataFrame) -> int:
    """Copies beyond the first, given derived ids."""
    return keyed.where(~F.col("id").endswith("-1")).count()


def _plain(columns: list[str]) -> Column:
    """The cells as an array of texts that no format changes. An expression for each would take minutes to compile."""

    def digit(word: Column) -> Column:
        known = F.when(word.isin(*TRUE_WORDS), "1").when(word.isin(*FALSE_WORDS), "0")
        return known.when(word.isin(*MISSING_WORDS), "").otherwise(word)

    words = F.array(*(F.lower(F.trim(F.col(column).cast("string"))) for column in columns))
    return F.transform(
        F.transform(words, digit),
        lambda word: F.coalesce(word.try_cast("float").cast("string"), word, F.lit("")),
    )
