"""Features of a payment's own time, and of other times relative to it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fraud_models.config.schema import Data
from fraud_models.data.features.clock import DAY, HOUR, read_times
from fraud_models.data.features.fit import notation_of
from fraud_models.data.features.kinds import kind_of
from fraud_models.data.features.parsing import is_text
from fraud_models.errors import InputError

CALENDAR = ("hour of the day, in UTC", "day of the week, from Monday")
_FIRST_WEEKDAY = 3  # 1970 began on a Thursday


def calendar(time: Any) -> dict[str, Any]:
    """Of one time or of an array."""
    return dict(zip(CALENDAR, (time % DAY // HOUR, (time // DAY + _FIRST_WEEKDAY) % 7), strict=True))


def distance_name(column: str) -> str:
    return f"days since {column}"


@dataclass(frozen=True)
class OtherTimes:
    usable: list[str]
    refused: dict[str, str]  # with the reason

    @staticmethod
    def among(raw: pa.RecordBatch, time: np.ndarray, data: Data, *, typed: bool) -> "OtherTimes":
        """A time that lies after its payment, such as that of a refund, was not known when the payment was decided."""
        found, notation = OtherTimes([], {}), notation_of(data)
        for name, column in zip(raw.schema.names, raw.columns, strict=True):
            if name in data.categorical + data.numerical or kind_of(column, notation, typed=typed) != "time":
                continue
            try:
                times = read_times(
                    notation.text(column) if is_text(column.type) else column, data.time_format, name
                )
            except InputError:
                found.refused[name] = (
                    "it holds times that are written neither as ISO nor as data.time_format says"
                )
                continue
            if (times > time).any() and name not in data.known_in_advance:
                found.refused[name] = (
                    "some of its times lie after the payment. If they are known before the decision, as a card's "
                    "expiry is, list it in data.known_in_advance"
                )
            else:
                found.usable.append(name)
        return found
