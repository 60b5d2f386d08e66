"""What to draw for a graph, and for an MLIR module."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from knok_lab.ir.nodes import Function, Node, Value, scan_parts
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


def _uses(nodes: Iterable[Node], folds: bool) -> list[list[Node]]:
    """The nodes grouped by the op that the user wrote. A captured array stands alone."""
    groups: list[list[Node]] = []
    for _, run in itertools.groupby(nodes, lambda node: node.origin if folds else node):
        members = list(run)
        groups += [[node] for node in members if node.op == "captured"]
        groups += filter(None, [[node for node in members if node.op != "captured"]])
    return groups


def _op_title(group: Sequence[Node]) -> str:
    """`multiply`, or `× 2` if one side is a number."""
    last = group[-1]
    numbers = {node.result: node.attributes["value"] for node in group if node.op == "constant"}
    known = [numbers.get(value) for value in last.operands]
    span = last.origin.span
    if last.origin.is_backward:
        return f"∂ {last.origin.op}" + (f", line {span.line}" if span else "")
    if last.op in _SYMBOLS and last.origin.op == last.op and known.count(None) == 1:
        left, right = ("" if number is None else f"{number:g}" for number in known)
        return f"{left} {_SYMBOLS[last.op]} {right}".strip()
    if span and span.call_name:
        return f"{span.call_name}: {last.origin.op}"
    return last.origin.op


def _primitive_title(node: Node) -> str:
    if node.op == "constant":
        return f"{node.attributes['value']:g}"
    return str(node.attributes.get("name", node.op))


class _Painter:
    def __init__(self, folds: bool) -> None:
        self.picture, self.folds = Picture(), folds

    def join(self, sources: Mapping[Value, int], values: Iterable[Value], goal: int) -> None:
        feeders = dict.fromkeys(sources[value] for value in values if value in sources)
        self.picture.edges += [(feeder, goal) for feeder in feeders]

    def nodes(self, function: Function, sources: dict[Value, int]) -> list[Box | Cluster]:
        """Boxes for the function's nodes. `sources` gives the box of each value drawn so far."""
        forward: list[Box | Cluster] = []
        backward: list[Box | Cluster] = []
        groups = _uses(function.nodes, self.folds)
        for number, group in enumerate(groups):
            if self.picture.count >= MOST_BOXES:
                forward.append(self.picture.box("weight", f"{len(groups) - number:,} more ops"))
                break
            items = backward if group[0].origin.is_backward else forward
            items += self._group(group, sources, function.results)
        return (
            [*forward, Cluster("backward", backward)]
            if forward and backward
            else forward + backward
        )

    def _group(
        self, group: list[Node], sources: dict[Value, int], results: Sequence[Value]
    ) -> list[Box | Cluster]:
        opened = [node for node in group if node.op in ("scan", "cond") and self.folds]
        bodies = [self._body(node, body, sources) for node in opened for body in node.bodies]
        made = [value for node in group for value in node.results]
        used = dict.fromkeys(value for node in group for value in node.operands)
        outputs = [value for value in made if value not in used or value in results]
        names = ", ".join(value.name for value in outputs if value.name)
        types = [str(value.type) for value in outputs[:3]] + ["…"] * (len(outputs) > 3)
        if group[0].op == "captured":
            box = self.picture.box("weight", names or "array", types)
        else:
            kind = "call" if any(node.bodies for node in group) else "op"
            kind = "backward" if group[0].origin.is_backward else kind
            title = _op_title(group) if self.folds else _primitive_title(group[0])
            box = self.picture.box(kind, names or title, [title, *types] if names else types)
        if span := group[-1].origin.span:
            self.picture.tips[box.id] = f"{span}: {span.line_text.strip()[:200]}"
        entered = {v for node in opened for v in node.operands_of(node.bodies[0])}
        self.join(sources, (value for value in used if value not in entered), box.id)
        for _, ends in bodies:
            self.picture.edges += [(end, box.id) for end in ends]
        sources.update(dict.fromkeys(made, box.id))
        return [*(cluster for cluster, _ in bodies), box]

    def _body(
        self, node: Node, body: Function, outer: dict[Value, int]
    ) -> tuple[Cluster, set[int]]:
        """A loop's or a branch's body, and the boxes of its results."""
        pairs = list(zip(body.parameters, node.operands_of(body), strict=True))
        carries, items, fixed = scan_parts(node, pairs) if node.op == "scan" else ([], [], pairs)
        sources = {inner: outer[operand] for inner, operand in fixed if operand in outer}
        boxes: list[Box | Cluster] = []
        for role, own in (("carry", carries), ("item", items)):
            for inner, operand in own:
                details = [role] * bool(inner.name) + [str(inner.type)]
                boxes.append(box := self.picture.box("input", inner.name or role, details))
                self.join(outer, [operand], box.id)
                sources[inner] = box.id
        boxes += self.nodes(body, sources)
        if not boxes:
            boxes.append(box := self.picture.box("op", "unchanged"))
            self.join(sources, body.results, box.id)
            sources = dict.fromkeys(body.results, box.id)
        for (inner, _), following in zip(carries, body.results, strict=False):
            self.join(sources, [following], sources[inner])
        title = body.name.replace("_", " ")
        if node.op == "scan":
            title = (
                f"{node.attributes['length']:,} steps" + ", last first" * node.attributes["reverse"]
            )
        return Cluster(title, boxes), {sources[v] for v in body.results if v in sources}


def graph_picture(function: Function, *, folds: bool = True) -> Picture:
    """With `folds`, one box stands for each op that the user wrote, and not for each node."""
    painter = _Painter(folds)
    picture, sources = painter.picture, {}
    for value in function.parameters:
        picture.items.append(box := picture.box("input", value.name or "input", [str(value.type)]))
        sources[value] = box.id
    picture.items += painter.nodes(function, sources)
    for title, value in zip(function.result_titles, function.results, strict=True):
        if value in sources:
            picture.items.append(box := picture.box("output", title))
            painter.join(sources, [value], box.id)
    return picture


def dataflow_picture(dataflow: Mapping[str, Any]) -> Picture:
    """From the walk of a module in `lowering/dataflow.py`."""

    def convert(item: Mapping[str, Any]) -> Box | Cluster:
        if "items" in item:
            return Cluster(item["title"], list(map(convert, item["items"])))
        return Box(item["id"], item["kind"], item["lines"][0], item["lines"][1:] + item["types"])

    edges = [(source, goal) for source, goal in dataflow["edges"]]
    picture = Picture(list(map(convert, dataflow["items"])), edges)
    if dataflow["omitted"]:
        picture.items.append(Box(0, "weight", f"{dataflow['omitted']:,} more ops"))
    return picture
