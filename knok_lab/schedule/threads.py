"""How a formula's loops are shared among a GPU's threads."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from knok_lab.schedule.formulas import Formula
from knok_lab.schedule.indices import Loop
from knok_lab.schedule.tiles import inner_loads, is_scattered, power_of_two, prefers_rows

THREADS = 256  # in a workgroup, at most
SIDE = 16  # of a workgroup whose threads form a square
_WARP, _NARROWEST_STRIP = 32, 8  # neighbouring threads, whose loads are served together
_BUSY_THREADS, _BUSY_WORKGROUPS = 2**17, 120  # enough to occupy a large GPU
_FEWEST_STEPS = 4  # for each thread of a team, to repay combining their totals
_FEWEST_STAGED_TERMS = 8
_LARGEST_BLOCK_BYTES = 32  # along each side of one thread's block of a product
_UPDATES_FOR_AN_OWNER = 16


class Share(NamedTuple):
    """Some loops, counted through as one. A workgroup has `threads` along them."""

    loops: tuple[Loop, ...]
    threads: int
    each: int = 1  # the steps that one thread takes
    is_team: bool = False  # its threads share one reduction, and take as many steps as that needs

    @property
    def length(self) -> int:
        return math.prod(loop.length for loop in self.loops)

    @property
    def groups(self) -> int:
        return 1 if self.is_team else -(-self.length // (self.threads * self.each))


@dataclass(frozen=True)
class GpuTiling:
    """`worker/gpu/` has a writer for each strategy."""

    strategy: Literal["threads", "product", "scatter"]
    shares: tuple[Share, ...]  # neighbouring threads differ in the last

    # What the planner asks of any tiling. IREE's runtime needs none of it.
    seconds = 0.0
    is_ordered = overlaps = False

    @property
    def workgroups(self) -> int:
        return math.prod(share.groups for share in self.shares)

    @property
    def threads(self) -> int:
        return math.prod(share.threads for share in self.shares)

    @property
    def team(self) -> Share | None:
        return next((share for share in self.shares if share.is_team), None)


def _spread(loops: tuple[Loop, ...], most_threads: int = THREADS) -> Share:
    return Share(loops, min(most_threads, power_of_two(math.prod(x.length for x in loops))))


def _element_tiling(formula: Formula) -> GpuTiling:
    """A transpose gets a square of threads, so that both its loads and its stores lie together."""
    *outer, last = formula.loops or (Loop(0, 1),)
    crossing = [x for x in formula.loads.values() if is_scattered(formula, x, last)]
    for row in outer:
        is_large = min(row.length, last.length) >= SIDE
        if is_large and any(access.position.step(row) == 1 for access in crossing):
            others = Share(tuple(loop for loop in outer if loop != row), 1)
            return GpuTiling("threads", (others, Share((row,), SIDE), Share((last,), SIDE)))
    return GpuTiling("threads", (_spread(formula.loops),))


def _scatter_tiling(formula: Formula) -> GpuTiling:
    """Updates may meet, so each element has one owner, which makes all its updates in order."""
    columns = _spread(tuple(x for x in formula.loops if x in formula.store.position.loops))
    updates = formula.size // columns.length
    count = max(1, min(updates // _UPDATES_FOR_AN_OWNER, _BUSY_THREADS // columns.length))
    owners = _spread((Loop(-1, power_of_two(count)),), THREADS // columns.threads)
    return GpuTiling("scatter", (owners, columns))


def _lies_along_rows(formula: Formula) -> bool:
    """Whether a reduction's terms are neighbours in memory, rather than its results."""
    if formula.terms[formula.reductions[0]].op == "cumsum":
        return formula.store.position.step(formula.reduced[-1]) == 1
    return prefers_rows(formula)


def _team_tiling(formula: Formula) -> GpuTiling:
    results = tuple(loop for loop in formula.loops if loop not in formula.reduced)
    reduction, count = formula.terms[formula.reductions[0]], _spread(results).length
    if reduction.op == "prod" and reduction.dtype.kind == "float":  # it goes in order
        return GpuTiling("threads", (_spread(results),))
    shared = max(reversed(formula.reduced), key=lambda loop: min(loop.length, _WARP))
    is_along_rows = _lies_along_rows(formula) and shared == formula.reduced[-1]
    wanted = max(_BUSY_THREADS // count, _WARP if is_along_rows else 1)
    most = THREADS if is_along_rows else THREADS // _spread(results, _NARROWEST_STRIP).threads
    size = power_of_two(max(1, min(wanted, most, shared.length // _FEWEST_STEPS)))
    team, others = Share((shared,), size, is_team=True), _spread(results, THREADS // size)
    return GpuTiling("threads", (others, team) if is_along_rows else (team, others))


def _product_tiling(formula: Formula) -> GpuTiling | None:
    """For a reduction over two tensors, of which one ignores the rows and the other the columns."""
    loads = inner_loads(formula)
    reduction = formula.terms[formula.reductions[0]]
    if reduction.op != "sum" or len(formula.reductions) > 1 or formula.reduced[-1] in formula.loops:
        return None
    has_position = any(
        formula.terms[n].op == "position" for n in formula.behind(reduction.operands)
    )
    if len(loads) != 2 or has_position or not all(x.is_plain for x in loads.values()):
        return None
    first, second = (access.position.loops for access in loads.values())
    sides = [
        tuple(x for x in formula.loops if x in a - b) for a, b in ((first, second), (second, first))
    ]
    rows, columns = (Share(loops, SIDE) for loops in sorted(sides))
    if min(rows.length, columns.length) < SIDE or formula.depth < _FEWEST_STAGED_TERMS:
        return None
    batch = Share(tuple(x for x in formula.loops if x not in rows.loops + columns.loops), 1)
    most = _LARGEST_BLOCK_BYTES // max(4, *(formula.terms[n].dtype.itemsize for n in loads))
    tiling = GpuTiling("product", (batch, rows, columns))

    # A larger block loads less for each term, but leaves fewer workgroups.
    while True:
        growing = [x for x in (columns, rows) if x.each < most and x.groups > 1]
        if not growing:
            return tiling
        smaller = min(growing, key=lambda share: share.each)
        rows, columns = (
            x._replace(each=2 * x.each) if x is smaller else x for x in (rows, columns)
        )
        larger = GpuTiling("product", (batch, rows, columns))
        if larger.workgroups < _BUSY_WORKGROUPS:
            return tiling
        tiling = larger


def gpu_tiling(formula: Formula) -> GpuTiling:
    if formula.updates_may_meet:
        return _scatter_tiling(formula)
    if not formula.reductions:
        return _element_tiling(formula)
    return _product_tiling(formula) or _team_tiling(formula)
