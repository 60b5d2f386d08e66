"""Products and convolutions. Each thread keeps a block of the result in its registers.

The workgroup copies a strip of each operand to its shared memory, a few terms deep. All its threads
then multiply from there, while the next strips are on their way.
"""

from typing import Any

from iree.compiler.dialects import arith, gpu

from knok_lab.schedule.threads import SIDE, Share
from knok_lab.schedule.tiles import inner_loads
from knok_lab.worker.emit import memory
from knok_lab.worker.emit.scalars import Scalar
from knok_lab.worker.emit.terms import Point, Position
from knok_lab.worker.gpu.emitter import GpuEmitter

_RUN = 4  # neighbours that one instruction loads from shared memory
_LONGEST_UNROLLED_EPILOGUE = 8  # instructions


class _Strip:
    """One operand's part in shared memory: `SIDE` terms of the workgroup's rows, or its columns."""

    def __init__(self, emitter: GpuEmitter, share: Share, corner: Point) -> None:
        self.emitter, self.share, formula = emitter, share, emitter.formula
        loads = inner_loads(formula)
        (self.load,) = (n for n, x in loads.items() if share.loops[0] in x.position.loops)
        self.dtype = formula.terms[self.load].dtype
        self.pitch = SIDE * share.each + _RUN  # uneven, so that stores fall in different banks
        self.memory = emitter.shared_memory(self.dtype, SIDE * self.pitch)

        # Neighbouring threads fetch what lies together.
        self.term, self.first = emitter.digits(emitter.thread, [SIDE, SIDE])
        if loads[self.load].position.step(formula.reduced[-1]) == 1:
            self.term, self.first = self.first, self.term
        places = (emitter.weighted_sum(((self.first, 1),), SIDE * k) for k in range(share.each))
        self.points = [emitter.at_step(corner, share.loops, emitter.step(share, x)) for x in places]

    def fetch(self, first_term: Any) -> list[Scalar]:
        emitter, term = self.emitter, arith.addi(first_term, self.term)
        points = (emitter.at_step(x, emitter.formula.reduced, term) for x in self.points)
        return [emitter.value(self.load, point) for point in points]

    def put(self, fetched: list[Scalar]) -> None:
        for k, number in enumerate(fetched):
            start = self.emitter.weighted_sum(((self.term, self.pitch), (self.first, 1)), SIDE * k)
            memory.store_run(number, self.memory, start, 1)

    def own_place(self, k: Any) -> Any:
        """Of this thread's row or column `k`, among those of its workgroup."""
        emitter, run = self.emitter, min(_RUN, self.share.each)
        which_run, in_run = emitter.digits(k, [self.share.each // run, run])
        member = emitter.members[self.share]
        return emitter.weighted_sum(((member, run), (which_run, SIDE * run), (in_run, 1)))

    def own_numbers(self, term: Any) -> list[Scalar]:
        emitter = self.emitter
        places = (self.own_place(emitter.number(k)) for k in range(self.share.each))
        starts = (emitter.weighted_sum(((place, 1), (term, self.pitch))) for place in places)
        return [memory.load_one(self.memory, self.dtype, start) for start in starts]


class _Product:
    def __init__(self, emitter: GpuEmitter) -> None:
        self.emitter, self.formula = emitter, emitter.formula
        (self.reduction,), (batch, *sides) = self.formula.reductions, emitter.tiling.shares
        self.corner, self.tests = emitter.own_point([batch])
        self.rows, self.columns = (_Strip(emitter, share, self.corner) for share in sides)
        self.size = self.rows.share.each * self.columns.share.each  # of one thread's block

    def write(self) -> None:
        emitter, size = self.emitter, self.size

        def take_strips(position: Position, carried: list[Scalar]) -> list[Scalar]:
            self._put(carried[size:])
            fetched = self._fetch(arith.addi(position[0], emitter.number(SIDE)))
            totals = emitter.repeat(range(SIDE), carried[:size], self._take_term)
            gpu.barrier()
            return totals + fetched

        left_over = self.formula.depth % SIDE
        carried = [emitter.neutral(self.reduction)] * size + self._fetch(emitter.number(0))
        carried = emitter.repeat(
            range(0, self.formula.depth - left_over, SIDE), carried, take_strips, -1
        )
        totals = carried[:size]
        if left_over:
            self._put(carried[size:])
            totals = emitter.repeat(range(left_over), totals, self._take_term, 0)
        self._finish(totals)

    def _fetch(self, first_term: Any) -> list[Scalar]:
        return self.rows.fetch(first_term) + self.columns.fetch(first_term)

    def _put(self, fetched: list[Scalar]) -> None:
        self.rows.put(fetched[: self.rows.share.each])
        self.columns.put(fetched[self.rows.share.each :])
        gpu.barrier()

    def _take_term(self, position: Position, totals: list[Scalar]) -> list[Scalar]:
        """The points here load nothing. They only tell the block's elements apart."""
        emitter, rows, columns = self.emitter, self.rows, self.columns
        start = Point({**self.corner.positions, **dict.fromkeys(self.formula.reduced, position)})
        lefts, rights = (strip.own_numbers(position[0]) for strip in (rows, columns))
        new_totals = []
        for place, total in enumerate(totals):
            point, (row, column) = start, divmod(place, len(rights))
            for strip, k, number in ((rows, row, lefts[row]), (columns, column, rights[column])):
                point = Point({**point.positions, **dict.fromkeys(strip.share.loops, (None, k))})
                emitter.bind(strip.load, point, number)
            new_totals.append(emitter.accumulate(self.reduction, total, point))
        return new_totals

    def _finish(self, totals: list[Scalar]) -> None:
        """A long epilogue gets a loop, since it would be slow to compile for the whole block."""
        emitter, strips = self.emitter, (self.rows, self.columns)

        def finish(position: Position, totals: list[Scalar]) -> list[Scalar]:
            place = emitter.number(position[1]) if position[0] is None else position[0]
            point, tests = self.corner, list(self.tests)
            in_block = emitter.digits(place, [strip.share.each for strip in strips])
            for strip, k in zip(strips, in_block, strict=True):
                step = emitter.step(strip.share, strip.own_place(k))
                point = emitter.at_step(point, strip.share.loops, step)
                tests += emitter.exists(strip.share, step)
            with emitter.only_if(tests):
                emitter.bind(self.reduction, point, totals[0])
                emitter.store(point)
            return totals[1:] + totals[:1]  # registers cannot be indexed, so they move up

        is_short = self.formula.cost(self.formula.results) <= _LONGEST_UNROLLED_EPILOGUE
        emitter.repeat(range(self.size), totals, finish, self.size if is_short else 1)


def write_product(emitter: GpuEmitter) -> None:
    _Product(emitter).write()
