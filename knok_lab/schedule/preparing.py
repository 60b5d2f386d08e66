"""Respells a function's nodes in the terms that fusion works with."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from knok_lab.ir.nodes import Function, Node, Value
from knok_lab.ir.types import TensorType, boolean
from knok_lab.schedule.dots import Dot, products_over_words
from knok_lab.schedule.parts import assembled

STOP_IF = "stop_if"  # the op of a node that ends the call if its operand is true


def _range_check(node: Node) -> list[Node]:
    """A test of all the indices, and then the indices clamped, for a runtime that cannot stop."""
    nodes: list[Node] = []
    (indices,), flags = node.operands, TensorType(boolean, node.type.shape)

    def add(op: str, type: TensorType, /, *operands: Value, **attributes: Any) -> Value:
        nodes.append(Node(op, operands, attributes, (Value(type),), node.origin))
        return nodes[-1].result

    low, high = (add("constant", node.type, value=node.attributes[end]) for end in ("low", "high"))
    below, above = add("less", flags, indices, low), add("greater", flags, indices, high)
    outside, axes = add("bitwise_or", flags, below, above), tuple(range(len(flags.shape)))
    is_wrong = add("max", TensorType(boolean, ()), outside, axes=axes)
    nodes.append(Node(STOP_IF, (is_wrong,), {}, (), node.origin))
    raised = add("maximum", node.type, indices, low)
    return [*nodes, Node("minimum", (raised, high), {}, node.results, node.origin)]


def _narrowed_cumsums(function: Function, uses: Counter[Value]) -> dict[Node, list[Node]]:
    """A cumsum whose totals are converted at once stores only the converted ones."""
    new_nodes: dict[Node, list[Node]] = {}
    for node in (node for node in function.nodes if node.op == "convert"):
        cumsum = function.producers.get(node.operands[0])
        if cumsum and cumsum.op == "cumsum" and uses[cumsum.result] == 1:
            new_nodes[cumsum], new_nodes[node] = [replace(cumsum, results=node.results)], []
    return new_nodes


def _scatters_in_place(function: Function, uses: Counter[Value]) -> dict[Node, list[Node]]:
    """New nodes for `x[:, i] = v`, which is traced as a transpose, a scatter, and one back."""
    new_nodes: dict[Node, list[Node]] = {}
    for last in (node for node in function.nodes if node.op == "transpose"):
        scatters: list[Node] = []
        first = function.producers.get(last.operands[0])
        while first and first.op == "scatter" and uses[first.result] == 1:
            scatters.insert(0, first)
            first = function.producers.get(first.operands[0])
        if not (scatters and first and first.op == "transpose"):
            continue
        axis, *others = order = first.attributes["axes"]
        returns = [order[place] for place in last.attributes["axes"]] == sorted(order)
        if returns and others == sorted(others):
            canvas, new_nodes[last] = first.operands[0], []
            for scatter in scatters:
                result = last.result if scatter is scatters[-1] else Value(last.type)
                operands, settings = (canvas, *scatter.operands[1:]), {**scatter.attributes}
                settings["axis"], canvas = axis, result
                new = replace(scatter, operands=operands, attributes=settings, results=(result,))
                new_nodes[scatter] = [new]
    return new_nodes


def prepared(function: Function, dots: Sequence[Dot]) -> dict[Node, Node]:
    """The nodes to fuse, in order, each with the function's node that it comes from."""
    uses = Counter([*function.results, *(v for node in function.nodes for v in node.operands)])
    new_nodes = _scatters_in_place(function, uses) | _narrowed_cumsums(function, uses)
    new_nodes |= assembled(function)
    new_nodes |= {node: _range_check(node) for node in function.nodes if node.op == "require_range"}
    new_nodes |= products_over_words(function, dots)
    return {new: node for node in function.nodes for new in new_nodes.get(node, [node])}
