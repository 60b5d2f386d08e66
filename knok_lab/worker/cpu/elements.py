"""Kernels without a reduction."""

from knok_lab.schedule.tiles import is_scattered
from knok_lab.worker.cpu.emitter import CpuEmitter
from knok_lab.worker.cpu.grid import each_tile
from knok_lab.worker.emit import memory
from knok_lab.worker.emit.scalars import Scalar
from knok_lab.worker.emit.terms import Point


def write_elements(emitter: CpuEmitter) -> None:
    each_tile(emitter, emitter.tiling.axes, emitter.store)


def _turned(square: list[Scalar]) -> list[Scalar]:
    """The transpose. Each round swaps the two off-diagonal blocks of squares half as large."""
    side, square = len(square), list(square)
    block = side
    while block := block // 2:
        upper = [side + lane - block if lane & block else lane for lane in range(side)]
        lower = [side + lane if lane & block else lane + block for lane in range(side)]
        for row in (row for row in range(side) if not row & block):
            top, bottom = square[row], square[row + block]
            square[row] = memory.shuffled(top, upper, bottom)
            square[row + block] = memory.shuffled(top, lower, bottom)
    return square


def write_transposed(emitter: CpuEmitter) -> None:
    formula, side = emitter.formula, emitter.lanes

    def write_square(corner: Point) -> None:
        rows = [corner.moved(emitter.tiling.row, row) for row in range(side)]
        for number, access in formula.loads.items():
            if not is_scattered(formula, access, emitter.lane):
                continue
            buffer, dtype = emitter.buffers[access.buffer], formula.terms[number].dtype
            with emitter.locations[number]:
                starts = (emitter.address(access, corner, lane) for lane in range(side))
                columns = [memory.load_run(buffer, dtype, start, side) for start in starts]
                for point, vector in zip(rows, _turned(columns), strict=True):
                    emitter.bind(number, point, memory.from_memory(vector, dtype))
        for point in rows:
            emitter.store(point)

    each_tile(emitter, emitter.tiling.axes, write_square)
