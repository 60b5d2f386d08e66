"""Times several graphs in turns, so that the machine's moods touch them all alike."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from knok_lab.analysis.comparison import wide
from knok_lab.analysis.timing import time_compiled
from knok_lab.ir.types import Array
from knok_lab.runtime import quiet
from knok_lab.runtime.instance import Instance
from knok_lab.runtime.timing import Samples, timed

ROUNDS = 9
_SMALLEST_DIFFERENCE = 0.03  # where a module's buffers happen to lie can move its time as much

Entry = tuple[Instance, Sequence[Array]]


@dataclass(frozen=True)
class Rounds:
    samples: tuple[Samples, ...]

    @property
    def whole(self) -> Samples:
        return Samples(tuple(time for samples in self.samples for time in samples.seconds))

    def against(self, other: Rounds) -> tuple[float, bool]:
        """How many times as fast this is, and whether that is beyond noise.

        It is if all rounds but at most one agree, which chance gives 4% of the time.
        """
        ratios = [b.median / a.median for a, b in zip(self.samples, other.samples, strict=True)]
        ratio, wins = statistics.median(ratios), sum(speedup > 1 for speedup in ratios)
        is_steady = min(wins, len(ratios) - wins) <= 1
        return ratio, is_steady and abs(ratio - 1) > _SMALLEST_DIFFERENCE


def contest(entries: Sequence[Entry], seconds_each: float) -> list[Rounds]:
    with quiet.timing():
        rounds = [
            [time_compiled(*entry, seconds_each / ROUNDS).compiled for entry in entries]
            for _ in range(ROUNDS)
        ]
    return [Rounds(samples) for samples in zip(*rounds, strict=True)]


def contest_of_single_calls(entries: Sequence[Entry]) -> list[Rounds]:
    """For calls so long that each round has time for only one."""
    calls = [partial(instance.run, arguments) for instance, arguments in entries]
    rounds = [[Samples((timed(call),)) for call in calls] for _ in range(ROUNDS)]
    return [Rounds(samples) for samples in zip(*rounds, strict=True)]


def largest_error(results: Sequence[Array], expected: Sequence[Array]) -> float:
    """The largest absolute difference. NaNs and infinities that agree count as none."""
    errors = [0.0]
    for pair in zip(results, expected, strict=True):
        a, b = (wide(array).astype(np.float64) for array in pair)
        with np.errstate(all="ignore"):
            differences = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, abs(a - b))
        errors.append(float(np.nan_to_num(differences, nan=np.inf, posinf=np.inf).max(initial=0)))
    return max(errors)


def footprint(instance: Instance) -> tuple[int, int]:
    """The number of kernels, and the bytes that a call reserves beyond its arguments."""
    report = instance.program.compilation.report
    setups = sum(not dispatch.repeats for dispatch in report.dispatches)
    return len(report.launches) - setups, report.temporary_bytes + report.result_bytes
