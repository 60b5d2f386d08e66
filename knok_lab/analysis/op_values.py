"""The value of any numbered op, from the reference."""

from collections.abc import Sequence

from knok_lab.analysis.ops import TOP, Ops
from knok_lab.ir.control import control_of
from knok_lab.ir.nodes import Function, Value, fragment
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
            control = control_of(node := ops.nodes[outer])
            body = next(body for body in node.bodies if inner in ops.children[outer, body])
            operands = self._computed(parent, function, arguments, node.operands)
            function, arguments = body, control.first_arguments(body, operands)
            remark = control.remark or remark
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
