"""The loops over one workgroup's tiles."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from iree.compiler.dialects import arith, hal, scf

from knok_lab.schedule.tiles import Axis
from knok_lab.worker.cpu.emitter import CpuEmitter
from knok_lab.worker.emit.terms import START, Point


def _shares(emitter: CpuEmitter) -> dict[Axis, Any]:
    """Which share of each axis that is cut is this workgroup's."""
    cut = [axis for axis in emitter.tiling.axes if axis.groups > 1]
    if not cut:
        return {}
    shares = emitter.digits(hal.interface_workgroup_id(0), [axis.groups for axis in cut])
    return dict(zip(cut, shares, strict=True))


def each_tile(emitter: CpuEmitter, axes: Sequence[Axis], write: Callable[[Point], None]) -> None:
    """Calls `write` with a tile's first corner, inside a loop for each of `axes` in turn.

    A last tile that would be short moves back to end with its loop. In the strategy `elements`
    it stays short instead, so that no element is written twice.
    """
    shares, number = _shares(emitter), emitter.number
    has_short_tile = emitter.tiling.strategy == "elements"

    def nest(axes: Sequence[Axis], point: Point) -> None:
        if has_short_tile:
            emitter.hoist(emitter.formula.results, point)
        if not axes:
            write(point)
            return
        axis, inner = axes[0], axes[1:]
        loop, left_over = axis.loop, axis.loop.length % axis.tile
        whole_tiles = axis.tiles - bool(has_short_tile and left_over)
        if loop == emitter.lane:
            point = replace(point, count=min(emitter.lanes, loop.length))
        if axis.tiles == 1:
            nest(inner, point.at(loop, START))
            return
        first, stop = number(0), number(whole_tiles)
        if axis in shares:
            first = arith.muli(shares[axis], number(axis.share))
            stop = arith.minui(arith.addi(first, number(axis.share)), stop)
        op = scf.ForOp(first, emitter.stop_of(loop, stop, axis.tile), number(1))
        with emitter.inside(op.body):
            start = op.induction_variable
            start = arith.muli(start, number(axis.tile)) if axis.tile > 1 else start
            if left_over and not has_short_tile:
                start = arith.minui(start, number(loop.length - axis.tile))
            tile = op.induction_variable if loop == emitter.lane else point.tile
            nest(inner, replace(point.at(loop, (start, 0)), tile=tile))
            scf.yield_([])
        if whole_tiles < axis.tiles:
            short = replace(point.at(loop, (None, loop.length - left_over)), count=left_over)
            share = shares.get(axis, number(0))
            op = scf.IfOp(arith.cmpi(arith.CmpIPredicate.eq, share, number(axis.groups - 1)))
            with emitter.inside(op.then_block):
                nest(inner, short)
                scf.yield_([])

    nest(axes, Point({}))
