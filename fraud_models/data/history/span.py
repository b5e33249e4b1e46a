"""The stretch of time that a log covers, and the warnings when history falls short of the rows to be scored."""

import warnings
from dataclasses import dataclass, replace

import numpy as np

from fraud_models.data.features.clock import DAY, HOUR, shown
from fraud_models.errors import HistoryWarning

_LATEST_ROWS = 10_000
_ENOUGH_PAST = 30 * DAY


@dataclass(frozen=True)
class Span:
    """Of the log that a set of tables was built from."""

    first: float
    until: float  # the time as of which it is whole
    stale_after: float = HOUR  # a silence this long is taken to mean that payments are missing

    def with_pauses_of(self, times: np.ndarray) -> "Span":
        """`times` are those of the log's rows, or of a sample of them."""
        longest_pause = np.diff(np.sort(times)[-_LATEST_ROWS:]).max(initial=0)
        return replace(self, stale_after=max(2 * float(longest_pause), HOUR))

    def warn_of_table(self, first: float, last: float, first_row: float, last_row: float) -> None:
        """From the first and last times of a history table, and of the rows that are scored with it."""
        if last_row > last + self.stale_after:
            warn(
                f"The history table ends at {shown(last)}, long before some of the scored rows. Those see none of "
                "the payments since. Give a table that holds them too."
            )
        needed = min(_ENOUGH_PAST, (self.until - self.first) / 4)
        if first > self.first + self.stale_after and first_row < first + needed:
            warn(
                f"The history table begins only at {shown(first)}, so keys look newer than they are. Give the "
                f"model the log since {shown(self.first)}, or at least {needed / DAY:.1f} days before each scored row."
            )


def warn_of_no_labels() -> None:
    warn(
        "The history table gives no label at all, so no key has a known fraud. Give it the labels that you have."
    )


def warn(message: str) -> None:
    warnings.warn(message, HistoryWarning, stacklevel=2)
