"""Timing within a budget."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

_MOST_RUNS = 2000
_FEWEST_RUNS = 3
_SLOW_SECONDS = 0.25  # a call this slow gains little from warming up, and is not repeated


def format_seconds(seconds: float) -> str:
    for unit, scale in (("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s" if seconds < 999.5 else f"{seconds:.0f} s"


@dataclass(frozen=True)
class Samples:
    """The seconds that each timed call took."""

    seconds: tuple[float, ...]

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)

    @property
    def quartiles(self) -> tuple[float, float]:
        if len(self.seconds) == 1:
            return self.median, self.median
        low, _, high = statistics.quantiles(self.seconds, method="inclusive")
        return low, high

    def __repr__(self) -> str:
        if len(self.seconds) == 1:
            return f"{format_seconds(self.median)} (one run)"
        low, high = map(format_seconds, self.quartiles)
        runs = len(self.seconds)
        return f"{format_seconds(self.median)} (middle half {low} to {high}, {runs:,} runs)"


def _nothing() -> None:
    pass


def timed(call: Callable[[], object], prepare: Callable[[], object] = _nothing) -> float:
    prepare()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure(
    call: Callable[[], object],
    budget: float,
    first: float | None = None,
    prepare: Callable[[], object] = _nothing,
) -> Samples:
    """Time `call` for about `budget` seconds. `first` is the time of a call already made.

    `prepare` runs before each call, and is not timed.
    """
    first = timed(call, prepare) if first is None else first
    if first > max(budget, _SLOW_SECONDS):
        return Samples((first,))
    start = time.perf_counter()
    while time.perf_counter() - start + first < budget / 5:
        timed(call, prepare)
    seconds: list[float] = []
    while len(seconds) < _FEWEST_RUNS or (
        time.perf_counter() - start < budget and len(seconds) < _MOST_RUNS
    ):
        seconds.append(timed(call, prepare))
    return Samples(tuple(seconds))
