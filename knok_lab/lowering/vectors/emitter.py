"""Turns terms into scalar and vector ops. One loop at a time runs along the vectors' lanes."""

import contextlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, memref, scf, vector

from knok_lab.lowering.vectors.exponential import exponential
from knok_lab.lowering.vectors.terms import Index, Loop, Term

# Where each loop stands: an index value or None, and a constant to add to it.
Position = tuple[Any, int]
Point = Mapping[Loop, Position]


def number(value: int) -> Any:
    return arith.constant(ir.IndexType.get(), value)


def runs_along(indices: Sequence[Index], lane: Loop) -> bool:
    """Whether the lanes would all be one element, or elements that lie side by side."""
    steps = [index.step(lane) for index in indices]
    return not any(steps[:-1]) and steps[-1:] in ([], [0], [1])


class Emitter:
    def __init__(self, lane: Loop, lanes: int) -> None:
        self.lane, self.lanes = lane, lanes
        self._known: ChainMap[Any, Any] = ChainMap()

    @contextlib.contextmanager
    def inside(self, op: Any) -> Iterator[None]:
        """What is made in a loop's body is not known after it."""
        self._known = self._known.new_child()
        with ir.InsertionPoint(op.body):
            yield
        self._known = self._known.parents

    def repeat(
        self,
        span: range,
        carried: list[Any],
        body: Callable[[Position, list[Any]], list[Any]],
        most_unrolled: int = 1,
    ) -> list[Any]:
        if len(span) <= most_unrolled:
            for place in span:
                carried = body((None, place), carried)
            return carried
        op = scf.ForOp(*map(number, (span.start, span.stop, span.step)), carried)
        with self.inside(op):
            scf.yield_(body((op.induction_variable, 0), list(op.inner_iter_args)))
        return list(op.results)

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def _key(self, term: Term, point: Point) -> Any:
        return term, *(point[loop] for loop in sorted(term.loops))

    def bind(self, term: Term, point: Point, value: Any) -> None:
        self._known[self._key(term, point)] = value

    def vector_type(self, element: Any) -> Any:
        return ir.VectorType.get([self.lanes], element)

    def spread(self, value: Any) -> Any:
        if isinstance(value.type, ir.VectorType):
            return value
        return self._once(value, lambda: vector.broadcast(self.vector_type(value.type), value))

    def index(self, index: Index, point: Point) -> Any:
        moving = tuple(
            (point[loop][0], n) for loop, n in index.factors if point[loop][0] is not None
        )
        offset = index.offset + sum(point[loop][1] * n for loop, n in index.factors)

        def add_up() -> Any:
            total = number(offset)
            for value, factor in moving:
                total = arith.addi(total, arith.muli(value, number(factor)))
            return total

        return self._once((moving, offset), add_up)

    def mask(self, point: Point) -> Any:
        """For a vector that would reach past the end of its loop; otherwise None."""
        base, offset = point[self.lane]
        if base is not None or (count := self.lane.length - offset) >= self.lanes:
            return None
        type = self.vector_type(ir.IntegerType.get_signless(1))
        return self._once(count, lambda: vector.constant_mask(type, [count]))

    def load(self, buffer: Any, indices: Sequence[Index], point: Point) -> Any:
        places = [self.index(index, point) for index in indices]
        if not any(index.step(self.lane) for index in indices):
            return memref.load(buffer, places)
        type = self.vector_type(buffer.type.element_type)
        if (mask := self.mask(point)) is None:
            return vector.load(type, buffer, places)
        zero = arith.constant(
            type.element_type, 0 if isinstance(type.element_type, ir.IntegerType) else 0.0
        )
        return vector.maskedload(type, buffer, places, mask, self.spread(zero))

    def store(self, value: Any, buffer: Any, indices: Sequence[Index], point: Point) -> None:
        places = [self.index(index, point) for index in indices]
        if not any(index.step(self.lane) for index in indices):
            memref.store(value, buffer, places)
        elif (mask := self.mask(point)) is None:
            vector.store(self.spread(value), buffer, places)
        else:
            vector.maskedstore(buffer, places, mask, self.spread(value))

    def value(self, term: Term, point: Point) -> Any:
        """A vector if the term varies along the lanes, else a scalar. Reductions must be bound."""
        key = self._key(term, point)
        if key not in self._known:
            self._known[key] = self._make(term, point)
        return self._known[key]

    def _make(self, term: Term, point: Point) -> Any:
        if term.kind == "given":
            return term.source
        if term.kind == "load":
            return self.load(term.source, term.indices, point)
        if term.kind == "index":
            first = self.index(term.indices[0], point)
            if not (step := term.indices[0].step(self.lane)):
                return first
            steps = arith.muli(vector.step(self.vector_type(term.type)), self.spread(number(step)))
            return arith.addi(self.spread(first), steps)
        assert term.kind == "apply"
        operands = []
        for operand in term.operands:
            operands.append(self.value(operand, point))
        return self.apply(term.source, operands)

    def apply(self, model: Any, operands: list[Any]) -> Any:
        """A scalar op of the kernel as it was, on these scalars or vectors."""
        type = model.results[0].type
        if any(isinstance(operand.type, ir.VectorType) for operand in operands):
            type, operands = self.vector_type(type), list(map(self.spread, operands))
            if model.name == "math.exp" and isinstance(type.element_type, ir.F32Type):
                with model.location:
                    return exponential(operands[0])
        settings = {name: model.attributes[name] for name in model.attributes}
        return ir.Operation.create(
            model.name, [type], operands, settings, loc=model.location
        ).result

    def accumulate(self, reduction: Term, total: Any, point: Point) -> Any:
        """`total` with the reduction's term at `point` taken in."""
        combiner, term = reduction.source, reduction.operands[1]
        with combiner.location:
            if (
                combiner.name == "arith.addf"
                and term.kind == "apply"
                and term.source.name == "arith.mulf"
            ):
                left, right = (self.spread(self.value(x, point)) for x in term.operands)
                return vector.fma(left, right, total)
            return self.combine(combiner, total, self.spread(self.value(term, point)))

    def combine(self, combiner: Any, total: Any, new: Any) -> Any:
        if order := {"arith.maximumf": "OGT", "arith.minimumf": "OLT"}.get(combiner.name):
            # Half the instructions of maximumf, which also tells the two zeros apart.
            keeps = arith.cmpf(arith.CmpFPredicate[order], total, new)
            is_nan = arith.cmpf(arith.CmpFPredicate.UNO, total, total)
            return arith.select(is_nan, total, arith.select(keeps, total, new))
        return self.apply(combiner, [new, total])
