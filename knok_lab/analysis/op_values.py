"""The value of any numbered op, from the reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from knok_lab.analysis.ops import TOP, Ops
from knok_lab.ir.errors import KnokError
from knok_lab.ir.nodes import Function, Node, Value, fragment, scan_parts
from knok_lab.ir.types import Array
from knok_lab.primitives.evaluator import evaluate

_MOST_KEPT_BYTES = 2**27


class OpValues:
    """It keeps what it has computed, so that asking for each op in turn runs the graph once."""

    def __init__(self, ops: Ops, arguments: Sequence[Array]) -> None:
        self._ops, self._arguments = ops, arguments
        self._known: dict[tuple[int, Value], Array] = {}  # with the op whose body it is in
        self._bytes = 0

    def of(self, number: int) -> tuple[list[Array], str]:
        """An op's results, and a remark if it lies in a loop."""
        ops, arguments = self._ops, self._arguments
        if number < ops.first:
            return [arguments[number]], ""
        chain = [number]
        while chain[0] != TOP:
            chain.insert(0, ops.parents[chain[0]])
        function, remark = ops.function, ""
        for parent, outer, inner in zip(chain, chain[1:], chain[2:], strict=False):
            node = ops.nodes[outer]
            body = next(body for body in node.bodies if inner in ops.children[outer, body])
            operands = self._computed(parent, function, arguments, node.operands)
            function, arguments = body, _entering(node, body, operands)
            remark = "In the loop's first step." if node.op == "scan" else remark
        return self._computed(chain[-2], function, arguments, ops.nodes[number].results), remark

    def _computed(
        self, parent: int, function: Function, arguments: Sequence[Array], wanted: Sequence[Value]
    ) -> list[Array]:
        if self._bytes > _MOST_KEPT_BYTES:
            self._known, self._bytes = {}, 0
        known = self._known
        known |= {(parent, v): x for v, x in zip(function.parameters, arguments, strict=True)}
        missing, nodes = {value for value in wanted if (parent, value) not in known}, []
        for node in reversed(function.nodes):
            if not missing.isdisjoint(node.results):
                missing.update(value for value in node.operands if (parent, value) not in known)
                nodes.append(node)
        part = fragment("", nodes[::-1], wanted)
        results = evaluate(part, [known[parent, value] for value in part.parameters])
        self._bytes += sum(v.type.nbytes for v in wanted if (parent, v) not in known)
        known |= {(parent, value): x for value, x in zip(wanted, results, strict=True)}
        return results


def _entering(node: Node, body: Function, operands: list[Array]) -> list[Any]:
    if node.op == "cond":
        if body is not node.attributes["if_true" if operands[0] else "if_false"]:
            raise KnokError("This branch is not taken for the card's inputs.")
        return operands[1:]
    if node.op == "scan":
        if not node.attributes["length"]:
            raise KnokError("This loop has no steps.")
        carries, sequences, fixed = scan_parts(node, operands)
        items = [np.asarray(sequence[-node.attributes["reverse"]]) for sequence in sequences]
        return [*carries, *items, *fixed]
    return operands
