"""Turns a formula's terms into scalar and vector ops. One loop runs along the vectors' lanes."""

import contextlib
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import arith, scf

from knok_lab.ir.types import DType, boolean, i64, u16
from knok_lab.schedule.formulas import REDUCTIONS, Access, Formula, Term, starting_value
from knok_lab.schedule.indices import Index, Loop
from knok_lab.worker.emit import memory
from knok_lab.worker.emit.elements import Rules
from knok_lab.worker.emit.scalars import Scalar, fma, literal, rounded_product

# Where a loop stands: an index value or None, and a constant to add to it.
Position = tuple[Any, int]
START: Position = None, 0
LoopBody = Callable[[Position, list[Scalar]], list[Scalar]]


@dataclass(frozen=True)
class Point:
    """Where one vector lies. Its first `count` lanes are within the lane loop."""

    positions: Mapping[Loop, Position]
    count: int = 1
    tile: Any = None  # the number of the lane loop's tile, if there are several

    def at(self, loop: Loop, position: Position) -> Point:
        return replace(self, positions={**self.positions, loop: position})

    def moved(self, loop: Loop | None, by: int) -> Point:
        if loop is None:
            return self
        value, offset = self.positions[loop]
        return self.at(loop, (value, offset + by))


class Emitter:
    """`buffers` are the kernel's memrefs, and `locations` those of its terms.

    `cpu/emitter.py` and `gpu/emitter.py` each add to it.
    """

    lane: Loop | None = None
    lanes = 1
    _has_fma = True

    def __init__(
        self, formula: Formula, buffers: Sequence[Any], locations: Sequence[Any], rules: Rules
    ) -> None:
        self.formula, self.buffers, self.locations, self._rules = formula, buffers, locations, rules
        self._adds = any(t.op in ("add", "subtract", "sum", "cumsum") for t in formula.terms)
        self._known: ChainMap[Any, Any] = ChainMap()

    def stop_of(self, loop: Loop | None, end: Any, tile: int = 1) -> Any:
        """`end`, which counts tiles of the loop, or less if the loop may end early."""
        return end

    @contextlib.contextmanager
    def inside(self, block: Any) -> Iterator[None]:
        """What is made in a block is not known after it."""
        self._known = self._known.new_child()
        with ir.InsertionPoint(block):
            yield
        self._known = self._known.parents

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._known:
            self._known[key] = make()
        return self._known[key]

    def number(self, value: int) -> Any:
        return self._once(("number", value), lambda: arith.constant(ir.IndexType.get(), value))

    def repeat(
        self,
        span: range,
        carried: list[Scalar],
        body: LoopBody,
        most_unrolled: int = 1,
        loop: Loop | None = None,
    ) -> list[Scalar]:
        """A loop whose `body` gives the next values of what is `carried`. `span` is of `loop`."""
        if len(span) <= most_unrolled:
            for place in span:
                carried = body((None, place), carried)
            return carried
        start, stop, step = map(self.number, (span.start, span.stop, span.step))
        return self.loop(start, self.stop_of(loop, stop), step, carried, body)

    def loop(
        self, start: Any, stop: Any, step: Any, carried: list[Scalar], body: LoopBody
    ) -> list[Scalar]:
        """The same, between bounds that are known only when it runs."""

        def typed(values: Any) -> list[Scalar]:
            return [Scalar(new, old.dtype) for new, old in zip(values, carried, strict=True)]

        op = scf.ForOp(start, stop, step, [x.value for x in carried])
        with self.inside(op.body):
            results = body((op.induction_variable, 0), typed(op.inner_iter_args))
            scf.yield_([x.value for x in results])
        return typed(op.results)

    def digits(self, count: Any, lengths: Sequence[int]) -> list[Any]:
        """Where nested loops of these lengths stand after `count` steps. All of them wrap round."""
        digits = []
        for length in map(self.number, reversed(lengths)):
            digits.append(arith.remui(count, length))
            count = arith.divui(count, length)
        return digits[::-1]

    def at_step(self, point: Point, loops: Sequence[Loop], step: Any) -> Point:
        digits = self.digits(step, [loop.length for loop in loops])
        for loop, digit in zip(loops, digits, strict=True):
            point = point.at(loop, (digit, 0))
        return point

    def weighted_sum(self, parts: tuple[tuple[Any, int], ...], offset: int = 0) -> Any:
        """`offset` plus each index value times its factor."""

        def make() -> Any:
            if not parts:
                return self.number(offset)
            if offset:
                return arith.addi(self.weighted_sum(parts), self.number(offset))
            value, factor = parts[-1]
            last = value if factor == 1 else arith.muli(value, self.number(factor))
            return arith.addi(self.weighted_sum(parts[:-1]), last) if parts[1:] else last

        return self._once((parts, offset), make)

    def position(self, index: Index, point: Point, *more: tuple[Any, int]) -> Any:
        """That of the first lane."""
        places = [(point.positions[loop], step) for loop, step in index.steps]
        moving = [(value, step) for (value, _), step in places if value is not None]
        offset = index.offset + sum(constant * step for (_, constant), step in places)
        return self.weighted_sum((*moving, *more), offset)

    def address(self, access: Access, point: Point, lane: int = 0, *more: tuple[Any, int]) -> Any:
        index = access.position.shifted(lane * access.position.step(self.lane))
        if access.row is not None:
            row = self.value(access.row, point)
            key = "row", row.value, lane if row.lanes > 1 else 0
            more += ((self._once(key, lambda: row.lane(lane).index), access.row_stride),)
        return self.position(index, point, *more)

    def _follows_data(self, access: Access) -> bool:
        return access.row is not None and self.lane in self.formula.dependence[access.row]

    def _load(self, access: Access, dtype: DType, point: Point) -> Scalar:
        buffer, step = self.buffers[access.buffer], access.position.step(self.lane)
        guard = None if access.guard is None else self.value(access.guard, point)
        is_masked = guard is not None and guard.lanes > 1
        count = point.count if step or is_masked or self._follows_data(access) else 1
        is_apart = abs(step) > memory.LONGEST_SKIP or (is_masked and step != 1)
        if count > 1 and (self._follows_data(access) or is_apart):
            positions = [self.address(access, point, lane) for lane in range(count)]
            return memory.load_each(buffer, dtype, positions, self.lanes, guard)
        start = self.address(access, point, count - 1 if step < 0 else 0)
        return memory.load_spaced(buffer, dtype, start, step or 1, count, self.lanes, guard)

    def store(self, point: Point) -> None:
        """Write the formula's results. All are computed first: one may replace another's input."""
        access, numbers = self.formula.store, self.formula.results
        results = [self.value(number, point) for number in numbers]
        step = access.position.step(self.lane)
        count = point.count if step else 1
        positions = [self.address(access, point, k) for k in range(1 if step == 1 else count)]
        for number, result, buffer in zip(numbers, results, self.buffers, strict=False):
            with self.locations[number]:
                if step == 1:
                    memory.store_run(result, buffer, positions[0], count)
                else:
                    memory.store_each(result, buffer, positions)

    def _key(self, number: int, point: Point) -> Any:
        loops = self.formula.dependence[number]
        count = point.count if self.lane in loops else 1
        return number, count, *(point.positions[loop] for loop in sorted(loops))

    def bind(self, number: int, point: Point, value: Scalar) -> None:
        """Say what a term's value is, as one must for a reduction."""
        self._known[self._key(number, point)] = value

    def value(self, number: int, point: Point) -> Scalar:
        key = self._key(number, point)
        if key not in self._known:
            term, operands = self.formula.terms[number], []
            for operand in term.operands:
                operands.append(self.value(operand, point))
            with self.locations[number]:
                self._known[key] = self._make(term, operands, point)
        value: Scalar = self._known[key]
        return value

    def hoist(self, numbers: Sequence[int], point: Point) -> None:
        """Compute now the parts of these terms that the loops to come do not change."""
        fixed = set(point.positions) - {self.lane}
        ready: set[int] = set()
        for number in self.formula.behind(numbers):
            term = self.formula.terms[number]
            if not self.formula.dependence[number] <= fixed:
                continue
            if self._key(number, point) in self._known or (
                term.op not in REDUCTIONS and ready.issuperset(term.operands)
            ):
                self.value(number, point)
                ready.add(number)

    def _make(self, term: Term, operands: list[Scalar], point: Point) -> Scalar:
        dtype = term.dtype
        if term.op == "load":
            return self._load(term.detail, dtype, point)
        if term.op == "constant" and dtype.is_half:
            return literal(np.array(term.detail, dtype.dtype).view(np.uint16), u16)
        if term.op == "constant":
            return literal(term.detail, dtype)
        if term.op == "position":
            return self._positions(term.detail, point)
        if term.op == "convert":
            (x,), source = operands, self.formula.terms[term.operands[0]].dtype
            x = x.cast(arith.bitcast, source) if source.is_half else x
            result = self._rules["convert"](x, dtype)
            return result.cast(arith.bitcast, u16) if dtype.is_half else result
        # Fused into one instruction, a * a - b * b would not be 0 when a equals b.
        if term.op == "multiply" and dtype.kind == "float" and self._adds and self._has_fma:
            return rounded_product(*operands)
        return self._rules[term.op](*operands)

    def _positions(self, index: Index, point: Point) -> Scalar:
        first = Scalar(
            arith.index_cast(ir.IntegerType.get_signless(64), self.position(index, point)), i64
        )
        if not (step := index.step(self.lane)) or self.lanes == 1:
            return first
        return first + Scalar(_vector_constant(np.arange(self.lanes, dtype=np.int64) * step), i64)

    def neutral(self, reduction: int) -> Scalar:
        """A vector from which the reduction can start."""
        op, dtype = self.formula.terms[reduction][:2]
        with self.locations[reduction]:
            return literal(starting_value(op, dtype), dtype, self.lanes)

    def accumulate(self, reduction: int, total: Scalar, point: Point) -> Scalar:
        """`total` with the reduction's term at `point` taken in."""
        op, dtype, (number,), _ = self.formula.terms[reduction]
        term = self.formula.terms[number]
        if op == "sum" and term.op == "multiply" and dtype.kind == "float" and self._has_fma:
            factors = [self.value(factor, point) for factor in term.operands]
            with self.locations[reduction]:
                left, right = (self._spread(factor) for factor in factors)
                return fma(left, right, total)
        return self.combine(reduction, total, self.value(number, point))

    def _spread(self, x: Scalar) -> Scalar:
        spread: Scalar = self._once(("spread", x.value), lambda: x.spread(self.lanes))
        return spread

    def combine(self, reduction: int, total: Scalar, new: Scalar) -> Scalar:
        op, dtype = self.formula.terms[reduction][:2]
        with self.locations[reduction]:
            if op not in ("max", "min"):
                return total * new if op == "prod" else total + new
            if dtype is boolean:
                return total | new if op == "max" else total & new
            return total.maximum(new) if op == "max" else total.minimum(new)


def _vector_constant(array: Any) -> Any:
    type = ir.VectorType.get([len(array)], ir.IntegerType.get_signless(64))
    return arith.constant(type, ir.DenseElementsAttr.get(array, type=type))
