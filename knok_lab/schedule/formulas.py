"""What a kernel computes: a formula for one element, and the loops that it runs in."""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from knok_lab.ir.types import DType
from knok_lab.primitives.elementwise import TRANSCENDENTALS
from knok_lab.schedule.indices import Index, Loop, row_major, weighted_sum

REDUCTIONS = ("sum", "prod", "max", "min", "cumsum")

# In vector instructions. Other ops count as one.
_INSTRUCTIONS = {
    **dict.fromkeys(TRANSCENDENTALS, 20),
    **dict.fromkeys(("sin", "cos", "tan", "power", "remainder", "floor_divide"), 200),
    **dict.fromkeys(("exp2", "log2", "log10"), 100),
    **dict.fromkeys(("divide", "sqrt"), 6),
    "constant": 0,
}


def instructions(op: str) -> int:
    return _INSTRUCTIONS.get(op, 1)


def starting_value(reduction: str, dtype: DType) -> float:
    """What a reduction holds before its first term."""
    least, most = dtype.limits
    zero = -0.0 if dtype.kind == "float" else 0
    start: float = {"sum": 0, "cumsum": zero, "prod": 1, "max": least, "min": most}[reduction]
    return start


class Access(NamedTuple):
    """An element of one of the kernel's buffers."""

    buffer: int
    position: Index
    # In a gather or a scatter, `row_stride` times the value of the term `row` is added.
    row: int | None = None
    row_stride: int = 0
    # A packed operand is cut along the lane loop into panels: their width, and their distance.
    panels: tuple[int, int] | None = None
    # In a pad or a concatenation, the element exists only where the term `guard` is true.
    guard: int | None = None

    @property
    def is_plain(self) -> bool:
        """Whether its position alone says what is read."""
        return self.row is None and self.guard is None


class Term(NamedTuple):
    """One step of a formula.

    `op` is an elementwise primitive or a reduction, whose `operands` are the numbers of earlier
    terms. Or it is a `load` of an Access, a `constant`, or the `position` that an Index gives.
    """

    op: str
    dtype: DType
    operands: tuple[int, ...] = ()
    detail: Any = None


class Stop(NamedTuple):
    """The last loop, or the reduced one, may end early. `term` gives the steps that a row needs."""

    term: int
    is_reduced: bool


@dataclass(frozen=True)
class Formula:
    """For each step of `loops`, the term `result` goes to `store`, which is in buffer 0.

    Reductions run over `reduced`. In a softmax or a norm, that is also the last of `loops`.
    """

    loops: tuple[Loop, ...]
    reduced: tuple[Loop, ...]
    terms: tuple[Term, ...]
    result: int
    store: Access
    stop: Stop | None = None
    more_results: tuple[int, ...] = ()  # each goes to the same position, in a buffer of its own

    @property
    def results(self) -> tuple[int, ...]:
        return self.result, *self.more_results

    @property
    def stores(self) -> list[Access]:
        """Where each of a kernel's `results` goes."""
        return [self.store._replace(buffer=place) for place in range(len(self.results))]

    @cached_property
    def reductions(self) -> list[int]:
        return [number for number, term in enumerate(self.terms) if term.op in REDUCTIONS]

    @cached_property
    def loads(self) -> dict[int, Access]:
        return {number: term.detail for number, term in enumerate(self.terms) if term.op == "load"}

    @cached_property
    def dependence(self) -> list[frozenset[Loop]]:
        """For each term, the loops along which its value changes."""
        found: list[frozenset[Loop]] = []
        for term in self.terms:
            loops = frozenset[Loop]().union(*(found[operand] for operand in term.operands))
            if term.op == "cumsum":  # it has a new total at each step
                loops = frozenset(self.loops + self.reduced)
            elif term.op in REDUCTIONS:
                loops = frozenset(self.loops) - frozenset(self.reduced)
            elif term.op == "load" and term.detail.buffer == 0:  # any step may have changed it
                loops = frozenset(self.loops)
            elif term.op in ("load", "position"):
                loops |= (term.detail.position if term.op == "load" else term.detail).loops
            found.append(loops)
        return found

    @property
    def size(self) -> int:
        return math.prod(loop.length for loop in self.loops)

    @property
    def depth(self) -> int:
        return math.prod(loop.length for loop in self.reduced)

    @property
    def updates_may_meet(self) -> bool:
        """Whether it is a scatter in which a later update may have to see an earlier one."""
        return self.store.row is not None and not self.store.position.loops >= set(self.loops)

    @property
    def stopped_loop(self) -> Loop | None:
        return self.stop and (self.reduced if self.stop.is_reduced else self.loops)[-1]

    def is_below_maximum(self, number: int) -> bool:
        """Whether the term is `x - max(x)`, which is never positive."""
        if (term := self.terms[number]).op != "subtract":
            return False
        largest = self.terms[term.operands[1]]
        return largest.op == "max" and largest.operands == term.operands[:1]

    def behind(self, numbers: Iterable[int]) -> list[int]:
        """These terms and those that they need, in order, as far back as any reduction."""
        needed = set(numbers)
        for number in reversed(range(len(self.terms))):
            if number in needed and self.terms[number].op not in REDUCTIONS:
                needed.update(self.terms[number].operands)
        return sorted(needed)

    def cost(self, numbers: Iterable[int]) -> int:
        """About how many instructions these terms take, given the reductions that they read."""
        return sum(instructions(self.terms[number].op) for number in self.behind(numbers))

    def with_accesses(self, change: Callable[[Access], Access]) -> Formula:
        terms = (t._replace(detail=change(t.detail)) if t.op == "load" else t for t in self.terms)
        return replace(self, terms=tuple(terms), store=change(self.store))

    def _with_indices(self, change: Callable[[Index], Index]) -> Formula:
        terms = (
            t._replace(detail=change(t.detail)) if t.op == "position" else t for t in self.terms
        )
        formula = replace(self, terms=tuple(terms))
        return formula.with_accesses(lambda old: old._replace(position=change(old.position)))

    def with_loops(self, new_loops: Mapping[Loop, Loop | None]) -> Formula:
        """With each of these loops replaced, or left out."""

        def moved(index: Index) -> Index:
            steps = ((new_loops.get(loop, loop), step) for loop, step in index.steps)
            return Index(tuple(sorted((loop, step) for loop, step in steps if loop)), index.offset)

        def kept(loops: tuple[Loop, ...]) -> tuple[Loop, ...]:
            return tuple(filter(None, (new_loops.get(loop, loop) for loop in loops)))

        formula = self._with_indices(moved)
        return replace(formula, loops=kept(self.loops), reduced=kept(self.reduced))

    def with_split_loop(self, loop: Loop, outer_length: int) -> Formula:
        outer = Loop(1 + max(x.number for x in self.loops + self.reduced), outer_length)
        inner, place = Loop(loop.number, loop.length // outer_length), self.loops.index(loop)

        def split(index: Index) -> Index:
            parts = (index.without(loop), 1), (row_major((outer, inner)), index.step(loop))
            return weighted_sum(parts)

        loops = (*self.loops[:place], outer, inner, *self.loops[place + 1 :])
        return replace(self._with_indices(split), loops=loops)

    def _can_merge(self, outer: Loop, inner: Loop) -> bool:
        indices = [access.position for access in (self.store, *self.loads.values())]
        indices += [term.detail for term in self.terms if term.op == "position"]
        is_same_kind = (outer in self.reduced) == (inner in self.reduced)
        is_packed = inner in self.loops[-1:] and any(x.panels for x in self.loads.values())
        return (
            is_same_kind
            and not is_packed
            and inner != self.stopped_loop
            and all(i.step(outer) == i.step(inner) * inner.length for i in indices)
        )

    def with_merged_loops(self) -> Formula:
        """Two loops become one where every tensor is read straight through both."""
        for outer, inner in (*itertools.pairwise(self.loops), *itertools.pairwise(self.reduced)):
            if self._can_merge(outer, inner):
                merged = Loop(inner.number, outer.length * inner.length)
                return self.with_loops({outer: None, inner: merged}).with_merged_loops()
        in_order = enumerate(dict.fromkeys(self.loops + self.reduced))
        return self.with_loops({loop: Loop(number, loop.length) for number, loop in in_order})
