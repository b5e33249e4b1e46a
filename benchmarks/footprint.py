"""The time that a command takes, and the most memory that each of its processes holds."""

import subprocess
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from fraud_models.progress import parse


@dataclass(frozen=True)
class Footprint:
    seconds: float
    peaks: dict[str, int]  # resident bytes, by a process's command line
    lines: list[tuple[float, str]]  # what it printed, and when

    def gigabytes(self, words: str) -> float:
        """Of the largest process with these words in its command line."""
        return max(peak for command, peak in self.peaks.items() if words in command) / 1e9

    def rates(self) -> dict[str, float]:
        """Steps a second of each task, between the first and the last progress line from inside it."""
        seen = defaultdict(list)
        for at, line in self.lines:
            if (event := parse(line)) and 0 < event.done < event.total:
                seen[event.text].append((at, event.done))
        return {
            task: (points[-1][1] - points[0][1]) / (points[-1][0] - points[0][0])
            for task, points in seen.items()
            if len(points) > 1
        }


def measure(command: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> Footprint:
    start, peaks = time.perf_counter(), defaultdict[str, int](int)
    process = subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )

    def watch() -> None:
        while process.returncode is None:
            with suppress(psutil.Error):
                root = psutil.Process(process.pid)
                for each in [root, *root.children(recursive=True)]:
                    with suppress(psutil.Error):
                        name = " ".join(each.cmdline())
                        peaks[name] = max(peaks[name], each.memory_info().rss)
            time.sleep(0.5)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(watch)
        lines = [(time.perf_counter(), line) for line in process.stdout]
        process.wait()
        seconds = time.perf_counter() - start
    assert process.returncode == 0, "".join(line for _, line in lines[-40:])
    return Footprint(seconds, dict(peaks), lines)
