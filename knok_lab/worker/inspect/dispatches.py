"""Reads a module just after `dispatch-creation`, while each kernel still has a body of its own.

Later, equal kernels share one body, and all temporary tensors share one buffer.
"""

import math
from typing import Any

from iree.compiler import ir

from knok_lab.ir.locations import Chain, parse_location
from knok_lab.schedule.report import Dispatch, Report, StoredTensor
from knok_lab.worker.inspect.locations import kernel_of, mark_kernel, node_of
from knok_lab.worker.inspect.walking import inside, within

_DISPATCHES = ("flow.dispatch.workgroups", "flow.tensor.encode")
_OUR_DISPATCH = "flow.dispatch"
_ALIASES = ("reshape", "bitcast", "barrier", "tensor.export", "tensor.import")
# IREE merges equal ones from all over the graph, so their locations say nothing.
_COMMON = ("arith.constant", "tensor.empty", "linalg.fill", "linalg.index", "linalg.yield")


def _is_dispatch(op: Any) -> bool:
    """Those of a whole plan have their numbers already."""
    is_ours = op.name == _OUR_DISPATCH and bool(node_of(op)) and not kernel_of(op)
    return is_ours or op.name in _DISPATCHES


def _nbytes(value: Any) -> int:
    type = value.type
    if not isinstance(type, ir.RankedTensorType) or not type.has_static_shape:
        return 0
    return int(math.prod(type.shape) * -(-getattr(type.element_type, "width", 64) // 8))


def constant(value: Any) -> int:
    attributes = getattr(value.owner, "attributes", {})
    return int(attributes["value"].value) if "value" in attributes else 0


def _chains(op: Any) -> tuple[Chain, ...]:
    return parse_location(str(op.location)).chains


def work(op: Any) -> tuple[tuple[Chain, ...], ...]:
    """The nodes behind each op of a kernel that computes something."""
    found: list[tuple[Chain, ...]] = []
    for child in inside(op):
        if child.name.startswith(("linalg.", "iree_linalg_ext.")) and child.name not in _COMMON:
            steps = (step for step in inside(child) if step.name not in _COMMON)
            found += map(_chains, (child, *steps))
        else:
            found += work(child)
    return tuple(found)


def _picked_bytes(tensor: Any) -> int | None:
    """If a kernel only picks elements from it, as a gather does: those that its loops reach."""
    picked = 0
    for reader in (use.owner for use in tensor.uses):
        is_pick = reader.name == "tensor.extract" and reader.parent.name == "linalg.generic"
        is_gather = reader.name == "iree_linalg_ext.gather" and reader.operands[0] == tensor
        if not (is_pick or is_gather):
            return None
        result = (reader.parent if is_pick else reader).results[0]
        picked += _nbytes(tensor) * math.prod(result.type.shape) // math.prod(tensor.type.shape)
    return picked


def traffic(op: Any) -> int:
    """The bytes that a kernel loads and stores, counting each once."""
    loaded = (step.results[0] for step in within(op) if ".load" in step.name)
    stored = (step.operands[0] for step in within(op) if ".store" in step.name)
    read = (min(_picked_bytes(x) or size, size) for x in loaded if (size := _nbytes(x)))
    return sum(read) + sum(map(_nbytes, stored))


class _Survey:
    def __init__(self) -> None:
        self.kernels: list[Dispatch] = []
        self.tensors: list[StoredTensor] = []
        self.holders: dict[Any, int] = {}  # for each MLIR value, its place among `tensors`
        self.repeats, self.is_certain = 1, True

    def visit(self, parent: Any) -> None:
        for op in inside(parent):
            if _is_dispatch(op):
                self._kernel(op)
            elif len(op.regions):
                self._region(op)
                continue
            self._values(op)

    def _kernel(self, op: Any) -> None:
        self.kernels.append(
            Dispatch(
                work=work(op) or (_chains(op),),
                computes=bool(work(op)) or op.name == _OUR_DISPATCH,
                bytes=traffic(op) or sum(map(_nbytes, (*op.operands, *op.results))),
                repeats=self.repeats,
                is_certain=self.is_certain,
            )
        )
        mark_kernel(op, len(self.kernels))

    def _region(self, op: Any) -> None:
        """What a loop reads from outside has to last until its final step."""
        first, outer = len(self.kernels), len(self.tensors)
        around = self.repeats, self.is_certain
        self.repeats *= constant(op.operands[1]) if op.name == "scf.for" else 1
        self.is_certain &= op.name != "scf.if"
        self.visit(op)
        self.repeats, self.is_certain = around
        if op.name.startswith("scf."):
            for place, tensor in enumerate(self.tensors[:outer]):
                if tensor.last > first:
                    self.tensors[place] = tensor._replace(last=len(self.kernels))
            self._values(op)

    def _values(self, op: Any) -> None:
        step = len(self.kernels) + (not _is_dispatch(op) and not len(op.regions))
        read = [self.holders[value] for value in op.operands if value in self.holders]
        if any(word in op.name for word in _ALIASES) and read:
            self.holders.update(dict.fromkeys(op.results, read[0]))
            return
        for holder in read:
            tensor = self.tensors[holder]
            role = "result" if op.name == "util.return" else tensor.role
            self.tensors[holder] = tensor._replace(last=max(tensor.last, step), role=role)
        for place, value in enumerate(op.results):
            if (tied := _tied_operand(op, place)) in self.holders:
                self.holders[value] = self.holders[tied]
            elif _nbytes(value) and op.name != "flow.tensor.empty":
                self.holders[value] = len(self.tensors)
                self.tensors.append(_new_tensor(op, value, step))


def _new_tensor(op: Any, value: Any, step: int) -> StoredTensor:
    is_given = op.name == "hal.tensor.import"
    return StoredTensor(
        type=str(value.type).partition(",")[0].removeprefix("tensor<").rstrip(">"),
        bytes=_nbytes(value),
        role="argument" if is_given else "temporary",
        argument=getattr(op.operands[0], "arg_number", 0) if is_given else 0,
        location=parse_location(str(op.location)),
        first=step,
        last=step,
    )


def _tied_operand(op: Any, result: int) -> Any:
    """The operand whose memory a result takes over, if any."""
    if op.name == "flow.tensor.update":
        return op.operands[0]
    if op.name == "flow.dispatch.workgroups" and "tied_operands" in op.attributes:
        place = op.attributes["tied_operands"][result].value
        workload = op.attributes["operandSegmentSizes"][0]
        return op.operands[workload + place] if place >= 0 else None
    return None


def with_dispatches(report: Report, module: Any) -> Report:
    """Number the kernels from 1 in their locations. Adds them, and the tensors between them."""
    found = _Survey()
    found.visit(module.operation)
    return report._replace(dispatches=found.kernels, tensors=found.tensors)
