"""`tabfraud serve` against `mlflow models serve`, on one bundle. Each server has one core, and the client another.

python -m benchmarks.serving [--bundle DIR] [--rows FILE] [--seconds N]

By default it takes the model and the traffic of `tabfraud demo`. Each request holds one payment.
"""

import argparse
import asyncio
import json
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import uvloop

from benchmarks.workspace import TABFRAUD
from fraud_models.bundle.manifest import Contents
from fraud_models.storage.location import Location
from fraud_models.tracking.log import NO_TELEMETRY, save_model
from tests.servers import Client, free_port, running

N_CONNECTIONS, N_REPEATS, N_RELEASES = 8, 3, 20


@dataclass
class Load:
    port: int
    requests: Iterator[bytes]

    @staticmethod
    def of(port: int, path: str, bodies: list[object]) -> Load:
        head = (
            f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: "
        )
        return Load(
            port, cycle(f"{head}{len(body)}\r\n\r\n{body}".encode() for body in map(json.dumps, bodies))
        )

    def run(self, seconds: float, rate: float | None = None) -> tuple[np.ndarray, set[bytes]]:
        """Each request's seconds, and the releases that answered. A request that fails is an error.

        At a given `rate`, a request's time counts from when it was due, so that a stall cannot hide.
        """
        times, releases, start = [], set(), time.perf_counter()

        async def keep_asking(offset: int) -> None:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
            due = start + offset / rate if rate else start
            while due < start + seconds:
                if (early := due - time.perf_counter()) > 0:
                    await asyncio.sleep(early)
                sent = min(due, time.perf_counter())
                writer.write(next(self.requests))
                head = (await reader.readuntil(b"\r\n\r\n")).lower()
                assert head.startswith(b"http/1.1 200"), head
                await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
                times.append(time.perf_counter() - sent)
                releases.update(re.findall(rb"tabfraud-release: (\w+)", head))
                due = due + N_CONNECTIONS / rate if rate else time.perf_counter()
            writer.close()

        async def on_all() -> None:
            await asyncio.gather(*map(keep_asking, range(N_CONNECTIONS)))

        uvloop.run(on_all())
        return np.array(times), releases


def publish_releases(folder: str) -> None:
    bundle = Contents.read(Location(folder))
    facts = {key: value for key, value in bundle.manifest.items() if key not in ("files", "lineage")}
    for number in range(N_RELEASES):
        time.sleep(1)
        Contents.of(bundle.files, lineage=bundle.manifest["lineage"] | {"n": number}, **facts).publish(
            Location(folder)
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bundle", type=Location, default="runs/demo/model")
    parser.add_argument("--rows", default="runs/demo/simulated-traffic.parquet")
    parser.add_argument("--seconds", type=float, default=5)
    options = parser.parse_args()
    os.environ.update(NO_TELEMETRY | {"PATH": f"{TABFRAUD.parent}:{os.environ['PATH']}"})
    bundle, (serving_core, own_core, *_) = Contents.read(options.bundle), sorted(os.sched_getaffinity(0))
    payments = pq.read_table(options.rows, columns=bundle.columns)[-1000:].to_pylist()
    with tempfile.TemporaryDirectory() as name:
        folder, ours, theirs = Path(name), Client(free_port()), Client(free_port())
        saved, pinned = (
            save_model(options.bundle.parent, bundle, folder),
            ["taskset", "-c", str(serving_core)],
        )
        peer = [sys.executable, "-m", "mlflow", "models", "serve", "-m", saved, "--env-manager=local"]
        os.sched_setaffinity(0, [own_core])
        with (
            running(
                [*pinned, TABFRAUD, "serve", folder / "bundle", f"--port={ours.port}"], ours, folder / "ours"
            ),
            running([*pinned, *peer, "--host=127.0.0.1", f"--port={theirs.port}"], theirs, folder / "theirs"),
        ):
            records = [{"dataframe_records": [payment]} for payment in payments]
            for payment, record in zip(payments[:50], records, strict=False):
                answer = theirs.post("/invocations", record, **{"Content-Type": "application/json"})[1]
                assert (
                    abs(answer["predictions"][0]["score"] - ours.post("/score", payment)[1]["score"]) < 1e-6
                )
            loads = Load.of(ours.port, "/score", payments), Load.of(theirs.port, "/invocations", records)
            rates = [
                [len(load.run(options.seconds)[0]) / options.seconds for load in loads]
                for _ in range(N_REPEATS)
            ]
            top, peers = map(statistics.median, zip(*rates, strict=True))
            ratios = [a / b for a, b in rates]
            print(f"{bundle.manifest['name']}, with {len(bundle.manifest['members'])} member(s)")
            print(
                f"{top:,.0f} against {peers:,.0f} a second: {min(ratios):.1f}x to {max(ratios):.1f}x; target 2x"
            )
            ms = 1000 * np.quantile(loads[0].run(2 * options.seconds, top / 2)[0], [0.5, 0.99])
            print(f"At half that rate: median {ms[0]:.1f} ms, 99th percentile {ms[1]:.1f} ms; target 10 ms")
            with ProcessPoolExecutor(1) as publisher:
                publisher.submit(Location, name).result()  # so that it has started
                published = publisher.submit(publish_releases, str(folder / "bundle"))
                times, releases = loads[0].run(1.3 * N_RELEASES, top / 2)
                published.result()
            print(
                f"{len(releases) - 1} new releases answered, and none of {len(times):,} requests failed. "
                f"99th percentile meanwhile: {1000 * np.quantile(times, 0.99):.1f} ms"
            )


if __name__ == "__main__":
    main()
