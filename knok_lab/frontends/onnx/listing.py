"""A model as text, a line for each node, which stands in for its source code."""

import ast
import contextlib
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from onnx import helper

from knok_lab.frontends.onnx.model import Model
from knok_lab.ir.source import Origin, Source, Span

_LONGEST_ATTRIBUTE = 40


@dataclass(frozen=True)
class Listing:
    inputs: list[Span]
    origins: list[Origin]  # one for each node
    modules: dict[Origin, tuple[str, ...]]


def _setting(attribute: Any) -> str:
    is_short = attribute.type not in (attribute.TENSOR, attribute.GRAPH, attribute.SPARSE_TENSOR)
    value = helper.get_attribute_value(attribute) if is_short and attribute.type else "…"
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    return f"{attribute.name}={f'{text:g}' if isinstance(text, float) else text}"[
        :_LONGEST_ATTRIBUTE
    ]


def _module_of(node: Any) -> tuple[str, ...]:
    """`/encoder/layer.0/Add` lies in two modules. PyTorch's newer exporter lists them apart."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            with contextlib.suppress(ValueError, SyntaxError, TypeError):
                paths = [str(path) for path in ast.literal_eval(entry.value)[:-1]]
                return tuple(filter(None, paths))
    return tuple(filter(None, node.name.split("/")[:-1]))


def _modules_of(nodes: Sequence[Any]) -> list[tuple[str, ...]]:
    """A node with no name, as the version converter adds, lies where its neighbours both do."""
    modules = list(map(_module_of, nodes))
    named = [place for place, node in enumerate(nodes) if node.name]
    for before, after in itertools.pairwise(named):
        pairs = zip(modules[before], modules[after], strict=False)
        shared = tuple(name for name, _ in itertools.takewhile(lambda p: p[0] == p[1], pairs))
        modules[before + 1 : after] = [shared] * (after - before - 1)
    return modules


def list_model(model: Model, declarations: Sequence[str]) -> Listing:
    nodes = model.graph.node
    calls = [f"{n.op_type}({', '.join([*n.input, *map(_setting, n.attribute)])})" for n in nodes]
    heads = [f"{', '.join(node.output)} = " for node in nodes]
    texts = [*declarations, *map("".join, zip(heads, calls, strict=True))]
    source = Source(model.label, tuple(re.sub(r"\s", " ", text) for text in texts))

    def span(line: int, head: str = "", name: str = "") -> Span:
        start = len(source.lines[line - 1][: len(head)].encode())
        return Span(source, line, start, line, len(source.lines[line - 1].encode()), name)

    first = len(declarations) + 1
    origins = [
        Origin(node.op_type, (span(line, head, node.name),))
        for line, (node, head) in enumerate(zip(nodes, heads, strict=True), first)
    ]
    modules = dict(zip(origins, _modules_of(nodes), strict=True))
    return Listing(list(map(span, range(1, first))), origins, modules)
