"""How a formula's loops are run: which lies along a vector's lanes, and which workgroups share."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from knok_lab.schedule.cores import Core
from knok_lab.schedule.formulas import Access, Formula
from knok_lab.schedule.indices import Loop

# Of one recent core. A factor of two matters little.
_INSTRUCTIONS_A_SECOND = 6e9
_BYTES_A_SECOND = 50e9

_SHORTEST_WORKGROUP, _LONGEST_WORKGROUP = 1.5e-6, 5e-4  # in seconds
_ENOUGH_WORKGROUPS = 256  # four for each of 64 cores

SHORT_FORMULA, _LONG_FORMULA = 12, 80  # in instructions
_TRANSPOSED_SIDE = 8
_LONGEST_STRIP = 256
_FAR_ROWS_BYTES = 2**20
_NARROWEST_STRIP, _LONGEST_STRIP_SECONDS = 192, 5e-3  # of a scatter's columns


class Axis(NamedTuple):
    """A loop that is taken a tile at a time. A workgroup takes `share` of the tiles."""

    loop: Loop
    tile: int = 1
    share: int = 0

    @property
    def tiles(self) -> int:
        return -(-self.loop.length // self.tile)

    @property
    def groups(self) -> int:
        return -(-self.tiles // self.share)


@dataclass(frozen=True)
class Tiling:
    """`worker/cpu/` has a writer for each strategy."""

    strategy: Literal["elements", "transposed", "blocks", "rows"]
    lane: Loop | None  # the loop along which a vector lies
    lanes: int
    axes: tuple[Axis, ...]  # neighbouring workgroups differ in the last
    seconds: float  # an estimate, for one core
    row: Loop | None = None  # the other loop of a tile that has two
    is_ordered: bool = False  # whether the workgroups must run one after another
    row_parts: tuple[Loop, ...] = ()  # if `row` counts through several loops, as through pixels
    last_vectors: int = 0  # if the last block of each row computes only this many vectors
    fetched_ahead: tuple[tuple[int, int], ...] = ()  # a load's term, and by how many steps

    @property
    def workgroups(self) -> int:
        return math.prod(axis.groups for axis in self.axes)

    def tile(self, loop: Loop | None) -> int:
        return next((axis.tile for axis in self.axes if axis.loop == loop), 1)

    @property
    def overlaps(self) -> bool:
        """Whether a last tile moves back to end with its loop, and so repeats some elements."""
        is_ragged = any(axis.loop.length % axis.tile for axis in self.axes)
        return is_ragged and self.strategy != "elements"


def with_shares(axes: Sequence[Axis], seconds: float) -> tuple[Axis, ...]:
    """The axes, with the outer ones cut until there are workgroups enough.

    The cores at hand play no part, so the results are the same on any number of threads.
    """
    wanted = max(seconds / _LONGEST_WORKGROUP, _ENOUGH_WORKGROUPS)
    wanted, shared = min(wanted, seconds / _SHORTEST_WORKGROUP), []
    for axis in axes:
        share = axis.share or -(-axis.tiles // max(1, min(axis.tiles, round(wanted))))
        shared.append(axis._replace(share=share))
        wanted /= shared[-1].groups
    return tuple(shared)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def is_scattered(formula: Formula, access: Access, lane: Loop | None) -> bool:
    """Whether a vector's elements would have to be moved one by one."""
    follows_data = access.row is not None and lane in formula.dependence[access.row]
    return follows_data or abs(access.position.step(lane)) > 1


def inner_loads(formula: Formula) -> dict[int, Access]:
    """Those inside a reduction."""
    terms = formula.behind(formula.terms[number].operands[0] for number in formula.reductions)
    return {number: formula.loads[number] for number in terms if number in formula.loads}


def estimate_seconds(formula: Formula, lane: Loop | None, lanes: int) -> float:
    def cost(*numbers: int) -> int:
        loads = (formula.loads[n] for n in formula.behind(numbers) if n in formula.loads)
        return formula.cost(numbers) + lanes * sum(is_scattered(formula, x, lane) for x in loads)

    outer = math.prod(loop.length for loop in formula.loops if loop not in formula.reduced)
    steps = formula.size * (cost(*formula.results) + 1)
    for number in formula.reductions:
        term = formula.terms[number].operands[0]
        is_product = formula.terms[term].op == "multiply" and formula.cost([term]) == 3
        steps += outer * formula.depth * (1 if is_product else cost(term) + 1)
    moved = sum(formula.size * formula.terms[n].dtype.itemsize for n in formula.results) + sum(
        formula.terms[number].dtype.itemsize * math.prod(x.length for x in access.position.loops)
        for number, access in formula.loads.items()
    )
    used_lanes = min(lanes, lane.length) if lane else 1
    return steps / used_lanes / _INSTRUCTIONS_A_SECOND + moved / _BYTES_A_SECOND


def _widened(lanes: int, cost: int, lane: Loop) -> int:
    """Several registers at a time keep the CPU busy, unless a long formula already does."""
    registers = 4 if cost <= SHORT_FORMULA else 2 if cost <= _LONG_FORMULA else 1
    return min(lanes * registers, power_of_two(lane.length))


def element_tiling(formula: Formula, lanes: int) -> Tiling:
    lane, store = formula.loops[-1] if formula.loops else None, formula.store
    row_loops = frozenset() if store.row is None else formula.dependence[store.row]
    is_ordered = formula.updates_may_meet
    if lane is None or lane in row_loops or (is_ordered and not store.position.step(lane)):
        lane, lanes = None, 1
    seconds = estimate_seconds(formula, lane, lanes)
    if lane and not any(is_scattered(formula, x, lane) for x in (store, *formula.loads.values())):
        lanes = _widened(lanes, formula.cost(formula.results), lane)
    elif lane:
        lanes = min(lanes, power_of_two(lane.length))
    axes = [Axis(loop, lanes if loop == lane else 1) for loop in formula.loops]
    if is_ordered and lane and (strips := _in_strips(axes, seconds)):
        return Tiling("elements", lane, lanes, strips, seconds)
    return Tiling("elements", lane, lanes, with_shares(axes, seconds), seconds, None, is_ordered)


def _in_strips(axes: Sequence[Axis], seconds: float) -> tuple[Axis, ...] | None:
    """Workgroups that each make every update of a scatter, but to columns of their own."""
    *rows, columns = axes
    strips = min(columns.loop.length // _NARROWEST_STRIP, int(seconds / _SHORTEST_WORKGROUP))
    if strips < 2 or seconds / strips > _LONGEST_STRIP_SECONDS:
        return None
    whole_rows = (axis._replace(share=axis.tiles) for axis in rows)
    return *whole_rows, columns._replace(share=-(-columns.tiles // strips))


def transposed_tiling(formula: Formula, lanes: int) -> Tiling | None:
    """Squares that are read along one loop, turned in registers, and written along another."""
    if len(formula.loops) < 2 or formula.store.row is not None:
        return None
    *outer, lane = formula.loops
    crossing = [x for x in formula.loads.values() if is_scattered(formula, x, lane)]
    side = min(lanes, _TRANSPOSED_SIDE)
    rows = [loop for loop in outer if all(x.position.step(loop) == 1 for x in crossing)]
    if not crossing or not rows or formula.cost(formula.results) > _LONG_FORMULA:
        return None
    if any(access.guard is not None for access in crossing):
        return None
    row = rows[-1]
    chosen_by = (formula.dependence[x.row] for x in crossing if x.row is not None)
    if min(row.length, lane.length) < side or any(loops & {row, lane} for loops in chosen_by):
        return None
    seconds = estimate_seconds(formula, lane, side) / 2
    axes = [Axis(loop) for loop in outer if loop != row] + [Axis(row, side)]
    axes.append(Axis(lane, side, _LONGEST_STRIP // side))
    return Tiling("transposed", lane, side, with_shares(axes, seconds), seconds, row)


def row_tiling(formula: Formula, lanes: int) -> Tiling:
    lane = formula.reduced[-1]
    seconds = estimate_seconds(formula, lane, lanes)
    passes = [*formula.results, *(formula.terms[n].operands[0] for n in formula.reductions)]
    lanes = _widened(lanes, max(formula.cost([number]) for number in passes) // 3, lane)
    axes = [Axis(loop) for loop in formula.loops if loop != lane]
    tiling = Tiling("rows", lane, lanes, with_shares(axes, seconds), seconds)
    return replace(tiling, fetched_ahead=tuple((number, 1) for number in _far_rows(formula)))


def _far_rows(formula: Formula) -> Iterator[int]:
    """The loads whose next row should be on its way while the later passes work on this one."""
    if (
        len(formula.reductions) < 2
        or len(formula.loops) < 2
        or formula.reduced != formula.loops[-1:]
    ):
        return
    for number, access in formula.loads.items():
        size = math.prod(loop.length for loop in access.position.loops)
        is_far = size * formula.terms[number].dtype.itemsize > _FAR_ROWS_BYTES
        if is_far and access.row is None and access.position.step(formula.loops[-1]) == 1:
            yield number


def prefers_rows(formula: Formula) -> bool:
    """Whether vectors should lie along the reduction, and not across the results."""
    if formula.reduced[-1] in formula.loops or len(formula.reductions) > 1:
        return True
    reduction = formula.terms[formula.reductions[0]]
    if reduction.op == "cumsum" or (reduction.op == "prod" and reduction.dtype.kind == "float"):
        return False  # these go in order
    if not formula.loops:
        return True

    def scattered(lane: Loop) -> int:
        return sum(is_scattered(formula, x, lane) for x in inner_loads(formula).values())

    return scattered(formula.reduced[-1]) < scattered(formula.loops[-1])


def lanes_for(formula: Formula, core: Core) -> int:
    along = zip(formula.terms, formula.dependence, strict=True)
    vectors = [term for term, loops in along if not loops.isdisjoint(formula.loops[-1:])]
    carried = [formula.terms[number] for number in formula.reductions] or vectors
    sizes = (term.dtype.itemsize for term in carried if term.op != "position")
    return core.vector_bytes // max(4, *sizes, 0)
