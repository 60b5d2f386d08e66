"""Shares a kernel's loops among workgroups."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from iree.compiler import ir
from iree.compiler.dialects import arith, scf

from knok_lab.lowering.vectors.emitter import Emitter, Position, number
from knok_lab.lowering.vectors.terms import Loop

_SMALLEST_SHARE = 12_000  # vector operations: a few microseconds, well above a workgroup's own cost
_MOST_WORKGROUPS = 64


@dataclass(frozen=True)
class Axis:
    """A loop taken a tile at a time. The last tile moves back to end with the loop."""

    loop: Loop
    tile: int
    share: int = 0  # the tiles of one workgroup
    is_slow: bool = False  # neighbouring workgroups should agree on it

    @property
    def tiles(self) -> int:
        return -(-self.loop.length // self.tile)

    @property
    def groups(self) -> int:
        return -(-self.tiles // self.share)


def divided(axes: Sequence[Axis], work: float) -> list[Axis]:
    """The axes, outermost first, with the outer ones cut until there are workgroups enough."""
    wanted, shared = min(_MOST_WORKGROUPS, max(1.0, work / _SMALLEST_SHARE)), []
    for axis in axes:
        shared.append(replace(axis, share=-(-axis.tiles // min(axis.tiles, math.ceil(wanted)))))
        wanted = max(1.0, wanted / shared[-1].groups)
    return shared


@contextlib.contextmanager
def each_tile(emitter: Emitter, axes: Sequence[Axis]) -> Iterator[dict[Loop, Position]]:
    """Inside the loops over this workgroup's tiles. Workgroups count along the last axis first."""
    settings = {"dimension": ir.IntegerAttr.get(ir.IndexType.get(), 0)}
    rest = ir.Operation.create(
        "hal.interface.workgroup.id", [ir.IndexType.get()], [], settings
    ).result
    groups = {}
    for axis in sorted(axes, key=lambda axis: (axis.is_slow, -axis.loop.place)):
        groups[axis] = arith.remui(rest, number(axis.groups))
        rest = arith.divui(rest, number(axis.groups))
    point: dict[Loop, Position] = {}
    with contextlib.ExitStack() as stack:
        for axis in axes:
            if axis.tiles == 1:
                point[axis.loop] = None, 0
                continue
            first = arith.muli(groups[axis], number(axis.share))
            stop = arith.minui(arith.addi(first, number(axis.share)), number(axis.tiles))
            stack.enter_context(emitter.inside(loop := scf.ForOp(first, stop, number(1))))
            stack.callback(scf.yield_, [])
            start = arith.muli(loop.induction_variable, number(axis.tile))
            if axis.loop.length % axis.tile:
                start = arith.minui(start, number(axis.loop.length - axis.tile))
            point[axis.loop] = start, 0
        yield point
