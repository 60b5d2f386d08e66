"""Wraps runs of nodes in calls, which the picture shows folded."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from knok_lab.ir.nodes import Function, Node, Value, fragment
from knok_lab.ir.source import Origin

Path = Callable[[Node], Sequence[str]]

_DEEPEST = 16


def grouped(function: Function, path_of: Path) -> Function:
    """Neighbours whose paths start alike become one call, and so on inside it."""
    arrays = [node for node in function.nodes if node.op == "captured"]
    rest = replace(function, nodes=tuple(n for n in function.nodes if n.op != "captured"))
    nested = _nested(rest, path_of, 0)
    return replace(nested, nodes=(*arrays, *nested.nodes))


def _nested(function: Function, path_of: Path, depth: int) -> Function:
    uses = Counter([*function.results, *(v for node in function.nodes for v in node.operands)])
    outer: dict[Value, Value] = {}  # a call's results, by those of its body
    nodes = []
    for names, members in itertools.groupby(
        function.nodes, lambda n: path_of(n)[depth : depth + 1]
    ):
        run = [replace(n, operands=tuple(outer.get(v, v) for v in n.operands)) for n in members]
        if not names or len({node.origin for node in run}) == 1 or depth == _DEEPEST:
            nodes += run
            continue
        inside = Counter(value for node in run for value in node.operands)
        escaping = [v for node in run for v in node.results if uses[v] > inside[v]]
        body = _nested(fragment(names[0], run, escaping), path_of, depth + 1)
        outer |= {value: Value(value.type, value.name) for value in escaping}
        attributes = {"name": body.name, "body": body, "inline": True}
        results = tuple(outer[value] for value in escaping)
        nodes.append(Node("call", body.parameters, attributes, results, Origin(body.name)))
    results = tuple(outer.get(value, value) for value in function.results)
    return replace(function, nodes=tuple(nodes), results=results)
