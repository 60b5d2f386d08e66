"""What the two ways of vectorizing a kernel have in common."""

import math
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import memref

from knok_lab.lowering.vectors.emitter import runs_along
from knok_lab.lowering.vectors.grid import Axis
from knok_lab.lowering.vectors.terms import Formulas, Index, Loop, Term, Unfit, parts

_STEPS_PER_FUNCTION = 20
_CHEAP_MATH = ("math.fma", "math.absf", "math.floor", "math.ceil", "math.roundeven")


@dataclass(frozen=True)
class Registers:
    bytes: int
    count: int


@dataclass(frozen=True)
class Store:
    term: Term
    buffer: Any
    indices: tuple[Index, ...]


def is_costly(term: Term) -> bool:
    name = term.source.name if term.kind == "apply" else ""
    return name.startswith("math.") and name not in _CHEAP_MATH


def steps(terms: list[Term]) -> int:
    """About how many vector operations these take, without the reductions that they read."""
    own = parts(terms, into_reductions=False)
    return sum(_STEPS_PER_FUNCTION if is_costly(x) else x.kind in ("apply", "load") for x in own)


def scratch(element: Any, *shape: int) -> Any:
    return memref.alloca(ir.MemRefType.get(list(shape), element), [], [], alignment=64)


class Plan:
    """Its constructor raises Unfit, and changes nothing. `emit` writes the new body."""

    title: str
    axes: list[Axis]
    vector_tile: dict[Loop, int]

    def __init__(self, formulas: Formulas, loops: list[Loop], lane: Loop, registers: Registers):
        self.loops, self.lane = loops, lane
        self.stores = []
        for op in formulas.stores:
            tensor, buffer = op.operands
            own = loops[: buffer.type.rank]
            if list(buffer.type.shape) != [loop.length for loop in own]:
                raise Unfit
            indices = tuple(map(Index.of, own))
            self.stores.append(Store(formulas.element(tensor, indices), buffer, indices))
        self.terms = parts(store.term for store in self.stores)
        self.reductions = [term for term in self.terms if term.kind == "reduce"]
        loads = (term for term in self.terms if term.kind == "load")
        if (
            lane.length == 1
            or not self.reductions
            or not all(runs_along(x.indices, lane) for x in loads)
        ):
            raise Unfit
        self.lanes = 8 * registers.bytes // max(32, *(term.type.width for term in self.reductions))

    @property
    def workgroups(self) -> int:
        return math.prod(axis.groups for axis in self.axes)

    def emit(self) -> None:
        raise NotImplementedError
