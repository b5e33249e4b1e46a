"""Runs `tabfraud` while watching its processes."""

import ipaddress
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

from fraud_models.progress import parse
from fraud_models.storage.location import Location
from fraud_models.storage.lock import BusyError, exclusive
from tests.support import TABFRAUD


@dataclass
class Watched:
    status: int = 0
    printed: str = ""
    family: set = field(default_factory=set)
    listeners: set = field(default_factory=set)  # (program, address)

    def outside_listeners(self):
        return [
            each
            for each in self.listeners
            if not ipaddress.ip_address(each[1].removeprefix("::ffff:")).is_loopback
        ]

    def survivors(self):
        deadline = time.monotonic() + 10
        while (alive := [p for p in self.family if is_alive(p)]) and time.monotonic() < deadline:
            time.sleep(0.2)
        return alive


def is_alive(process):
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def is_free(workdir):
    with suppress(BusyError), exclusive(Location(str(workdir))):
        return True
    return False


def until(condition, seconds=900):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "It never came to pass."
        time.sleep(0.05)
    return value


def descendants(process, words=""):
    """Those that are alive, with `words` in their command line."""
    found = []
    for each in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if is_alive(each) and words in " ".join(each.cmdline()):
                found.append(each)
    return found


def progress(log, task):
    """The steps that a job's log says were done, in order."""
    events = filter(None, map(parse, log.read_text().split("\n")[:-1] if log.exists() else []))
    return [event.done for event in events if event.kind == "progress" and event.text == task]


def heed_ctrl_c():
    """A shell that runs the tests in the background makes them, and so their children, ignore it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def watch(folder, *arguments, stop_at=None, stop_once=None, stop_with=None):
    """Notes every process that the command starts and where it listens. `stop_at` is a process's name,
    and `stop_once` a path that comes to exist."""
    watched = Watched()
    with (folder / "printed").open("w+") as printed:
        command = subprocess.Popen(
            [TABFRAUD, *arguments], cwd=folder, stdout=printed, stderr=printed, preexec_fn=heed_ctrl_c
        )
        deadline = time.monotonic() + 500
        while command.poll() is None:
            if time.monotonic() > deadline:
                command.kill()
            with suppress(psutil.Error):
                watched.family.update(psutil.Process(command.pid).children(recursive=True))
            names = {}
            for process in watched.family:
                with suppress(psutil.Error):
                    names[process.pid] = process.name()
            for socket in psutil.net_connections("tcp"):
                if socket.status == psutil.CONN_LISTEN and socket.pid in names:
                    watched.listeners.add((names[socket.pid], socket.laddr.ip))
            if stop_at and any(name.startswith(stop_at) for name, _ in watched.listeners):
                command.send_signal(stop_with)
                stop_at = None
            if stop_once and stop_once.exists():
                command.send_signal(stop_with)
                stop_once = None
            time.sleep(0.5)
        printed.seek(0)
        watched.status, watched.printed = command.returncode, printed.read()
    return watched
