"""Keeps a second run out of a work directory. However its holder ends, it is free within seconds."""

import fcntl
import os
import random
import signal
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from fraud_models.errors import InputError, TabfraudError
from fraud_models.storage.layout import LOGS
from fraud_models.storage.location import Location

TREES, NETWORKS = EVERYTHING = ("trees", "networks")  # the one may train beside the other
_RENEWAL_SECONDS = 1
_LAPSE_SECONDS = 7  # longer than a killed command's job takes to stop


@dataclass(frozen=True)
class Hold:
    """What a child process needs in order to hold the lock too."""

    descriptors: Sequence[int] = ()  # to inherit, on a disk
    claim: str = ""  # to renew, in an object store


class BusyError(InputError):
    pass


@contextmanager
def exclusive(workdir: Location, parts: Sequence[str] = EVERYTHING) -> Iterator[Hold]:
    if workdir.is_file():
        raise InputError(f"workdir is a file, {workdir}. Name a folder.")
    busy = BusyError(f"Another tabfraud run is at work in {workdir}. Wait for it, or use another workdir.")
    with (_locked if workdir.is_local else _leased)(workdir / LOGS / "locks", parts, busy) as hold:
        yield hold


@contextmanager
def in_turn(workdir: Location, part: str) -> Iterator[None]:
    """Waits where `exclusive` would refuse."""
    with ExitStack() as stack:
        while True:
            with suppress(BusyError):
                stack.enter_context(exclusive(workdir, [part]))
                break
            time.sleep(random.uniform(0.5, 3))  # two that came together must not return together
        yield


@contextmanager
def _locked(folder: Location, parts: Sequence[str], busy: BusyError) -> Iterator[Hold]:
    Path(folder.path).mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        files = [stack.enter_context(Path(folder.path, part).open("a")) for part in parts]
        try:
            for file in files:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise busy from None
        yield Hold(descriptors=[file.fileno() for file in files])


@contextmanager
def _leased(folder: Location, parts: Sequence[str], busy: BusyError) -> Iterator[Hold]:
    """Object stores have no locks. A run writes its claim before it looks for others, so two never both start."""
    claim, first_seen = folder / "-".join([uuid.uuid4().hex, *parts]), dict[str, int]()
    try:
        while rivals := _write_and_find_rivals(claim):
            if any(first_seen.setdefault(name, written) != written for name, written in rivals.items()):
                raise busy
            time.sleep(_RENEWAL_SECONDS / 4)
        with renewing(claim, threading.Event()):
            yield Hold(claim=claim.uri)
    finally:
        claim.delete()


def _write_and_find_rivals(claim: Location) -> dict[str, int]:
    """When each live claim to the same parts was written. Lapsed ones, by the store's own clock, are deleted."""
    claim.write(b"")
    written = {info.base_name: info.mtime_ns for info in claim.parent.files()}
    if (now := written.pop(claim.name, None)) is None:
        raise FileNotFoundError(f"The store does not list {claim}, which was just written.")
    parts, rivals = set(claim.name.split("-")), {}
    for name in (name for name in written if parts & set(name.split("-"))):
        if now - written[name] < _LAPSE_SECONDS * 10**9:
            rivals[name] = written[name]
        else:
            (claim.parent / name).delete()
    return rivals


@contextmanager
def renewing(claim: Location, over: threading.Event) -> Iterator[None]:
    """Until the block ends, or `over` is set. If another run takes the lock meanwhile, this process is stopped."""
    lost = threading.Event()

    def renew() -> None:
        renewed_at = time.time()
        while not lost.is_set() and not over.wait(_RENEWAL_SECONDS):
            with suppress(OSError):  # the store may answer next time
                began = time.time()
                # A rival that is merely asking withdraws by itself, unless this renewal came too late for it.
                if not claim.is_file() or (
                    _write_and_find_rivals(claim) and time.time() - renewed_at > _LAPSE_SECONDS - 1
                ):
                    lost.set()
                    os.kill(os.getpid(), signal.SIGTERM)
                renewed_at = began

    (thread := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield
    finally:
        over.set()
        thread.join()
        if lost.is_set():
            raise TabfraudError(
                f"This run was paused or cut off for over {_LAPSE_SECONDS} s, and another has taken its work "
                "directory. Finished work is kept."
            )
