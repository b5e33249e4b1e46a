"""Named sets of entries that are sorted by a time, in an embedded file or on a Redis or Valkey server.

The history store is written against this small protocol, so its logic stands once for both.
"""

import os
import re
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic, sleep
from typing import Any, Protocol

from fraud_models.errors import InputError, StoreError
from fraud_models.storage.location import Location

PASSWORD_VARIABLE = "TABFRAUD_STORE_PASSWORD"
FOREVER = 2**62
# Before any time, and exact as the float that Redis keeps. A set has at most one such entry.
TIMELESS = 1 - 2**53
_WAIT_FOR_WRITER, _WAIT_FOR_SERVER, _SECONDS_BETWEEN_CHECKS = 60, 5, 1  # seconds

# A timeless entry's value is no part of its key, so that it can be overwritten where it lies.
# WITHOUT ROWID would put whole states into the tree's inner pages, which makes the tree deep and slow.
_CREATE = """PRAGMA page_size = 2048; PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS entries
    (name TEXT, time INTEGER, timed BLOB, timeless BLOB, PRIMARY KEY (name, time, timed))"""
_SETTINGS = """PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA wal_autocheckpoint = 5000;
    PRAGMA mmap_size = 2000000000; PRAGMA cache_size = -20000"""
_TIMED = f"iif(?2 = {TIMELESS}, '', ?3)"
_SELECT = "SELECT name, time, coalesce(timeless, timed) FROM entries"
_DELETE = f"DELETE FROM entries WHERE name = ?1 AND time = ?2 AND timed = {_TIMED}"
_INSERT = f"""INSERT INTO entries VALUES (?1, ?2, {_TIMED}, iif(?2 = {TIMELESS}, ?3, NULL))
    ON CONFLICT DO UPDATE SET timeless = excluded.timeless"""

Entry = tuple[str, int, bytes]  # a set's name, a time, and a value that is unique in the set
Read = Callable[[Sequence[str], int], list[Entry]]


@dataclass
class Edits:
    removed: list[Entry] = field(default_factory=list)
    added: list[Entry] = field(default_factory=list)


class SortedSets(Protocol):
    def read(self, names: Sequence[str], before: int) -> list[Entry]:
        """Those entries of the named sets whose time is before the given one, as they stood at one moment."""

    def change(self, plan: Callable[[Read], Edits]) -> None:
        """Makes all the edits or none, and only if what the plan has read is unchanged. It may be called again."""

    def drop(self, prefix: str) -> None:
        """Deletes the sets whose names begin so."""


def is_server(address: str) -> bool:
    return bool(re.match("(?i)(redis|rediss|valkey|valkeys)://", address))


def check_server_address(address: str) -> str:
    """Addresses are printed, and saved in bundles and reports."""
    if "@" in address or re.search("(?i)[?&]password=", address):
        raise InputError(
            f"A store's address may hold no password. Give that in the variable {PASSWORD_VARIABLE}"
        )
    if not is_server(address):
        raise InputError(
            "A shared store's address looks like redis://HOST:6379/0, or rediss://HOST:6379/0 for TLS"
        )
    return address


def open_sets(address: str) -> SortedSets:
    """Nothing is opened before the first use."""
    return Server(address) if is_server(address) else File(Location(address))


class File:
    """SQLite with a write-ahead log: readers never wait, and a committed change outlives its process."""

    def __init__(self, location: Location) -> None:
        self._location, self._local = location, threading.local()

    @staticmethod
    @contextmanager
    def maintained(location: Location) -> Iterator["File"]:
        """Creates it if need be, and leaves it as one whole file, with nothing of what was deleted."""
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(location.path if location.is_local else f"{scratch}/{location.name}")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            file = File(Location(path))
            try:
                with file._connected() as database:
                    database.executescript(_CREATE)
                yield file
                file._empty_log()
            finally:
                file.close()
            if not location.is_local:
                location.write(path.read_bytes())

    def read(self, names: Sequence[str], before: int) -> list[Entry]:
        query = f"{_SELECT} WHERE name IN ({'?,' * (len(names) - 1)}?) AND time < ?"
        try:
            return self._database().execute(query, (*names, before)).fetchall()
        except sqlite3.Error as error:
            raise self._unusable(error) from None

    def change(self, plan: Callable[[Read], Edits]) -> None:
        try:
            with self._database() as database:
                database.execute("BEGIN IMMEDIATE")
                edits = plan(self.read)
                overwritten = {entry[:2] for entry in edits.added if entry[1] == TIMELESS}
                database.executemany(
                    _DELETE, [entry for entry in edits.removed if entry[:2] not in overwritten]
                )
                database.executemany(_INSERT, edits.added)
        except sqlite3.Error as error:
            raise self._unusable(error) from None

    def drop(self, prefix: str) -> None:
        """In steps, so that no writer waits long."""
        query = f"{_SELECT} WHERE name >= ? AND name < ? LIMIT 10000"
        while True:
            with self._connected() as database:
                found = database.execute(query, (prefix, prefix + "~")).fetchall()
            if not found:
                return
            self.change(_fixed(Edits(removed=found)))

    def _empty_log(self) -> None:
        """SQLite waits for a writer by itself, but not for one that is moving the log into the file."""
        given_up_at = monotonic() + _WAIT_FOR_WRITER
        with self._connected() as database:
            while database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                if monotonic() > given_up_at:
                    raise sqlite3.OperationalError("another program keeps a transaction open")
                sleep(0.05)

    def close(self) -> None:
        if getattr(self._local, "process", None) == os.getpid():
            self._local.database.close()
            self._local.process = None

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        """Commits at the end, or rolls back."""
        try:
            with self._database() as database:
                yield database
        except sqlite3.Error as error:
            raise self._unusable(error) from None

    def _database(self) -> sqlite3.Connection:
        """One connection for each thread of each process."""
        local = self._local
        if (
            getattr(local, "process", None) == os.getpid()
            and monotonic() > local.checked + _SECONDS_BETWEEN_CHECKS
        ):
            local.checked = monotonic()
            # The file may have been replaced.
            if not local.database.in_transaction and local.inode != self._inode():
                self.close()
        if getattr(local, "process", None) != os.getpid():
            if not self._location.is_file():
                raise StoreError(
                    f"This model needs history, and its store {self._location} is missing. Copy the whole folder "
                    "that `run` or `update` left, or score with a history table."
                )
            path = Path(self._location.path)
            if not self._location.is_local:
                local.copy = tempfile.NamedTemporaryFile()  # noqa: SIM115  # it lasts as long as the connection
                (path := Path(local.copy.name)).write_bytes(self._location.read())
            writable = self._location.is_local and os.access(path.parent, os.W_OK)
            has_log = path.with_name(f"{path.name}-wal").exists()
            address = f"{path.as_uri()}?{'mode=rw' if writable or has_log else 'immutable=1'}"
            local.database = sqlite3.connect(
                address, timeout=_WAIT_FOR_WRITER, isolation_level=None, uri=True
            )
            local.database.executescript(_SETTINGS)
            local.process, local.inode, local.checked = os.getpid(), self._inode(), monotonic()
        return local.database

    def _inode(self) -> int | None:
        with suppress(FileNotFoundError):
            return Path(self._location.path).stat().st_ino if self._location.is_local else None
        return None

    def _unusable(self, error: sqlite3.Error) -> StoreError:
        advice = " Recording needs a folder on a local disk that may be written." * ("readonly" in str(error))
        if re.search("malformed|not a database", str(error)):
            advice = " Delete it with its -wal and -shm files. The next `run` or `update` fills it anew."
        return StoreError(f"Cannot use the history store {self._location}: {error}.{advice}")


class Server:
    def __init__(self, address: str) -> None:
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self._address, self._error = check_server_address(address), redis.RedisError
        self._client: Any = redis.Redis.from_url(
            re.sub("(?i)^valkey", "redis", address),
            password=os.environ.get(PASSWORD_VARIABLE),
            socket_timeout=_WAIT_FOR_SERVER,
            socket_connect_timeout=_WAIT_FOR_SERVER,
            # Once, for a connection that the server has closed since its last use.
            retry=Retry(NoBackoff(), 1),
        )

    def read(self, names: Sequence[str], before: int) -> list[Entry]:
        with self._reaching(), self._client.pipeline() as commands:
            for name in names:
                commands.zrangebyscore(name, "-inf", f"({before}", withscores=True)
            found = zip(names, commands.execute(), strict=True)
        return [(name, int(time), value) for name, entries in found for value, time in entries]

    def change(self, plan: Callable[[Read], Edits]) -> None:
        def attempt(commands: Any) -> None:
            def read(names: Sequence[str], before: int) -> list[Entry]:
                commands.watch(*names)
                return self.read(names, before)

            edits = plan(read)
            commands.multi()
            for name, _, value in edits.removed:
                commands.zrem(name, value)
            for name, time, value in edits.added:
                commands.zadd(name, {value: time})

        with self._reaching():
            self._client.transaction(attempt)

    def drop(self, prefix: str, keeping: str | None = None) -> None:
        """Names that begin with `keeping` stay."""
        with self._reaching():
            cursor = None
            while cursor != 0:
                cursor, names = self._client.scan(cursor or 0, f"{prefix}*", 10_000)
                if names := [name for name in names if not (keeping and name.startswith(keeping.encode()))]:
                    self._client.unlink(*names)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except self._error as error:
            raise StoreError(f"The history store {self._address} is out of reach: {error}") from None


def _fixed(edits: Edits) -> Callable[[Read], Edits]:
    return lambda _: edits


def add_all(sets: SortedSets, parts: Iterable[Collection[Entry]]) -> None:
    """Each part is a change of its own."""
    for entries in parts:
        sets.change(_fixed(Edits(added=sorted(entries))))
