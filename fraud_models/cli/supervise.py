"""Runs a Spark or Ray job as a child process: its log goes to a file, and its progress to the terminal."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn

from fraud_models.cli.terminal import console, show, show_said
from fraud_models.errors import InputError, TabfraudError
from fraud_models.job import GRACE_SECONDS, SUPERVISED
from fraud_models.progress import Event, parse
from fraud_models.storage.lock import Hold

# In a PySpark shell or script these name the caller's own session, which a job would take over and then stop.
_CALLERS_SPARK = ("PYSPARK_GATEWAY_PORT", "PYSPARK_GATEWAY_SECRET")
_STOPPING_SECONDS = 2  # of a job whose time is up


class OutOfTimeError(TabfraudError):
    """A job was stopped at its deadline. Its finished work is kept."""


@dataclass(frozen=True)
class Deadline:
    at: float  # as by `time.time`. The job may name another
    slack: float  # the seconds by which it may overrun either


class _Alarm(ExitStack):
    """Interrupts a job as Ctrl-C does, and kills it if that is not enough."""

    def __init__(self, job: subprocess.Popen) -> None:
        super().__init__()
        self._job, self.has_rung = job, False

    def set(self, moment: float) -> None:
        if not self.has_rung:
            self.close()
            for later, signal_ in ((0, signal.SIGINT), (_STOPPING_SECONDS, signal.SIGKILL)):
                (timer := threading.Timer(moment + later - time.time(), self._ring, [signal_])).start()
                self.callback(timer.cancel)

    def _ring(self, signal_: int) -> None:
        self.has_rung = True
        with suppress(ProcessLookupError, PermissionError):
            (os.killpg if signal_ == signal.SIGKILL else os.kill)(self._job.pid, signal_)


def supervise(
    module: str, arguments: Sequence[str], log_file: Path, hold: Hold, deadline: Deadline | None = None
) -> None:
    """Returns, or raises, only once the job and its engine have gone. The job holds the lock too."""
    if deadline and time.time() > deadline.at + deadline.slack:
        raise OutOfTimeError(module)
    if not deadline:
        return _supervise(module, arguments, log_file, hold, None, {})
    with TemporaryDirectory(
        prefix="job-", ignore_cleanup_errors=True
    ) as scratch:  # a stopped job cannot tidy up
        return _supervise(module, arguments, log_file, hold, deadline, {"TMPDIR": scratch})


def _supervise(
    module: str,
    arguments: Sequence[str],
    log_file: Path,
    hold: Hold,
    deadline: Deadline | None,
    variables: dict[str, str],
) -> None:
    log_file.parent.mkdir(parents=True, exist_ok=True)
    job = subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={k: v for k, v in os.environ.items() if k not in _CALLERS_SPARK}
        | {SUPERVISED: hold.claim}
        | variables,
        start_new_session=True,  # Ctrl-C reaches us alone, and we stop the job in good order
        pass_fds=hold.descriptors,
        text=True,
        errors="replace",
    )
    assert job.stdin
    assert job.stdout
    error, last_lines = None, deque[str](maxlen=8)
    try:
        with log_file.open("a", buffering=1) as log, _Display() as display, _Alarm(job) as alarm:
            if deadline:
                alarm.set(deadline.at + deadline.slack)
            for line in job.stdout:
                log.write(line)
                last_lines.append(line)
                if event := parse(line):
                    error = event.text if event.kind == "error" else error
                    display.show(event)
                    if deadline and event.kind == "deadline":
                        alarm.set(float(event.text) + deadline.slack)
        job.wait()
    finally:
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            job.communicate(timeout=GRACE_SECONDS + 1)  # closes its input, which tells it to stop
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(job.pid, signal.SIGKILL)
    if job.returncode and alarm.has_rung:
        raise OutOfTimeError(module)
    if job.returncode and error:
        raise (InputError if job.returncode == InputError.exit_status else TabfraudError)(error)
    if job.returncode == -signal.SIGKILL:
        raise TabfraudError(
            f"{module} was killed, as happens when memory runs out. Finished work is kept, and the same "
            "command resumes."
        )
    if job.returncode:
        raise TabfraudError(f"{module} failed. The end of its log, {log_file}:\n{''.join(last_lines)}")


class _Display(Progress):
    """One bar for each task. Where the output is not a terminal, one line for each instead."""

    def __init__(self) -> None:
        columns = TextColumn("{task.description:<36}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
        super().__init__(*columns, console=console, disable=not console.is_terminal)
        self._bars: dict[str, TaskID] = {}

    def show(self, event: Event) -> None:
        if event.kind in ("note", "warning"):
            show_said(event.kind, event.text)
        if event.kind != "progress":
            return
        if event.text not in self._bars:
            self._bars[event.text] = self.add_task(event.text)
            if self.disable:
                show(f"{event.text} ...")
        self.update(self._bars[event.text], completed=event.done, total=event.total)
