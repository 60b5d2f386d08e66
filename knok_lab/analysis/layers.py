"""Which of the user's layers an op lies in: their functions and graphs, or a model's modules."""

import ast
import re
from functools import lru_cache

from knok_lab.analysis.ops import TOP, Ops
from knok_lab.ir.source import Span

_LONGEST_CALLEE = 32


@lru_cache(maxsize=1024)
def _callee(text: str) -> str:
    """`block`, for `block(x, w)`."""
    try:
        call = ast.parse(f"({text})", mode="eval").body
    except SyntaxError:  # it is Rust, or only the head of a statement
        return text.partition("(")[0][:_LONGEST_CALLEE]
    return ast.unparse(call.func if isinstance(call, ast.Call) else call)[:_LONGEST_CALLEE]


def is_models_node(span: Span) -> bool:
    """Whether it is a line of an ONNX model's listing, for a node with a name."""
    return bool(span.call_name) and (
        span.source.label.endswith(".onnx") or span.call_name[0] == "/"
    )


def layers_of(ops: Ops, number: int) -> list[str]:
    """The outermost first. A loop or a branch is no layer."""
    modules: list[str] = []
    regions: set[Span | None] = set()
    parent = ops.parents[number]
    while parent != TOP:
        node, parent = ops.nodes[parent], ops.parents[parent]
        if node.op != "call":
            regions.add(node.origin.span)
        elif not node.origin.span and not node.is_composite:
            modules.append(node.attributes["name"])
    path = ops.path(number)
    if path and is_models_node(path[0]) and "/" in path[0].call_name:  # some modules have no call
        return list(filter(None, path[0].call_name.split("/")[:-1]))
    calls = [span for span in path[1:] if span not in regions]
    return [*reversed(modules), *(x.call_name or _callee(x.text) for x in reversed(calls))]


def unnumbered(name: str) -> str:
    """`layer.*` stands for both `layer.0` and `layer.1`."""
    return re.sub(r"(?<![a-zA-Z\d])\d+|(?<=[a-zA-Z]{4})\d+(?![a-z])", "*", name)
