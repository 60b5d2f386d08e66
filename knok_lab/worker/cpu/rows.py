"""Softmax, norms and sums along rows: a few passes over one row while it is in the cache."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from knok_lab.schedule.formulas import REDUCTIONS, Formula, instructions
from knok_lab.schedule.indices import Index, Loop
from knok_lab.schedule.memory import CACHE_LINE
from knok_lab.worker.cpu.emitter import CpuEmitter
from knok_lab.worker.cpu.grid import each_tile
from knok_lab.worker.emit import memory
from knok_lab.worker.emit.scalars import Scalar
from knok_lab.worker.emit.terms import Point, Position

_CHEAPEST_KEPT = 10  # instructions
_SCRATCH_BYTES = 24_576  # IREE allows a kernel 32 KiB of stack

Visit = Callable[[Point, list[Scalar]], list[Scalar]]


def _kept_terms(formula: Formula, passes: list[tuple[int, ...]], lane: Loop) -> dict[int, int]:
    """The costly terms that several passes need, each with the first of those passes."""
    first_pass: dict[int, int] = {}
    kept: dict[int, int] = {}
    room = _SCRATCH_BYTES
    for this_pass, roots in enumerate(passes):
        needed = set(roots)
        for number in reversed(range(max(roots) + 1)):
            if number not in needed or lane not in formula.dependence[number]:
                continue
            term, along = formula.terms[number], formula.behind([number])
            is_repeated = first_pass.setdefault(number, this_pass) < this_pass
            cost = sum(
                instructions(formula.terms[n].op) for n in along if lane in formula.dependence[n]
            )
            size = lane.length * term.dtype.itemsize
            if is_repeated and number not in kept and cost > _CHEAPEST_KEPT and size <= room:
                kept[number], room = first_pass[number], room - size
            if number not in kept and term.op not in REDUCTIONS:
                needed.update(term.operands)
    return dict(sorted(kept.items()))


class _Rows:
    def __init__(self, emitter: CpuEmitter) -> None:
        assert emitter.lane is not None
        self.emitter, self.formula, self.lane = emitter, emitter.formula, emitter.lane
        terms = self.formula.terms
        self.passes = [terms[number].operands for number in self.formula.reductions]
        self.passes.append(self.formula.results)
        self.kept = _kept_terms(self.formula, self.passes, self.lane)
        self.scratch = {n: memory.scratch(terms[n].dtype, self.lane.length) for n in self.kept}

    def write_row(self, row: Point) -> None:
        emitter = self.emitter
        for this_pass, reduction in enumerate(self.formula.reductions):
            visit, start = partial(self._take_in, this_pass), [emitter.neutral(reduction)]
            emitter.hoist(self.passes[this_pass], row)
            (total,) = self._sweep(self.formula.reduced, row, start, visit)
            emitter.bind(reduction, row, self._across_lanes(reduction, total))
        if self.lane in self.formula.loops:
            emitter.hoist(self.formula.results, row)
            self._sweep((self.lane,), row, [], self._store)
        else:
            emitter.store(row)

    def _sweep(
        self, loops: tuple[Loop, ...], row: Point, totals: list[Scalar], visit: Visit
    ) -> list[Scalar]:
        """Visit each vector of these loops, of which the lane loop is the last."""
        loop, lanes = loops[0], self.emitter.lanes

        def step(position: Position, totals: list[Scalar], count: int = lanes) -> list[Scalar]:
            if loops[1:]:
                return self._sweep(loops[1:], row.at(loop, position), totals, visit)
            return visit(replace(row.at(loop, position), count=count), totals)

        if loops[1:]:
            return self.emitter.repeat(range(loop.length), totals, step)
        left_over = loop.length % lanes
        whole_vectors = range(0, loop.length - left_over, lanes)
        totals = self.emitter.repeat(whole_vectors, totals, step, loop=loop)
        return step((None, loop.length - left_over), totals, left_over) if left_over else totals

    def _share(self, this_pass: int, point: Point) -> None:
        """Put aside what later passes need, and fetch what earlier ones did."""
        emitter = self.emitter
        for number, first_pass in self.kept.items():
            buffer, start = self.scratch[number], emitter.position(Index.of(self.lane), point)
            if first_pass == this_pass:
                memory.store_run(emitter.value(number, point), buffer, start, point.count)
            elif first_pass < this_pass:
                dtype = self.formula.terms[number].dtype
                value = memory.load_spaced(buffer, dtype, start, 1, point.count, emitter.lanes)
                emitter.bind(number, point, value)

    def _fetch_ahead(self, point: Point) -> None:
        """Ask for this part of the next row, and of the output, so that memory is never idle."""
        emitter, formula = self.emitter, self.formula
        wanted = [(formula.result, formula.store)] if emitter.tiling.fetched_ahead else []
        for number, rows in emitter.tiling.fetched_ahead:
            position = formula.loads[number].position
            ahead = position.shifted(rows * position.step(formula.loops[-2]))
            wanted.append((number, formula.loads[number]._replace(position=ahead)))
        for number, access in wanted:
            for lane in range(0, point.count, CACHE_LINE // formula.terms[number].dtype.itemsize):
                memory.prefetch(
                    emitter.buffers[access.buffer], emitter.address(access, point, lane)
                )

    def _take_in(self, this_pass: int, point: Point, totals: list[Scalar]) -> list[Scalar]:
        self._share(this_pass, point)
        if this_pass == 1:
            self._fetch_ahead(point)
        (old,), lanes = totals, self.emitter.lanes
        new = self.emitter.accumulate(self.formula.reductions[this_pass], old, point)
        if point.count == lanes:
            return [new]
        return [
            memory.shuffled(new, [*range(point.count), *range(lanes + point.count, 2 * lanes)], old)
        ]

    def _store(self, point: Point, _: list[Scalar]) -> list[Scalar]:
        self._share(len(self.passes) - 1, point)
        self.emitter.store(point)
        return []

    def _across_lanes(self, reduction: int, total: Scalar) -> Scalar:
        """In halves, since LLVM would add a vector's lanes one after another."""
        while (half := total.lanes // 2) > 0:
            with self.emitter.locations[reduction]:
                halves = [memory.shuffled(total, range(at, at + half)) for at in (0, half)]
            total = self.emitter.combine(reduction, *halves)
        return total


def write_rows(emitter: CpuEmitter) -> None:
    each_tile(emitter, emitter.tiling.axes, _Rows(emitter).write_row)
