"""Turns fused formulas into kernels that depend on nothing but what they compute."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

from knok_lab.ir.nodes import Value
from knok_lab.ir.types import TensorType, boolean, i32, i64
from knok_lab.schedule.blocks import block_tiling, with_longer_rows
from knok_lab.schedule.chains import (
    for_one_tile,
    scratch_for,
    with_grid_loops,
    with_positions_listed,
)
from knok_lab.schedule.cores import Core
from knok_lab.schedule.formulas import Access, Formula, Term
from knok_lab.schedule.groups import Fused
from knok_lab.schedule.indices import Index, Loop, row_major
from knok_lab.schedule.masks import skipping_masked_keys
from knok_lab.schedule.packing import pack, turn_left_operand
from knok_lab.schedule.plan import Grid, Kernel
from knok_lab.schedule.reasons import Reason
from knok_lab.schedule.threads import GpuTiling, gpu_tiling
from knok_lab.schedule.tiles import (
    Tiling,
    element_tiling,
    lanes_for,
    prefers_rows,
    row_tiling,
    transposed_tiling,
)


@dataclass(frozen=True)
class Use:
    """A kernel on particular tensors, in the order of its buffers. Each begins at its `start`."""

    kernel: Kernel
    tensors: tuple[Value, ...]
    starts: tuple[int, ...]
    fused: Fused
    strides: tuple[tuple[int, ...], ...] = ()  # in a chain: as in `plan.Tiles`
    is_setup: bool = False  # it packs a weight, or what a loop does not change, so once is enough

    def may_overwrite(self, place: int) -> bool:
        """Whether each element of the tensor at `place` is read only where it would be written."""
        formula = self.kernel.formula
        reads = [load for load in formula.loads.values() if load.buffer == place]
        is_aligned = all(load._replace(buffer=0) == formula.store for load in reads)
        is_simple = formula.store.row is None and not self.kernel.tiling.overlaps
        return is_aligned and is_simple and self.starts[place] == self.starts[0]


def _used_spans(fused: Fused) -> dict[int, tuple[int, int]]:
    """The first and the last element that is touched in each buffer."""
    formula, tensors = fused.formula, (fused.target, *fused.inputs)
    spans: dict[int, tuple[int, int]] = {}
    for access in (formula.store, *formula.loads.values()):
        least, most = access.position.least, access.position.most
        if access.row is not None:
            least, most = 0, tensors[access.buffer].type.size - 1
        elif access.guard is not None:
            ends, last = (least, most), tensors[access.buffer].type.size - 1
            least, most = (min(max(end, 0), last) for end in ends)
        elif access.panels:
            (width, distance), lane = access.panels, formula.loops[-1]
            last_panel = (lane.length - 1) // width * distance
            most = access.position.without(lane).most + last_panel + width - 1
        known = spans.get(access.buffer, (least, most))
        spans[access.buffer] = min(least, known[0]), max(most, known[1])
    return spans


def _use(fused: Fused, tiling: Tiling | GpuTiling) -> Use:
    """Each buffer is cut down to the part that is used, so `x[0]` and `x[1]` share their code.

    On a GPU they stay whole, since IREE would copy each part.
    """
    formula, tensors, spans = fused.formula, (fused.target, *fused.inputs), _used_spans(fused)
    if isinstance(tiling, GpuTiling):
        spans = {buffer: (0, tensors[buffer].type.size - 1) for buffer in spans}
    read = [number for number in spans if number]
    numbers = {0: 0} | {old: new for new, old in enumerate(read, len(fused.targets))}

    def moved(access: Access) -> Access:
        position = access.position.shifted(-spans[access.buffer][0])
        return access._replace(buffer=numbers[access.buffer], position=position)

    used = [(target, spans[0]) for target in fused.targets] + [(tensors[n], spans[n]) for n in read]
    types = (TensorType(x.type.dtype, (most - least + 1,)) for x, (least, most) in used)
    kernel = Kernel(formula.with_accesses(moved), tiling, tuple(types))
    return Use(kernel, tuple(x for x, _ in used), tuple(least for _, (least, _) in used), fused)


def choose_tiling(formula: Formula, core: Core) -> Tiling:
    lanes = lanes_for(formula, core)
    if not formula.reductions:
        return transposed_tiling(formula, lanes) or element_tiling(formula, lanes)
    is_packed = any(access.panels for access in formula.loads.values())
    must_stop_exactly = formula.stop is not None and len(formula.reductions) == 1
    if prefers_rows(formula) and not (is_packed or must_stop_exactly):
        return row_tiling(formula, lanes)
    return block_tiling(formula, core, is_packed)


@dataclass(frozen=True)
class KernelMaker:
    core: Core
    packs: bool | None  # None leaves it to the cost model
    chains: bool  # whether kernels may take turns on a few rows at a time
    weights: Container[Value]

    def _made(self, fused: Fused) -> Use:
        fused = replace(fused, formula=fused.formula.with_merged_loops())
        return _use(fused, choose_tiling(fused.formula, self.core))

    def _packed(self, fused: Fused) -> tuple[list[Use], Fused]:
        """The kernels that copy a product's operands, and the formula that then reads those."""
        copies = []
        if self.packs is not False and (turned := turn_left_operand(fused)):
            copies.append(turned[0])
            fused = turned[1]
        if packed := pack(fused, self.core, self.packs, self.weights):
            copies.append(packed[0])
            fused = packed[1]
        uses = (replace(self._made(x), is_setup=x.inputs[0] in self.weights) for x in copies)
        return list(uses), fused

    def whole(self, fused: Fused) -> list[Use]:
        formula = with_longer_rows(fused.formula.with_merged_loops(), self.core)
        before, fused = self._packed(replace(fused, formula=formula))
        return [*before, self._made(fused)]

    def chained(self, chain: Sequence[Fused], grid: Grid) -> tuple[list[Use], list[Use]]:
        """The kernels that run first, and those that then run for each tile."""
        scratch = {fused.target: scratch_for(fused, grid) for fused in chain[:-1]}
        countings, chain = skipping_masked_keys([with_grid_loops(fused, grid) for fused in chain])
        before, tiled = list(map(self._made, countings)), []
        for whole in chain:
            *listings, fused = with_positions_listed(whole)
            packing, fused = self._packed(fused)
            before += [*map(self._made, listings), *packing]
            tile, strides = for_one_tile(fused, grid, scratch)
            use = self._made(tile)
            tiled.append(replace(use, kernel=use.kernel.in_one_workgroup(), strides=strides))
        return before, tiled


def gpu_use(fused: Fused) -> Use:
    fused = replace(fused, formula=fused.formula.with_merged_loops())
    return _use(fused, gpu_tiling(fused.formula))


def copying_kernel(type: TensorType, is_gpu: bool) -> Kernel:
    """For a flat tensor."""
    loops = (Loop(0, type.size),)
    load = Term("load", type.dtype, (), Access(1, row_major(loops)))
    formula = Formula(loops if type.size > 1 else (), (), (load,), 0, Access(0, row_major(loops)))
    tiling = gpu_tiling(formula) if is_gpu else choose_tiling(formula, Core(16, 16))
    return Kernel(formula, tiling, (type, type))


def checking_kernel(number: int) -> Kernel:
    """For a GPU: the lowest number of a failed check, from that so far and this check's flag."""
    terms = (
        Term("load", i32, (), Access(1, Index())),
        Term("load", boolean, (), Access(2, Index())),
        Term("constant", i32, (), number),
        Term("minimum", i32, (0, 2)),
        Term("select", i32, (1, 3, 0)),
    )
    buffers = tuple(TensorType(dtype, (1,)) for dtype in (i32, i32, boolean))
    formula = Formula((), (), terms, 4, Access(0, Index()))
    return Kernel(formula, gpu_tiling(formula), buffers)


def written_runs(use: Use, core: Core) -> tuple[Use, int]:
    """A kernel that lists where each run of elements that `use` writes begins, and their length."""
    formula = use.kernel.formula
    store = formula.store
    loops, position, length = formula.loops, store.position.shifted(use.starts[0]), 1
    if loops and position.step(loops[-1]) == 1:
        loops, position, length = loops[:-1], position.without(loops[-1]), loops[-1].length
    # The indices of a scatter are the first terms of its formula.
    terms = [] if store.row is None else list(formula.terms[: store.row + 1])
    for number, term in enumerate(terms):
        if term.op == "load":
            whole = term.detail.position.shifted(use.starts[term.detail.buffer])
            terms[number] = term._replace(detail=term.detail._replace(position=whole))
    terms.append(Term("position", i64, (), position))
    if store.row is not None:
        terms.append(Term("constant", i64, (), store.row_stride))
        terms.append(Term("multiply", i64, (store.row, store.row + 2)))
        terms.append(Term("add", i64, (store.row + 1, store.row + 3)))
    listing = Formula(loops, (), tuple(terms), len(terms) - 1, Access(0, row_major(loops)))
    starts, node = Value(TensorType(i64, (listing.size,))), use.fused.nodes[0]
    fused = Fused(listing, starts, use.tensors[1:], (node,) * len(terms), (node,), Reason.UNDO)
    return _use(fused, choose_tiling(listing, core)), length
