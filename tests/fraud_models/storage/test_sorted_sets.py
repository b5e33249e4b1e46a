import sqlite3
import threading
import time

from fraud_models.storage.location import Location
from fraud_models.storage.sorted_sets import FOREVER, Edits, File


def test_maintenance_waits_for_a_writer_that_is_moving_the_log_into_the_file(tmp_path):
    with File.maintained(Location(path := tmp_path / "store")) as file:
        file.change(lambda _: Edits(added=[("name", 1, b"value")]))
        reader, writer = (sqlite3.connect(path, timeout=60, check_same_thread=False) for _ in range(2))
        reader.executescript("BEGIN; SELECT * FROM entries")  # it keeps the writer at that work for a while
        threading.Thread(target=writer.execute, args=["PRAGMA wal_checkpoint(TRUNCATE)"]).start()
        time.sleep(0.3)
        threading.Timer(0.5, reader.rollback).start()
    assert File(Location(path)).read(["name"], FOREVER) == [("name", 1, b"value")]
