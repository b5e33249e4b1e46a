"""The errors that end a command with a message instead of a traceback."""

import difflib
from collections.abc import Iterable


class TabfraudError(Exception):
    """A failure that the message explains in full."""

    exit_status = 1


class InputError(TabfraudError, ValueError):
    """The configuration or the data is at fault. The message names the cause and the fix."""

    exit_status = 2


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else the first few of them."""
    by_lowercase = {name.lower(): name for name in known}
    if nearest := difflib.get_close_matches(wrong.lower(), by_lowercase, n=1):
        return f" Did you mean {by_lowercase[nearest[0]]!r}?"
    names = list(by_lowercase.values())
    return f" Choose from: {', '.join(names[:20])}{', ...' if len(names) > 20 else '.'}"
