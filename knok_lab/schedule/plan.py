"""A plan: the kernels, the buffers, and the steps that run the one on the other."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from knok_lab.ir.locations import Chain
from knok_lab.ir.types import TensorType
from knok_lab.schedule.formulas import Formula
from knok_lab.schedule.reasons import Reason
from knok_lab.schedule.threads import GpuTiling
from knok_lab.schedule.tiles import Tiling


@dataclass(frozen=True)
class Kernel:
    """All that decides a kernel's code. It names no node or buffer, so equal layers share it."""

    formula: Formula
    tiling: Tiling | GpuTiling
    buffers: tuple[TensorType, ...]  # flat. Those that are written come first

    @property
    def written(self) -> int:
        return len(self.formula.results)

    @cached_property
    def key(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()

    def in_one_workgroup(self) -> Kernel:
        assert isinstance(self.tiling, Tiling)
        axes = tuple(axis._replace(share=axis.tiles) for axis in self.tiling.axes)
        return replace(self, tiling=replace(self.tiling, axes=axes))

    @property
    def writes_part(self) -> bool:
        """Whether some of buffer 0 keeps the values that it had."""
        store = self.formula.store
        written = math.prod(loop.length for loop in store.position.loops)
        return store.row is not None or self.buffers[0].size > written


def symbol_of(kernel: int) -> str:
    """The name in MLIR and in listings of the plan's kernel of this number."""
    return f"dispatch_{kernel}"


class Buffer(NamedTuple):
    """`place` is an argument's or a result's number, or a temporary's offset in the arena.

    A `row` is the part of another buffer that the current step of a loop is at. Each thread has
    a `scratch` buffer of its own, at that offset in its part of the arena.
    """

    type: TensorType
    role: Literal["argument", "result", "temporary", "row", "packed", "scratch"]
    place: int = 0


class Launch(NamedTuple):
    """Run a kernel. Each of its buffers starts some elements into one of the plan's."""

    kernel: int
    buffers: tuple[int, ...]
    starts: tuple[int, ...]


class Setup(NamedTuple):
    """Pack a weight into a `packed` buffer. This is done once, before the first call."""

    launch: Launch


class Grid(NamedTuple):
    """A tile is one step of each axis but the last, and some `rows` of that.

    The last tile of an axis moves back to end with it.
    """

    lengths: tuple[int, ...]
    rows: int

    @property
    def counts(self) -> tuple[int, ...]:
        return *self.lengths[:-1], -(-self.lengths[-1] // self.rows)

    @property
    def tiles(self) -> int:
        return math.prod(self.counts)


class Tiles(NamedTuple):
    """For each tile of a Grid, in any order, run these launches one after another.

    `strides` says how far each buffer of each launch moves along each axis, in elements.
    """

    lengths: tuple[int, ...]
    rows: int
    launches: tuple[Launch, ...]
    strides: tuple[tuple[tuple[int, ...], ...], ...]

    @property
    def grid(self) -> Grid:
        return Grid(self.lengths, self.rows)


class Copy(NamedTuple):
    source: int
    target: int


class Check(NamedTuple):
    """Fail with the range check of this number if the `flag` is true."""

    flag: int
    number: int


class Branch(NamedTuple):
    condition: int
    if_true: tuple[Step, ...]
    if_false: tuple[Step, ...]


class Repeat(NamedTuple):
    """`read` and `written` pair a row with its whole. The `swapped` trade places at each step."""

    length: int  # at least 1
    is_reversed: bool
    read: tuple[tuple[int, int], ...]
    written: tuple[tuple[int, int], ...]
    swapped: tuple[tuple[int, int], ...]
    body: tuple[Step, ...]


class Save(NamedTuple):
    """Keep parts of an argument, to put back if the call fails.

    Each is `length` elements long, and the buffer `starts` says where. Without it there is one.
    """

    buffer: int
    starts: int | None
    length: int


class Commit(NamedTuple):
    """From here on the call cannot fail, and is too near its end to be worth interrupting."""


type Step = Launch | Setup | Tiles | Copy | Check | Branch | Repeat | Save | Commit


def walk(steps: Sequence[Step], repeats: int = 1) -> Iterator[tuple[Step, int]]:
    """Each step at any depth, in order, with the most times that it can run."""
    for step in steps:
        yield step, repeats
        if isinstance(step, Repeat):
            yield from walk(step.body, repeats * step.length)
        elif isinstance(step, Tiles):
            yield from walk(step.launches, repeats)
        elif isinstance(step, Setup):
            yield step.launch, 0
        elif isinstance(step, Branch):
            yield from walk(step.if_true + step.if_false, repeats)


class Work(NamedTuple):
    """What it takes to run a kernel, once it is compiled."""

    workgroups: int
    seconds: float
    is_ordered: bool


@dataclass(frozen=True)
class Schedule:
    """The part of a plan that a call needs. An artifact stores it."""

    buffers: tuple[Buffer, ...]
    steps: tuple[Step, ...]
    work: tuple[Work, ...]  # of each kernel
    # The buffer of each result. That of an argument's new value may be the argument's own.
    results: tuple[int, ...]
    writes: tuple[int, ...]  # the arguments whose new values are the last results
    arena_bytes: int

    @cached_property
    def reserved_bytes(self) -> int:
        """What a call needs beyond its arguments."""
        return self.arena_bytes + sum(b.type.nbytes for b in self.buffers if b.role == "result")


class Origins(NamedTuple):
    """Where one launch comes from."""

    terms: tuple[Chain, ...]  # of each term of its kernel; empty for a plain load
    nodes: tuple[Chain, ...]
    reasons: tuple[Reason, ...]  # why each of its results is stored

    @property
    def only_copies(self) -> bool:
        return self.reasons[0].only_copies


@dataclass(frozen=True)
class Plan:
    schedule: Schedule
    kernels: tuple[Kernel, ...]
    origins: tuple[Origins, ...]  # of each launch, in the order of `walk`
    lifetimes: dict[int, tuple[int, int]]  # of each buffer: its first and last launch, from 1

    @cached_property
    def first_launches(self) -> dict[int, int]:
        """For each kernel, the place among `launches` of the first that runs it."""
        places = reversed(list(enumerate(self.launches)))
        return {launch.kernel: place for place, (launch, _) in places}

    def targets(self, launch: Launch) -> tuple[int, ...]:
        """The buffers that it writes."""
        return launch.buffers[: self.kernels[launch.kernel].written]

    @cached_property
    def launches(self) -> list[tuple[Launch, int]]:
        """Each with the most times that it can run."""
        return [(step, n) for step, n in walk(self.schedule.steps) if isinstance(step, Launch)]


@dataclass(frozen=True)
class PlannedFunction:
    """A plan, as the source of a module for IREE's runtime."""

    name: str
    plan: Plan
    features: tuple[str, ...]  # the CPU's, if it is for one
    key: str  # which tells it from any other
