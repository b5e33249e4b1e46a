"""Side-by-side timing. The sides take turns, so a busy moment of the machine slows both."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

Work = Callable[[], object]


@dataclass(frozen=True)
class Comparison:
    """Seconds per call in each repeat. `str` gives the row that a benchmark prints."""

    name: str
    peer_name: str
    ours: list[float]
    peer: list[float]
    target: float | None = None

    @property
    def ratios(self) -> list[float]:
        """How many times faster we were, in each repeat."""
        return [peer / ours for ours, peer in zip(self.ours, self.peer, strict=True)]

    @property
    def ratio(self) -> float:
        return statistics.median(self.ratios)

    def __str__(self) -> str:
        row = (
            f"{self.name}: {self.ratio:.1f}x ({min(self.ratios):.1f} to {max(self.ratios):.1f}"
            f" over {len(self.ours)} repeats); {statistics.median(self.ours):.3g} s"
            f" against {statistics.median(self.peer):.3g} s for {self.peer_name}"
        )
        if self.target is None:
            return row
        return f"{row}; target {self.target:g}x {'met' if self.ratio >= self.target else 'missed'}"


def compare(
    name: str,
    *,
    ours: Work,
    peers: Mapping[str, Work],
    target: float | None = None,
    repeats: int = 5,
) -> Comparison:
    """Time `ours` against the fastest of `peers`, and print the row. Each call must finish its work."""
    sides = [ours, *peers.values()]
    for work in sides:  # to warm up
        work()
    seconds = time_in_turns(sides, repeats)
    peer_name, peer = min(zip(peers, seconds[1:], strict=True), key=lambda side: statistics.median(side[1]))
    comparison = Comparison(name, peer_name, seconds[0], peer, target)
    print(comparison, flush=True)
    return comparison


def time_in_turns(sides: list[Work], repeats: int) -> list[list[float]]:
    """Each side's seconds in each repeat. The order reverses from one repeat to the next."""
    seconds: list[list[float]] = [[] for _ in sides]
    turns = list(zip(sides, seconds, strict=True))
    for _ in range(repeats):
        for work, times in turns:
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        turns.reverse()
    return seconds
