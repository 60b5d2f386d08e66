"""Each kernel's measured time, as it runs inside whole calls of the graph."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from knok_lab.analysis.kernels import Kernels, Launch, spans_of
from knok_lab.analysis.timeline import Timeline, end_to_end, recorded
from knok_lab.analysis.timing import time_compiled
from knok_lab.ir.errors import RunError
from knok_lab.ir.types import Array
from knok_lab.runtime.instance import Instance
from knok_lab.runtime.isolated import Isolated
from knok_lab.runtime.native.executable import NativeExecutable
from knok_lab.runtime.tools import kernel_times

if TYPE_CHECKING:
    from knok_lab.runtime.executable import Executable

_PROFILING_BUDGET = 0.3
_MOST_RUNS = 200
_MOST_EVENTS = 4000
_MANY_LAUNCHES = 500


@dataclass(frozen=True)
class Kernel:
    """The figures are for one call of the graph, however often the kernel runs in it."""

    name: str
    seconds: float
    flops: int
    bytes: int
    lines: tuple[int, ...]  # of the user's source
    symbol: str  # its name in MLIR and in the assembly
    runs: int
    numbers: tuple[int, ...]  # as in the card. IREE times a loop's launches of one code together.
    ops: frozenset[int] = field(repr=False)  # as `analysis/ops.py` numbers them


@dataclass(frozen=True)
class Profile:
    name: str
    kernels: tuple[Kernel, ...]  # in the order of the program
    seconds: float  # of a whole call, timed apart and with no profiler
    timeline: Timeline

    @property
    def overhead(self) -> float:
        """What a call takes beyond its kernels."""
        return max(0.0, self.seconds - sum(kernel.seconds for kernel in self.kernels))


def _kernel(kernels: Kernels, launches: Sequence[Launch], seconds: float, runs: int) -> Kernel:
    ops, most = kernels.whole(launches).ops, sum(launch.dispatch.repeats for launch in launches)
    return Kernel(
        name=kernels.name(launches),
        seconds=seconds,
        flops=sum(launch.flops * launch.dispatch.repeats for launch in launches)
        * runs
        // (most or 1),
        bytes=sum(launch.dispatch.bytes * launch.dispatch.repeats for launch in launches)
        * runs
        // (most or 1),
        lines=tuple(sorted({span.line for span in spans_of(kernels.ops, ops)})),
        symbol=launches[0].symbol,
        runs=runs,
        numbers=tuple(launch.number for launch in launches),
        ops=ops,
    )


def _timed_natively(
    code: NativeExecutable, kernels: Kernels, arguments: Sequence[Array], calls: int
) -> list[Kernel]:
    timed = zip(kernels.launches, *code.launch_times(arguments, calls), strict=True)
    return [
        _kernel(kernels, [x], float(np.median(each)), int(runs))
        for x, each, runs in timed
        if x.dispatch.repeats
    ]


def _timed_by_iree(
    code: Executable | Isolated, kernels: Kernels, arguments: Sequence[Array], calls: int
) -> list[Kernel]:
    """IREE's profiler knows only a kernel's code, which several launches may share."""
    launched = sum(launch.dispatch.repeats for launch in kernels.launches) or 1
    calls = max(1, min(calls, _MOST_EVENTS // launched))
    is_long = launched > _MANY_LAUNCHES
    times = kernel_times(code.binary, code.driver, code.entry, arguments, calls, is_long)

    def timed(launches: Sequence[Launch], events: list[float]) -> Kernel:
        runs = sum(launch.dispatch.repeats for launch in launches)
        if not all(launch.dispatch.is_certain for launch in launches):
            runs = round(len(events) / calls)
        if runs and not events:
            raise RunError(f"IREE's profiler did not record {launches[0].symbol}")
        return _kernel(kernels, launches, runs and runs * statistics.median(events), runs)

    found = []
    for launches in kernels.by_symbol.values():
        events, count = times.get(launches[0].function, []), len(launches)
        take_turns = all(
            launch.dispatch.is_certain and launch.dispatch.repeats == 1 for launch in launches
        )
        if take_turns and len(events) == calls * count:
            found += [timed([launch], events[k::count]) for k, launch in enumerate(launches)]
        else:
            found.append(timed(launches, events))
    return sorted(found, key=lambda kernel: kernel.numbers)


def measure_profile(instance: Instance, kernels: Kernels, arguments: Sequence[Array]) -> Profile:
    seconds = time_compiled(instance, arguments, _PROFILING_BUDGET / 3).median
    code, calls = instance.load(), max(1, min(_MOST_RUNS, int(_PROFILING_BUDGET / seconds)))
    if isinstance(code, NativeExecutable):
        found = _timed_natively(code, kernels, arguments, calls)
        timeline = recorded(code, kernels, arguments)
    else:
        found = _timed_by_iree(code, kernels, arguments, calls)
        timeline = end_to_end([(kernel.name, kernel.seconds, kernel.numbers) for kernel in found])
    # Whatever else keeps the machine busy would pass for overhead, so the call gets a second try.
    seconds = min(seconds, time_compiled(instance, arguments, _PROFILING_BUDGET / 3).median)
    return Profile(instance.function.name, tuple(found), seconds, timeline)
