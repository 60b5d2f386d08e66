"""A scatter. Each thread looks at every update, and makes those to the rows that it owns."""

import math

from iree.compiler.dialects import arith

from knok_lab.worker.emit.scalars import Scalar
from knok_lab.worker.emit.terms import Position
from knok_lab.worker.gpu.emitter import GpuEmitter


def write_scatter(emitter: GpuEmitter) -> None:
    formula, (owners, columns) = emitter.formula, emitter.tiling.shares
    column, tests = emitter.own_point([columns])
    updates = [loop for loop in formula.loops if loop not in columns.loops]

    def update(position: Position, _: list[Scalar]) -> list[Scalar]:
        assert formula.store.row is not None
        point = emitter.at_step(column, updates, position[0])
        (owner,) = emitter.digits(emitter.value(formula.store.row, point).index, [owners.length])
        with emitter.only_if([arith.cmpi(arith.CmpIPredicate.eq, owner, emitter.step(owners))]):
            emitter.store(point)
        return []

    with emitter.only_if(tests):
        emitter.repeat(range(math.prod(loop.length for loop in updates)), [], update, 0)
