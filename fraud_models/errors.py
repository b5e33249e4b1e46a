"""The errors that end a command with a message instead of a traceback."""

import difflib
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any


class TabfraudError(Exception):
    """A failure that the message explains in full."""

    exit_status = 1


class InputError(TabfraudError, ValueError):
    """The configuration or the data is at fault. The message names the cause and the fix."""

    exit_status = 2


class StoreError(TabfraudError):
    """A model's history store is missing, empty or out of reach, so nothing was scored or recorded."""


class HistoryWarning(UserWarning):
    """Rows were scored, but payments seem to be missing from their history."""


def explained(error: BaseException) -> TabfraudError | None:
    """Our own errors, what the small install lacks, and a full disk, which each library reports in its own way."""
    if isinstance(error, TabfraudError):
        return error
    if isinstance(error, ModuleNotFoundError) and not find_spec("pyspark"):
        return InputError(
            f"This needs the package {error.name}, which the install for scoring leaves out. Install that, or all "
            "of tabfraud."
        )
    if full := re.search("No space left on device|Disk quota exceeded", str(error)):
        return TabfraudError(
            f"A disk is full ({full[0]}): that of the work directory, of the output or of temporary files. "
            "Finished work and earlier results are kept. Free some space, and run the same command again."
        )
    return None


@contextmanager
def exit_on_fault(show: Callable[[str], None]) -> Iterator[None]:
    """Any other error is a bug, and keeps its traceback."""
    try:
        yield
    except Exception as error:
        if not (fault := explained(error)) and not isinstance(error, OSError):
            raise
        show(str(fault or error))
        sys.exit(fault.exit_status if fault else 1)


@contextmanager
def showing_history_warnings(show: Callable[[str], None]) -> Iterator[None]:
    """For a command: each one once, and without Python's line of source."""
    shown, usual = set(), warnings.showwarning

    def show_once(message: Warning | str, category: type[Warning], *rest: Any) -> None:
        if category is not HistoryWarning:
            usual(message, category, *rest)
        elif str(message) not in shown:
            shown.add(str(message))
            show(str(message))

    with warnings.catch_warnings(action="always", category=HistoryWarning):
        warnings.showwarning = show_once  # type: ignore[assignment]
        yield


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else the first few of them."""
    by_lowercase = {name.lower(): name for name in known}
    if nearest := difflib.get_close_matches(wrong.lower(), by_lowercase, n=1):
        return f" Did you mean {by_lowercase[nearest[0]]!r}?"
    names = list(by_lowercase.values())
    return f" Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}"
