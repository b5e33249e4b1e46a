"""How a job tells the command that started it what is going on.

A job prints marked lines. They read well in an engine's own log, and `tabfraud` turns them into
progress bars and messages.
"""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

_MARK = "[tabfraud]"
_LINE = re.compile(rf"{re.escape(_MARK)} (progress|note|warning|error|deadline): (.*)")
_show: ContextVar[Callable[[str, str], None] | None] = ContextVar("show", default=None)
_title: ContextVar[str | None] = ContextVar("title", default=None)


def say(kind: str, text: str) -> None:
    """`kind` is "note", "warning", "error" or "deadline"."""
    if show := _show.get():
        show(kind, text)
    else:
        print(f"{_MARK} {kind}: {json.dumps(text, ensure_ascii=False)}", flush=True)


def stop_at(moment: float) -> None:
    """Asks the command to stop this job if it still runs then, as by `time.time`."""
    say("deadline", str(moment))


@contextmanager
def shown_by(show: Callable[[str, str], None]) -> Iterator[None]:
    """For the command's own process, whose lines no supervisor reads."""
    with _show.set(show):
        yield


@contextmanager
def titled(title: str) -> Iterator[None]:
    """Names every meter within, for work that does not know which model it serves."""
    with _title.set(title):
        yield


class Meter:
    """Counts work done, and prints it at most once a second."""

    def __init__(self, task: str, total: int, done: int = 0) -> None:
        self._task, self._total, self._done, self._printed_at = _title.get() or task, total, done, -1.0
        self.advance(0)

    def advance(self, steps: int = 1) -> None:
        self._done = min(self._done + steps, self._total)
        if self._done == self._total or time.monotonic() - self._printed_at >= 1:
            self._printed_at = time.monotonic()
            print(f"{_MARK} progress: {self._task} {self._done}/{self._total}", flush=True)

    def finish(self) -> None:
        if self._done < self._total:
            self.advance(self._total)


@dataclass(frozen=True)
class Event:
    kind: str
    text: str
    done: int = 0
    total: int = 0


def parse(line: str) -> Event | None:
    match = _LINE.search(line)
    if not match:
        return None
    if match[1] != "progress":
        return Event(match[1], json.JSONDecoder(strict=False).raw_decode(match[2])[0])
    step = re.match(r"(.*) (\d+)/(\d+)", match[2])
    return Event("progress", step[1], int(step[2]), int(step[3])) if step else None
