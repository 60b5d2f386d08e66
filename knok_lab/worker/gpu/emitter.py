"""What one of a GPU's threads knows: its place, and the memory that its workgroup shares."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, gpu, hal, memref, scf

from knok_lab.ir.types import DType
from knok_lab.schedule.formulas import Term
from knok_lab.schedule.plan import Kernel
from knok_lab.schedule.threads import GpuTiling, Share
from knok_lab.worker.emit import memory
from knok_lab.worker.emit.elements import element_rules
from knok_lab.worker.emit.scalars import Scalar, element_type
from knok_lab.worker.emit.terms import Emitter, Point
from knok_lab.worker.workarounds.spirv import hidden_zero

_LONGEST_SIDE = 65_535  # of a grid of workgroups, on any GPU


def grid_of(tiling: GpuTiling) -> tuple[int, int]:
    """Workgroups along two axes. There may be a few more than are needed."""
    rows = -(-tiling.workgroups // _LONGEST_SIDE)
    return -(-tiling.workgroups // rows), rows


class GpuEmitter(Emitter):
    """For each share, `members` has this thread's place in it, and `groups` its workgroup's."""

    def __init__(
        self, kernel: Kernel, buffers: Sequence[Any], locations: Sequence[Any], backend: str
    ) -> None:
        super().__init__(kernel.formula, buffers, locations, element_rules(backend))
        assert isinstance(kernel.tiling, GpuTiling)
        self.tiling, self._hides_zeros = kernel.tiling, backend.endswith("spirv")
        self._start = ir.InsertionPoint.current.block
        shares, (width, height) = self.tiling.shares, grid_of(self.tiling)
        self.thread = gpu.thread_id("x", upper_bound=self.tiling.threads)
        x, y = (hal.interface_workgroup_id(a, upper_bound=n) for a, n in enumerate((width, height)))
        group = self.weighted_sum(((x, 1), (y, width))) if height > 1 else x
        self._needs = self.is_below(group, self.tiling.workgroups, width * height)
        members = self.digits(self.thread, [share.threads for share in shares])
        groups = self.digits(group, [share.groups for share in shares])
        self.members = dict(zip(shares, members, strict=True))
        self.groups = dict(zip(shares, groups, strict=True))

    def is_below(self, index: Any, limit: int, known_limit: int) -> list[Any]:
        """The test, or no test if `index` is known to be below a limit that is no higher."""
        if known_limit <= limit:
            return []
        return [arith.cmpi(arith.CmpIPredicate.ult, index, self.number(limit))]

    def step(self, share: Share, within: Any = None) -> Any:
        """A step of the share's loops. `within` counts from the first one of the workgroup."""
        within = self.members[share] if within is None else within
        return self.weighted_sum(((self.groups[share], share.threads * share.each), (within, 1)))

    def exists(self, share: Share, step: Any) -> list[Any]:
        """The last workgroup may have threads to spare."""
        return self.is_below(step, share.length, share.groups * share.threads * share.each)

    def own_point(self, shares: Sequence[Share]) -> tuple[Point, list[Any]]:
        """Where this thread stands along these shares, and the tests of whether it is needed.

        One that is not needed still stands somewhere that it can load from.
        """
        point, tests = Point({}), list(self._needs)
        for share in shares:
            point = self.at_step(point, share.loops, self.step(share))
            tests += self.exists(share, self.step(share))
        return point, tests

    @contextlib.contextmanager
    def only_if(self, tests: Sequence[Any]) -> Iterator[None]:
        """Never round a barrier, which all of a workgroup's threads must reach."""
        if not tests:
            yield
            return
        with self.inside(scf.IfOp(tests[0]).then_block):
            with self.only_if(tests[1:]):
                yield
            scf.yield_([])

    def shared_memory(self, dtype: DType, size: int) -> Any:
        space = ir.Attribute.parse("#gpu.address_space<workgroup>")
        type = ir.MemRefType.get([size], element_type(memory.stored_type(dtype)), None, space)
        with ir.InsertionPoint.at_block_begin(self._start):
            return memref.alloc(type, [], [], alignment=16)

    def _make(self, term: Term, operands: list[Scalar], point: Point) -> Scalar:
        is_zero = term.op == "constant" and term.dtype.kind == "float" and term.detail == 0
        if is_zero and self._hides_zeros and not term.dtype.is_half:
            return hidden_zero(term.detail, term.dtype)
        return super()._make(term, operands, point)
