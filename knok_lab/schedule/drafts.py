"""A plan while it is being made: buffers may still turn out to be one, and have no place yet."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from knok_lab.ir.types import TensorType
from knok_lab.schedule.kernels import Use
from knok_lab.schedule.memory import Timeline, lay_out
from knok_lab.schedule.plan import (
    Branch,
    Buffer,
    Check,
    Commit,
    Copy,
    Kernel,
    Launch,
    Origins,
    Plan,
    Repeat,
    Save,
    Schedule,
    Setup,
    Step,
    Tiles,
    Work,
)


class DraftLaunch(NamedTuple):
    use: Use
    buffers: tuple[int, ...]
    origins: Origins


# A draft's steps hold DraftLaunch wherever a plan's hold Launch.
type DraftStep = Any


class Draft:
    def __init__(self) -> None:
        self.buffers: list[Buffer] = []
        self.swapped: set[int] = set()  # their memory changes, so they cannot be merged away
        self._merged: dict[int, int] = {}
        self._kernels: dict[str, tuple[int, Kernel]] = {}
        self._origins: list[Origins] = []
        self._numbers: dict[int, int] = {}

    def new(self, buffer: Buffer) -> int:
        self.buffers.append(buffer)
        return len(self.buffers) - 1

    def temporary(self, type: TensorType) -> int:
        return self.new(Buffer(type, "temporary"))

    def merge(self, buffer: int, into: int) -> None:
        self._merged[buffer] = into

    def find(self, buffer: int) -> int:
        while buffer in self._merged:
            buffer = self._merged[buffer]
        return buffer

    def _number(self, buffer: int) -> int:
        return self._numbers.setdefault(self.find(buffer), len(self._numbers))

    def _pairs(self, pairs: Sequence[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
        return tuple((self._number(first), self._number(second)) for first, second in pairs)

    def _finished_steps(self, steps: Sequence[DraftStep]) -> tuple[Step, ...]:
        return tuple(map(self._finished_step, steps))

    def _finished_launch(self, launch: Any) -> Launch:
        use, buffers, origins = launch
        self._origins.append(origins)
        number, _ = self._kernels.setdefault(use.kernel.key, (len(self._kernels), use.kernel))
        return Launch(number, tuple(map(self._number, buffers)), use.starts)

    def _finished_step(self, step: DraftStep) -> Step:
        number = self._number
        match step:
            case DraftLaunch():
                return self._finished_launch(step)
            case Setup(launch):
                return Setup(self._finished_launch(launch))
            case Tiles():
                return step._replace(launches=tuple(map(self._finished_launch, step.launches)))
            case Copy(source, target):
                return Copy(number(source), number(target))
            case Check(flag, check):
                return Check(number(flag), check)
            case Save(buffer, starts, length):
                return Save(number(buffer), None if starts is None else number(starts), length)
            case Branch(condition, if_true, if_false):
                return Branch(number(condition), *map(self._finished_steps, (if_true, if_false)))
            case Repeat(length, is_reversed, read, written, swapped, body):
                rows = self._pairs(read), self._pairs(written), self._pairs(swapped)
                return Repeat(length, is_reversed, *rows, self._finished_steps(body))
        return Commit()

    def finish(
        self, steps: Sequence[DraftStep], results: Sequence[int], writes: tuple[int, ...]
    ) -> Plan:
        """The plan, whose first buffers are the arguments."""
        for number, buffer in enumerate(self.buffers):
            if buffer.role == "argument":
                self._number(number)
        finished, results = self._finished_steps(steps), list(map(self._number, results))
        buffers, timeline = [self.buffers[old] for old in self._numbers], Timeline(finished)
        sizes = {n: b.type.nbytes for n, b in enumerate(buffers) if b.role == "temporary"}
        offsets = lay_out(sizes, timeline.lifetimes)
        buffers = [b._replace(place=offsets.get(n, b.place)) for n, b in enumerate(buffers)]
        arena_bytes = max((offsets[number] + size for number, size in sizes.items()), default=0)
        kernels = tuple(kernel for _, kernel in self._kernels.values())
        tilings = (kernel.tiling for kernel in kernels)
        work = tuple(Work(t.workgroups, t.seconds, t.is_ordered) for t in tilings)
        schedule = Schedule(tuple(buffers), finished, work, tuple(results), writes, arena_bytes)
        lifetimes = {
            buffer: (timeline.launches_by[first], timeline.launches_by[last])
            for buffer, (first, last) in timeline.lifetimes.items()
        }
        return Plan(schedule, kernels, tuple(self._origins), lifetimes)
