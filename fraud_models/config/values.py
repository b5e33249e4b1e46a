"""The kinds of value that the configuration's keys take, and the base of its sections."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

_UNITS = {"d": "days", "h": "hours", "m": "minutes", "s": "seconds"}


def _duration(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if value == "0":
        return timedelta()
    for letter, unit in _UNITS.items():
        if match := re.fullmatch(rf"(\d+(?:\.\d+)?) ?(?:{letter}|{unit}?)", value):
            return timedelta(**{unit: float(match[1])})
    raise ValueError("give a number and a unit, such as 7d, 12h or 30m")


def _instant(value: Any) -> datetime:
    try:
        moment = datetime.fromisoformat(str(value))
    except ValueError:
        raise ValueError("give an ISO date or time, such as 2024-05-01 or 2024-05-01T12:00+02:00") from None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def listed(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list | tuple) else [value]) if item is not None]


Duration = Annotated[timedelta, BeforeValidator(_duration)]
Instant = Annotated[datetime, BeforeValidator(_instant)]
Texts = Annotated[tuple[str, ...], BeforeValidator(listed)]
Count = Annotated[int, Field(ge=1)]
Share = Annotated[float, Field(gt=0, le=1)]
Money = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)
