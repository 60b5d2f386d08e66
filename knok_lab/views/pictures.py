"""What to draw for a graph, and for an MLIR module."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from knok_lab.ir.nodes import Function, Node, Value
from knok_lab.views.dot import Box, Cluster, Edge, write_dot

MOST_BOXES = 600

_SYMBOLS = {
    "add": "+",
    "subtract": "−",
    "multiply": "×",
    "divide": "÷",
    "floor_divide": "//",
    "remainder": "%",
    "power": "**",
    "less": "<",
    "less_equal": "≤",
    "greater": ">",
    "greater_equal": "≥",
    "equal": "==",
    "not_equal": "≠",
}


@dataclass
class Picture:
    items: list[Box | Cluster] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    tips: dict[int, str] = field(default_factory=dict)  # by box: the source line that made it
    count: int = 0

    def box(self, kind: str, title: str, details: Sequence[str] = ()) -> Box:
        self.count += 1
        return Box(self.count, kind, title, details)

    @property
    def dot(self) -> str:
        return write_dot(self.items, self.edges)


def _uses(nodes: Iterable[Node]) -> list[list[Node]]:
    """The nodes grouped by the op that the user wrote. A captured array stands alone."""
    groups: list[list[Node]] = []
    for _, run in itertools.groupby(nodes, lambda node: node.origin):
        members = list(run)
        groups += [[node] for node in members if node.op == "captured"]
        groups += filter(None, [[node for node in members if node.op != "captured"]])
    return groups


def _op_title(group: Sequence[Node]) -> str:
    """`multiply`, or `× 2` if one side is a number."""
    last = group[-1]
    numbers = {node.result: node.attributes["value"] for node in group if node.op == "constant"}
    known = [numbers.get(value) for value in last.operands]
    if last.op in _SYMBOLS and last.origin.op == last.op and known.count(None) == 1:
        left, right = ("" if number is None else f"{number:g}" for number in known)
        return f"{left} {_SYMBOLS[last.op]} {right}".strip()
    return last.origin.op


def _draw(picture: Picture, function: Function, sources: dict[Value, int]) -> list[Box | Cluster]:
    """Boxes for the function's nodes. `sources` gives the box of each value drawn so far."""
    items: list[Box | Cluster] = []
    groups = _uses(function.nodes)
    for number, group in enumerate(groups):
        if picture.count >= MOST_BOXES:
            return [*items, picture.box("weight", f"{len(groups) - number:,} more ops")]
        made = [value for node in group for value in node.results]
        used = dict.fromkeys(value for node in group for value in node.operands)
        outputs = [value for value in made if value not in used]
        names = ", ".join(value.name for value in outputs if value.name)
        types = [str(value.type) for value in outputs[:3]] + ["…"] * (len(outputs) > 3)
        if group[0].op == "captured":
            box = picture.box("weight", names or "array", types)
        else:
            kind = "call" if any(node.bodies for node in group) else "op"
            title = _op_title(group)
            details = [title, *types] if names else types
            box = picture.box(kind, names or title, details)
        if span := group[-1].origin.span:
            picture.tips[box.id] = f"{span}: {span.line_text.strip()[:200]}"
        feeders = dict.fromkeys(sources[value] for value in used if value in sources)
        picture.edges += [(feeder, box.id, "") for feeder in feeders]
        sources.update(dict.fromkeys(made, box.id))
        items.append(box)
    return items


def graph_picture(function: Function) -> Picture:
    """One box for each op that the user wrote: composites, broadcasts and numbers are folded in."""
    picture = Picture()
    sources = {}
    for value in function.parameters:
        picture.items.append(box := picture.box("input", value.name or "input", [str(value.type)]))
        sources[value] = box.id
    picture.items += _draw(picture, function, sources)
    for number, value in enumerate(function.results):
        if value in sources:
            title = "result" if len(function.results) == 1 else f"result {number}"
            picture.items.append(box := picture.box("output", title))
            picture.edges.append((sources[value], box.id, ""))
    return picture


def dataflow_picture(dataflow: Mapping[str, Any]) -> Picture:
    """From the walk of a module in `lowering/dataflow.py`."""

    def convert(item: Mapping[str, Any]) -> Box | Cluster:
        if "items" in item:
            return Cluster(item["title"], list(map(convert, item["items"])))
        return Box(item["id"], item["kind"], item["lines"][0], item["lines"][1:] + item["types"])

    edges = [(source, goal, "") for source, goal in dataflow["edges"]]
    picture = Picture(list(map(convert, dataflow["items"])), edges)
    if dataflow["omitted"]:
        picture.items.append(Box(0, "weight", f"{dataflow['omitted']:,} more ops"))
    return picture
