"""A whole plan as a module for IREE's own runtime, which the stages show and `export` writes.

A GPU runs it. For a CPU, its kernels are those that a native call runs. Its host function does what
the plan's steps do, on tensors: each buffer is a flat tensor, and a step that writes one makes a
new one.
"""

import functools
from collections.abc import Sequence
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, flow, func, scf

from knok_lab.ir.locations import Chain
from knok_lab.ir.options import Options
from knok_lab.ir.types import TensorType, i32
from knok_lab.schedule.kernels import checking_kernel, copying_kernel
from knok_lab.schedule.plan import (
    Branch,
    Check,
    Copy,
    Kernel,
    Launch,
    Plan,
    PlannedFunction,
    Repeat,
    Setup,
    Step,
    Tiles,
    symbol_of,
    walk,
)
from knok_lab.worker.emit import control
from knok_lab.worker.emit.kernels import add_kernel
from knok_lab.worker.emit.module import NO_FAULT, fit_to_arrays
from knok_lab.worker.emit.scalars import literal
from knok_lab.worker.emit.tensors import opaque, tensor_type

_STATUS = -1  # in place of a buffer's number: the first range check that failed


def _location(chain: Chain) -> Any:
    node, *callers = (ir.Location.file("node", number, 0) for number in chain)
    return ir.Location.callsite(node, callers) if callers else node


def _weighted_sum(indices: Sequence[Any], weights: Sequence[int]) -> Any:
    products = map(arith.muli, indices, map(_index, weights), strict=True)
    return functools.reduce(arith.addi, products)


def _index(value: int) -> Any:
    return arith.constant(ir.IndexType.get(), value)


def _flat(type: TensorType) -> Any:
    return tensor_type(TensorType(type.dtype, (type.size,)))


def _reshaped(value: Any, type: Any) -> Any:
    return value if value.type == type else flow.tensor_reshape(type, value, [], [])


def _part(whole: Any, start: Any, size: int) -> Any:
    if whole.type.shape == [size]:
        return whole
    type = ir.RankedTensorType.get([size], whole.type.element_type)
    return flow.tensor_slice(type, whole, [], [start], [_index(size)], [])


def _with_part(whole: Any, start: Any, part: Any) -> Any:
    return part if whole.type == part.type else flow.tensor_update(whole, [], [start], part, [])


def _own_tensor(type: Any) -> Any:
    """For a kernel to write over. IREE merges equal results, even if one is then updated."""
    return flow.tensor_alloca(type, [])


def _dispatch(name: str, reads: Sequence[Any], targets: Sequence[Any]) -> list[Any]:
    symbols = ir.ArrayAttr.get([ir.SymbolRefAttr.get([name, name])])
    operands = [*targets[1:], *reads, targets[0]]
    places = len(operands) - 1, *range(len(targets) - 1)
    tied = ir.ArrayAttr.get([ir.IntegerAttr.get(ir.IndexType.get(), place) for place in places])
    types = [target.type for target in targets]
    return list(flow.DispatchOp(types, [], symbols, operands, [], [], tied_operands=tied).results)


def _for_irees_threads(kernel: Kernel) -> Kernel:
    """IREE runs workgroups in any order, so those that must go in order become one."""
    return kernel.in_one_workgroup() if kernel.tiling.is_ordered else kernel


def _changed(plan: Plan, steps: Sequence[Step]) -> list[int]:
    """The buffers that these steps write."""
    changed: list[int] = []
    for step, _ in walk(steps):
        match step:
            case Launch():
                changed += plan.targets(step)
            case Copy(target=target):
                changed.append(target)
            case Check():
                changed.append(_STATUS)
            case Repeat(written=written, swapped=swapped):
                changed += [buffer for pair in written + swapped for buffer in pair]
    return list(dict.fromkeys(changed))


class _Host:
    def __init__(self, plan: Plan, is_gpu: bool) -> None:
        self.plan, self.buffers, self.is_gpu = plan, plan.schedule.buffers, is_gpu
        self.tensors: dict[int, Any] = {}
        self.helpers: dict[Kernel, str] = {}  # the names of the kernels that copy and check
        self.launches = enumerate(plan.origins, 1)

    def _tensor(self, buffer: int) -> Any:
        if buffer not in self.tensors:
            self.tensors[buffer] = _own_tensor(_flat(self.buffers[buffer].type))
        return self.tensors[buffer]

    def _is_filled(self, buffer: int) -> bool:
        return buffer == _STATUS or self.buffers[buffer].type.size > 0

    def _first_element(self, buffer: int) -> Any:
        return flow.tensor_load(self.tensors[buffer], [], [_index(0)])

    def run(self, steps: Sequence[Step]) -> None:
        for step in steps:
            match step:
                case Launch():
                    self._launch(step)
                case Setup(launch):
                    self._launch(launch)
                case Tiles():
                    self._tiles(step)
                case Copy(source, target) if self._is_filled(source):
                    self.tensors[target] = self._copy(source)
                case Check(flag, number):
                    self.tensors[_STATUS] = self._checked(flag, number)
                case Branch():
                    self._branch(step)
                case Repeat():
                    self._loop(step)

    def _checked(self, flag: int, number: int) -> Any:
        """The new status. A GPU gets a kernel for it, since reading the flag would mean a wait."""
        if self.is_gpu:
            return self._run_helper("check", checking_kernel(number), _STATUS, flag)
        status = self._first_element(_STATUS)
        lowest = arith.minsi(status, literal(number, i32).value)
        now = arith.select(self._first_element(flag), lowest, status)
        return flow.tensor_splat(self.tensors[_STATUS].type, now, [])

    def _launch(self, launch: Launch, moves: Sequence[Any] = ()) -> None:
        """`moves` are added to where its buffers start."""
        kernel, (number, origins) = self.plan.kernels[launch.kernel], next(self.launches)
        with ir.Location.file("node", origins.nodes[0][0], number):
            starts = list(map(_index, launch.starts))
            starts = list(map(arith.addi, starts, moves, strict=True)) if moves else starts
            places = list(zip(launch.buffers, starts, kernel.buffers, strict=True))
            targets, reads = places[: kernel.written], places[kernel.written :]
            operands = [_part(self.tensors[b], at, t.size) for b, at, t in reads]
            olds = [self._to_write_over(*target, kernel.writes_part) for target in targets]
            news = _dispatch(symbol_of(launch.kernel), operands, olds)
            for (target, start, type), new in zip(targets, news, strict=True):
                if type.size < self.buffers[target].type.size:
                    new = _with_part(self._tensor(target), start, new)
                self.tensors[target] = new

    def _to_write_over(self, buffer: int, start: Any, type: TensorType, keeps_some: bool) -> Any:
        if keeps_some or type.size < self.buffers[buffer].type.size:
            self._make_private(buffer)
        if keeps_some:
            return _part(self._tensor(buffer), start, type.size)
        return _own_tensor(_flat(type))

    def _tiles(self, tiles: Tiles) -> None:
        grid, result = tiles.grid, tiles.launches[-1].buffers[0]
        op = scf.ForOp(_index(0), _index(grid.tiles), _index(1), self._crossing([result]))
        before, self.tensors = self.tensors, self.tensors | {result: op.inner_iter_args[0]}
        with ir.InsertionPoint(op.body):
            rest, place = op.induction_variable, []
            for count in reversed(grid.counts):
                place.append(arith.remui(rest, _index(count)))
                rest = arith.divui(rest, _index(count))
            last_start = _index(grid.lengths[-1] - grid.rows)
            place[0] = arith.minui(arith.muli(place[0], _index(grid.rows)), last_start)
            for launch, strides in zip(tiles.launches, tiles.strides, strict=True):
                self._launch(launch, [_weighted_sum(place[::-1], steps) for steps in strides])
            scf.yield_(self._crossing([result]))
        self.tensors = before | {result: op.results[0]}

    def _make_private(self, *buffers: int) -> None:
        """Before an update. IREE may run that sooner than a kernel that reads the old values."""
        for buffer in buffers:
            if buffer != _STATUS and any(self._tensor(buffer).uses):
                self.tensors[buffer] = self._copy(buffer)

    def _copy(self, buffer: int) -> Any:
        """By a kernel, since IREE drops its own copies even where one side is then updated."""
        type = TensorType(self.buffers[buffer].type.dtype, (self.buffers[buffer].type.size,))
        return self._run_helper("copy", copying_kernel(type, self.is_gpu), buffer)

    def _run_helper(self, stem: str, kernel: Kernel, *reads: int) -> Any:
        name = self.helpers.setdefault(kernel, f"{stem}_{len(self.helpers)}")
        operands = [self.tensors[buffer] for buffer in reads]
        return _dispatch(name, operands, [_own_tensor(_flat(kernel.buffers[0]))])[0]

    def _crossing(self, buffers: Sequence[int]) -> list[Any]:
        return [control.settled(self._tensor(buffer)) for buffer in buffers]

    def _branch(self, branch: Branch) -> None:
        changed = list(filter(self._is_filled, _changed(self.plan, [branch])))
        self._make_private(*changed)
        types = [self._tensor(buffer).type for buffer in changed]
        op, before = (
            scf.IfOp(self._first_element(branch.condition), types, has_else=True),
            self.tensors,
        )
        for block, steps in ((op.then_block, branch.if_true), (op.else_block, branch.if_false)):
            self.tensors = dict(before)
            with ir.InsertionPoint(block):
                self.run(steps)
                scf.yield_(self._crossing(changed))
        self.tensors = before | dict(zip(changed, op.results, strict=True))

    def _loop(self, loop: Repeat) -> None:
        # What the body writes before it reads need not go from one step to the next.
        wholes = {buffer for _, buffer in loop.written} | {b for pair in loop.swapped for b in pair}
        carried = [b for b in _changed(self.plan, [loop]) if b in self.tensors or b in wholes]
        carried = list(filter(self._is_filled, carried))
        self._make_private(*carried)
        op = scf.ForOp(_index(0), _index(loop.length), _index(1), self._crossing(carried))
        before = self.tensors
        self.tensors = before | dict(zip(carried, op.inner_iter_args, strict=True))
        with ir.InsertionPoint(op.body):
            step = op.induction_variable
            step = arith.subi(_index(loop.length - 1), step) if loop.is_reversed else step
            for row, whole in loop.read:
                if size := self.buffers[row].type.size:
                    start = arith.muli(step, _index(size))
                    self.tensors[row] = _part(self._tensor(whole), start, size)
            self.run(loop.body)
            for row, whole in loop.written:
                if size := self.buffers[row].type.size:
                    start, unshared = arith.muli(step, _index(size)), opaque(self._tensor(whole))
                    self.tensors[whole] = _with_part(unshared, start, self.tensors[row])
            for first, second in (pair for pair in loop.swapped if self._is_filled(pair[0])):
                self.tensors[first], self.tensors[second] = map(self.tensors.get, (second, first))
            scf.yield_(self._crossing(carried))
        self.tensors = before | dict(zip(carried, op.results, strict=True))

    def define(self, name: str) -> None:
        """With the signature that `worker/emit/module.py` gives the same graph."""
        schedule = self.plan.schedule
        arguments = [n for n, buffer in enumerate(self.buffers) if buffer.role == "argument"]
        arguments = list(filter(self._is_filled, arguments))
        results = list(filter(self._is_filled, schedule.results))
        inputs, outputs = (
            [tensor_type(self.buffers[b].type) for b in x] for x in (arguments, results)
        )
        reports = any(isinstance(step, Check) for step, _ in walk(schedule.steps))
        if reports:
            outputs.append(tensor_type(TensorType(i32, ())))
        op = func.FuncOp(name, (inputs, outputs))
        with ir.InsertionPoint(block := op.add_entry_block()):
            for buffer, value in zip(arguments, block.arguments, strict=True):
                self.tensors[buffer] = _reshaped(value, _flat(self.buffers[buffer].type))
                if buffer in schedule.writes:
                    self.tensors[buffer] = self._copy(buffer)
            fine = literal(NO_FAULT, i32).value
            self.tensors[_STATUS] = flow.tensor_splat(_flat(TensorType(i32, ())), fine, [])
            self.run(schedule.steps)
            values = [_reshaped(self.tensors[b], t) for b, t in zip(results, outputs, strict=False)]
            if reports:
                values.append(_reshaped(self.tensors[_STATUS], outputs[-1]))
            func.return_(values)


def build_plan_module(source: PlannedFunction, options: Options) -> Any:
    plan, module = source.plan, ir.Module.create()
    module.operation.attributes["sym_name"] = ir.StringAttr.get("knok")
    fit_to_arrays(module, options)
    add = functools.partial(add_kernel, module, features=source.features, backend=options.backend)
    for number, kernel in enumerate(plan.kernels):
        origins = plan.origins[first := plan.first_launches[number]]
        with ir.Location.file("node", origins.nodes[0][0], first + 1) as whole:
            locations = [_location(chain) if chain else whole for chain in origins.terms]
            add(symbol_of(number), _for_irees_threads(kernel), locations)
    with ir.InsertionPoint(module.body):
        (host := _Host(plan, not options.is_host)).define(source.name)
    for kernel, name in host.helpers.items():
        add(name, kernel, [ir.Location.current] * len(kernel.formula.terms))
    module.operation.verify()
    return module
