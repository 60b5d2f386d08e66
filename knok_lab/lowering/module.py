"""Builds the MLIR module for a function.

An op's location is `node:N`, where N is the node's place in `Function.walk()`, from 1. No name
and no source position goes into the module, so renaming a variable compiles nothing.
"""

from collections.abc import Container, Sequence
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import func

from knok_lab.ir.nodes import Function, Node, Value
from knok_lab.ir.types import TensorType, i32
from knok_lab.lowering.elements import ELEMENT_RULES
from knok_lab.lowering.fences import chain_ends, read_two_ways
from knok_lab.lowering.rules import TENSOR_RULES
from knok_lab.lowering.scalars import Scalar, rounded_product, select
from knok_lab.lowering.tensors import Lowered, each, fenced, generic, tensor_type
from knok_lab.primitives import PRIMITIVES

_STATUS = TensorType(i32, ())
_NO_FAULT = i32.limits[1]

# NumPy aligns arrays to 16 bytes. By default kernels assume 64, and crash on a borrowed array.
_HOST_RESOURCES = """#stream.resource_config<{
    max_allocation_size = 9223372036854775807, max_buffer_range = 9223372036854775807,
    min_buffer_offset_alignment = 16, min_buffer_range_alignment = 16,
    index_bits = 64, alias_mutable_bindings = false, memory_model = Unified}>"""


def _addends(function: Function) -> set[Value]:
    """The values that reach an addition without being rounded again on the way."""
    found: set[Value] = set()
    for node in reversed(function.nodes):
        is_movement = node.op in PRIMITIVES and PRIMITIVES[node.op].family == "movement"
        passes_on = is_movement or node.op in ("negative", "select")
        if node.op in ("add", "subtract") or (passes_on and node.result in found):
            found.update(node.operands)
    return found


class _Emitter:
    def __init__(self, function: Function, unfused: Container[int]) -> None:
        self.unfused = unfused
        self.numbers = {node: number for number, node in enumerate(function.walk(), 1)}
        self.reports = any(node.op == "require_range" for node in self.numbers)
        # The number of the first range check that failed. It is the hidden last result.
        self.status = Lowered(_STATUS, number=_NO_FAULT)

    def emit(self, function: Function, arguments: Sequence[Lowered]) -> list[Lowered]:
        values = dict(zip(function.parameters, arguments, strict=True))
        addends, hazards = _addends(function), read_two_ways(function) | chain_ends(function)
        for node in function.nodes:
            operands = [values[operand] for operand in node.operands]
            apart = fenced if self.numbers[node] in self.unfused else lambda x: x
            with ir.Location.file("node", self.numbers[node], 0):
                made = self._primitive(node, list(map(apart, operands)), node.result in addends)
                values[node.result] = fenced(made) if node.result in hazards else apart(made)
        return [values[result] for result in function.results]

    def _primitive(self, node: Node, operands: list[Lowered], is_addend: bool) -> Lowered:
        if node.op in TENSOR_RULES:
            return TENSOR_RULES[node.op](node.type, *operands, **node.attributes)
        reads = [(x, range(x.rank)) for x in operands]
        if node.op == "require_range":
            return self._require_range(node, operands[0])
        # Fused into one instruction, a * a - b * b would not be 0 when a equals b.
        if node.op == "multiply" and is_addend and node.type.dtype.kind == "float":
            return each(node.type, reads, rounded_product)
        return each(node.type, reads, lambda *xs: ELEMENT_RULES[node.op](*xs, **node.attributes))

    def _require_range(self, node: Node, x: Lowered) -> Lowered:
        low, high = node.attributes["low"], node.attributes["high"]

        def note_fault(element: Scalar, first: Scalar) -> list[Scalar]:
            is_outside = (element < low) | (element > high)
            return [first.minimum(select(is_outside, first.like(self.numbers[node]), _NO_FAULT))]

        reads = [(x.stored(), range(x.rank))]
        (self.status,) = generic(reads, [(self.status, ())], note_fault, x.rank)
        return each(node.type, reads, lambda element: element.maximum(low).minimum(high))


def build_module(function: Function, unfused: Container[int], *, borrows_host_arrays: bool) -> Any:
    """A verified module, in the current context. Empty tensors are left out of its signature.

    The nodes whose numbers are in `unfused` each become a kernel of their own.
    """
    emitter = _Emitter(function, unfused)
    inputs = [value.type for value in function.parameters if value.type.size]
    outputs = [value.type for value in function.results if value.type.size]
    outputs += [_STATUS] * emitter.reports
    with ir.Location.unknown():
        module = ir.Module.create()
        module.operation.attributes["sym_name"] = ir.StringAttr.get("knok")
        if borrows_host_arrays:
            module.operation.attributes["stream.resources"] = ir.Attribute.parse(_HOST_RESOURCES)
        with ir.InsertionPoint(module.body):
            signature = list(map(tensor_type, inputs)), list(map(tensor_type, outputs))
            block = func.FuncOp(function.name, signature).add_entry_block()
        with ir.InsertionPoint(block):
            given = iter(block.arguments)
            arguments = [
                Lowered(value.type, next(given) if value.type.size else None, 0)
                for value in function.parameters
            ]
            results = [x for x in emitter.emit(function, arguments) if x.type.size]
            func.return_([x.value for x in results + [emitter.status] * emitter.reports])
    module.operation.verify()
    return module
