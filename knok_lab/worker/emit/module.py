"""Builds the MLIR module for a function.

An op's location is `node:N`, where N is the node's place in `Function.walk()`, from 1. No name
and no source position goes into the module, so renaming a variable compiles nothing.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from iree.compiler import ir

from knok_lab.ir.nodes import Function, Node, Value, scan_parts
from knok_lab.ir.options import Options
from knok_lab.ir.printer import UniqueNames
from knok_lab.ir.types import TensorType, i32
from knok_lab.primitives import PRIMITIVES
from knok_lab.worker.emit import control
from knok_lab.worker.emit.elements import element_rules
from knok_lab.worker.emit.rules import TENSOR_RULES, reduced_product
from knok_lab.worker.emit.scalars import Scalar, rounded_product, select
from knok_lab.worker.emit.tensors import Lowered, each, fenced, generic, own_copy, packed_apart
from knok_lab.worker.inspect.locations import locate_implied_bodies
from knok_lab.worker.workarounds import failures
from knok_lab.worker.workarounds.fences import (
    chain_ends,
    read_two_ways,
    subtracts_a_maximum,
    transposed_products,
)
from knok_lab.worker.workarounds.spirv import with_hidden_zero

_STATUS = TensorType(i32, ())
NO_FAULT = i32.limits[1]
_SHADERS_OF_THEIR_OWN = "matmul", "conv", "require_range", "gather", "scatter", "transpose"

# NumPy aligns arrays to 16 bytes. By default kernels assume 64, and crash on a borrowed array.
_HOST_RESOURCES = """#stream.resource_config<{
    max_allocation_size = 9223372036854775807, max_buffer_range = 9223372036854775807,
    min_buffer_offset_alignment = 16, min_buffer_range_alignment = 16,
    index_bits = 64, alias_mutable_bindings = false, memory_model = Unified}>"""


def _types(values: Sequence[Value]) -> list[TensorType]:
    return [value.type for value in values]


def _addends(function: Function, is_body: bool) -> set[Value]:
    """The values that reach an addition without being rounded again on the way."""
    found = set(function.results) if is_body else set()  # what reads them is out of sight
    for node in reversed(function.nodes):
        is_movement = node.op in PRIMITIVES and PRIMITIVES[node.op].family == "movement"
        passes_on = is_movement or node.op in ("negative", "select")
        if node.op in ("add", "subtract") or node.bodies or (passes_on and node.result in found):
            found.update(node.operands)
    return found


def _needs_own_shader(node: Node) -> bool:
    """In SPIR-V, what is fused with such a node goes through shared memory, and threads race."""
    is_reduction = node.op in PRIMITIVES and PRIMITIVES[node.op].family == "reduction"
    return is_reduction or node.op in _SHADERS_OF_THEIR_OWN


def _hazards(function: Function, options: Options) -> set[Value]:
    """The values that IREE must not fuse with their readers."""
    found = read_two_ways(function) | chain_ends(function) | transposed_products(function)
    found |= failures.nested_insertions(function)
    if options.packs:
        found |= failures.products_with_two_outputs(function)
        found |= failures.products_that_meet_a_tensor(function)
    if options.backend == "llvm-cpu":
        found |= failures.terms_too_large_for_the_stack(function)
        found |= failures.slices_of_computed_terms(function)
    return found


class _Emitter:
    def __init__(self, function: Function, options: Options, module: Any) -> None:
        self.entry, self.options, self.module = function, options, module
        self.element_rules = element_rules(options.backend)
        self.numbers = {node: number for number, node in enumerate(function.walk(), 1)}
        self.reports = any(node.op == "require_range" for node in self.numbers)
        # The number of the first range check that failed. It is the hidden last result.
        self.status = self.no_fault = [Lowered(_STATUS, number=NO_FAULT)] if self.reports else []
        self.checks = 0  # so far in this function, those of its callees included
        self.names = UniqueNames()
        self.callees: dict[Function, tuple[Any, int]] = {}

    def define(self, function: Function, *, is_entry: bool) -> tuple[Any, int]:
        """The `func.func`, and how many range checks a call of it makes."""
        inputs, outputs = _types(function.parameters), _types(function.results)
        outer, self.checks = self.checks, 0
        body = partial(self.inside, function, status=self.no_fault)
        with ir.InsertionPoint(self.module.body):
            name = self.names.take(function.name)
            op = control.define(name, inputs, outputs + ([_STATUS] if self.reports else []), body)
        if not is_entry:
            op.attributes["sym_visibility"] = ir.StringAttr.get("private")
        checks, self.checks = self.checks, outer
        return op, checks

    def _call(
        self, body: Function, operands: list[Lowered], types: list[TensorType]
    ) -> list[Lowered]:
        """A callee numbers its checks from 1. Shifted, the number also tells which call failed."""
        if body not in self.callees:
            self.callees[body] = self.define(body, is_entry=False)
        callee, checks = self.callees[body]
        results, earlier = control.call(callee, operands, types), self.checks
        self.checks += checks

        def first_fault(so_far: Scalar, fault: Scalar) -> Scalar:
            return so_far.minimum(select(fault < NO_FAULT, fault + earlier, NO_FAULT))

        if self.reports:
            reads = [(self.status[0], ()), (results[-1], ())]
            results[-1] = each(_STATUS, reads, first_fault) if checks else self.status[0]
        return results

    def inside(
        self, body: Function, arguments: Sequence[Lowered], status: list[Lowered]
    ) -> list[Lowered]:
        """The body's results, followed by the status after it."""
        outer, self.status = self.status, status
        results = self._emit(body, arguments) + self.status
        self.status = outer
        return results

    def _emit(self, function: Function, arguments: Sequence[Lowered]) -> list[Lowered]:
        values = dict(zip(function.parameters, arguments, strict=True))
        addends = _addends(function, function is not self.entry)
        hazards = _hazards(function, self.options)
        has_regions = any(node.op not in PRIMITIVES for node in function.nodes)
        uses = Counter([*function.results, *(v for node in function.nodes for v in node.operands)])
        for node in function.nodes:
            is_apart = self.numbers[node] in self.options.unfused or node.op not in PRIMITIVES
            is_apart |= self.options.is_spirv and _needs_own_shader(node)
            with ir.Location.file("node", self.numbers[node], 0):
                operands = [fenced(values[v]) if is_apart else values[v] for v in node.operands]
                if self.options.packs and node.op in ("matmul", "conv"):
                    operands = list(map(packed_apart, operands))
                if has_regions and node.op in ("concat", "embed"):
                    operands = list(map(control.placed_apart, operands))
                if node.op in PRIMITIVES:
                    made = self._primitive(function, node, operands, node.result in addends)
                    made = made if uses[node.result] == 1 else replace(made, is_own=False)
                    values[node.result] = (
                        fenced(made) if is_apart or node.result in hazards else made
                    )
                else:
                    results = self._structured(node, operands)
                    self.status = results[len(node.results) :]
                    values.update(zip(node.results, results, strict=False))
        return [values[result] for result in function.results]

    def _structured(self, node: Node, operands: list[Lowered]) -> list[Lowered]:
        """The node's results, followed by the status."""
        rules = {"call": self._call_node, "cond": self._branch, "scan": self._loop}
        return rules[node.op](node, operands)

    def _result_types(self, node: Node) -> list[TensorType]:
        return _types(node.results) + ([_STATUS] if self.reports else [])

    def _call_node(self, node: Node, operands: list[Lowered]) -> list[Lowered]:
        return self._call(node.attributes["body"], operands, self._result_types(node))

    def _branch(self, node: Node, operands: list[Lowered]) -> list[Lowered]:
        sides = [partial(self.inside, body, operands[1:], self.status) for body in node.bodies]
        return control.branch(operands[0], self._result_types(node), sides)

    def _loop(self, node: Node, operands: list[Lowered]) -> list[Lowered]:
        body, status = node.attributes["body"], self.status
        carries, sequences, fixed = scan_parts(node, operands)
        count, carried = len(carries), len(carries) + self.reports

        def step(given: list[Lowered]) -> list[Lowered]:
            arguments = [*given[:count], *given[carried:], *fixed]
            made, end = self.inside(body, arguments, given[count:carried]), len(body.results)
            return made[:count] + made[end:] + made[count:end]

        stacks = _types(node.results[count:])
        settings = node.attributes["length"], node.attributes["reverse"]
        results = control.loop(carries + status, sequences, stacks, step, *settings)
        return results[:count] + results[carried:] + results[count:carried]

    def _primitive(
        self, function: Function, node: Node, operands: list[Lowered], is_addend: bool
    ) -> Lowered:
        if node.op == "prod" and self.options.backend == "vmvx":
            return reduced_product(node.type, operands[0], node.attributes["axes"])
        if node.op in TENSOR_RULES:
            return TENSOR_RULES[node.op](node.type, *operands, **node.attributes)
        if self.options.is_spirv and node.op in ("add", "subtract", "multiply", "divide"):
            operands = list(map(with_hidden_zero, operands))
        reads = [(x, range(x.rank)) for x in operands]
        if node.op == "require_range":
            return self._require_range(node, operands[0])
        if subtracts_a_maximum(node, function):  # IREE's pattern needs the operands in order
            return each(node.type, reads[::-1], lambda b, a: self.element_rules[node.op](a, b))
        # Fused into one instruction, a * a - b * b would not be 0 when a equals b.
        if node.op == "multiply" and is_addend and node.type.dtype.kind == "float":
            return each(node.type, reads, rounded_product)
        return each(
            node.type, reads, lambda *xs: self.element_rules[node.op](*xs, **node.attributes)
        )

    def _require_range(self, node: Node, x: Lowered) -> Lowered:
        low, high = node.attributes["low"], node.attributes["high"]
        self.checks += 1

        def note_fault(element: Scalar, first: Scalar) -> list[Scalar]:
            is_outside = (element < low) | (element > high)
            return [first.minimum(select(is_outside, first.like(self.checks), NO_FAULT))]

        reads = [(x.stored(), range(x.rank))]
        so_far = Lowered(_STATUS, own_copy(self.status[0]))
        self.status = generic(reads, [(so_far, ())], note_fault, x.rank)
        return each(node.type, reads, lambda element: element.maximum(low).minimum(high))


def fit_to_arrays(module: Any, options: Options) -> None:
    if options.is_host:
        module.operation.attributes["stream.resources"] = ir.Attribute.parse(_HOST_RESOURCES)


def build_module(function: Function, options: Options) -> Any:
    """A verified module, in the current context. Empty tensors are left out of its signature."""
    with ir.Location.unknown():
        module = ir.Module.create()
        module.operation.attributes["sym_name"] = ir.StringAttr.get("knok")
        fit_to_arrays(module, options)
        _Emitter(function, options, module).define(function, is_entry=True)
    locate_implied_bodies(module.operation)
    module.operation.verify()
    return module
