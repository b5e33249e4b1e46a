"""Keeps a second run out of a work directory. However its holder ends, it is free within seconds."""

import fcntl
import os
import signal
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from fraud_models.errors import InputError, TabfraudError
from fraud_models.workdir.location import Location

TREES, NETWORKS = EVERYTHING = ("trees", "networks")  # the one may train beside the other
_RENEWAL_SECONDS = 1
_LAPSE_SECONDS = 8  # longer than a killed command's job takes to stop


@contextmanager
def exclusive(workdir: Location, parts: Sequence[str] = EVERYTHING) -> Iterator[list[int]]:
    """Gives the descriptors that a child process must inherit, to hold the lock for as long as it lives."""
    if workdir.is_file():
        raise InputError(f"workdir is a file, {workdir}. Name a folder.")
    busy = InputError(f"Another tabfraud run is at work in {workdir}. Wait for it, or use another workdir.")
    with (_locked if workdir.is_local else _leased)(workdir / "logs/locks", parts, busy) as descriptors:
        yield descriptors


@contextmanager
def _locked(folder: Location, parts: Sequence[str], busy: InputError) -> Iterator[list[int]]:
    Path(folder.path).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        files = [stack.enter_context(Path(folder.path, part).open("a")) for part in parts]
        try:
            for file in files:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise busy from None
        yield [file.fileno() for file in files]


@contextmanager
def _leased(folder: Location, parts: Sequence[str], busy: InputError) -> Iterator[list[int]]:
    """Object stores have no locks. A run writes its claim before it looks for others, so two never both start."""
    claim, over, lost = folder / "-".join([uuid.uuid4().hex, *parts]), threading.Event(), threading.Event()

    def renew() -> None:
        while not over.wait(_RENEWAL_SECONDS):
            with suppress(OSError):  # the store may answer next time
                if not claim.is_file():
                    lost.set()
                    os.kill(os.getpid(), signal.SIGTERM)
                    return
                claim.write(b"")

    with ExitStack() as stack:
        stack.callback(claim.delete)
        if not _outlast_rivals(claim, parts):
            raise busy
        (renewing := threading.Thread(target=renew, daemon=True)).start()
        try:
            yield []
        finally:
            over.set()
            renewing.join()
            if lost.is_set():
                raise TabfraudError(
                    f"This run was paused or cut off for over {_LAPSE_SECONDS} s, and another has taken its "
                    "work directory. Finished work is kept."
                )


def _outlast_rivals(claim: Location, parts: Sequence[str]) -> bool:
    """False as soon as another claim is renewed. Ages are by the store's clock alone."""
    first_seen: dict[str, int] = {}
    while True:
        claim.write(b"")
        written = {info.base_name: info.mtime_ns for info in claim.parent.files()}
        now, waiting = written.pop(claim.name), False
        for name, at in written.items():
            if not set(name.split("-")) & set(parts):
                continue
            if now - at >= _LAPSE_SECONDS * 10**9:
                (claim.parent / name).delete()
            elif first_seen.setdefault(name, at) != at:
                return False
            else:
                waiting = True
        if not waiting:
            return True
        time.sleep(_RENEWAL_SECONDS / 2)
