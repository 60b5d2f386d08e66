"""Draws a graph, with each call and repeat either folded into a box or opened in place."""

from collections.abc import Callable, Collection, Iterable, Sequence

from knok_lab.analysis.kernels import Link, spans_of
from knok_lab.analysis.ops import TOP, Ops, facts_of, outputs_of, shown_name, type_names
from knok_lab.ir.control import control_of
from knok_lab.ir.nodes import Function, Node, Value
from knok_lab.ir.source import Span
from knok_lab.runtime.memory import format_bytes
from knok_lab.views.dot import Box, Cluster
from knok_lab.views.outline import Part, outline
from knok_lab.views.pictures import Picture

MOST_BOXES = 600
_MOST_INPUTS = 200
_MOST_WORDS = 40
_MOST_DRAWN_ARRAYS = 3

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

Items = list[Box | Cluster]


def _arithmetic(node: Node, function: Function) -> str | None:
    """`× 2`, if one side is a number."""
    makers = (function.producers.get(value) for value in node.operands)
    known = [n.attributes["value"] if n and n.op == "constant" else None for n in makers]
    if node.op not in _SYMBOLS or known.count(None) != 1:
        return None
    left, right = ("" if number is None else f"{number:g}" for number in known)
    return f"{left} {_SYMBOLS[node.op]} {right}".strip()


def _op_title(node: Node, function: Function) -> str:
    origin, span = node.origin, node.origin.span
    if origin.is_backward:
        return f"∂ {origin.op}" + (f", line {span.line}" if span else "")
    if span and span.call_name:
        name = span.call_name.rpartition("/")[2]
        return name if name.startswith(origin.op) else f"{name}: {origin.op}"
    return (origin.op == node.op and _arithmetic(node, function)) or origin.op


def _node_title(node: Node) -> str:
    if node.op == "constant":
        return f"{node.attributes['value']:g}"
    return str(node.attributes.get("name", node.op))


class _Scope:
    """One function being drawn, and the box of each of its values so far."""

    def __init__(self, function: Function, parent: int, by_node: bool) -> None:
        self.function, self.parent, self.by_node = function, parent, by_node
        self.boxes: dict[Value, int] = {}
        self.arrays: dict[Value, int] = {}  # the op that captured each, here or further out


def _held_inside(scope: _Scope, nodes: Sequence[Node]) -> set[Value]:
    """A call's captured arrays are drawn inside it if they are many, as a model's layer has."""
    calls = (node for node in nodes if node.op == "call" and not node.is_composite)
    arrays = {value for node in calls for value in node.operands if value in scope.arrays}
    return arrays if len(arrays) > _MOST_DRAWN_ARRAYS else set()


class _Painter:
    def __init__(
        self, ops: Ops, toggled: Collection[str], link: Callable[[Iterable[int]], Link]
    ) -> None:
        self.picture, self.ops, self.toggled, self.link = Picture(), ops, toggled, link

    def mark(self, id: int, numbers: Sequence[int], path: Sequence[Span], fold: str = "") -> None:
        self.picture.marks[id] = {
            "link": self.link(self.ops.covered(numbers)).as_document(),
            "op": numbers[-1],
            "facts": facts_of([self.ops.nodes[number] for number in numbers], path),
            "tip": f"{path[0]}: {path[0].line_text.strip()[:200]}" if path else "",
            "words": self._words(numbers),
            **({"fold": fold} if fold else {}),
        }

    def feeders(self, scope: _Scope, values: Iterable[Value], items: Items) -> list[int]:
        """The boxes of these values. A captured array gets one when it is first read."""
        values = list(values)
        for value in values:
            if value in scope.arrays and value not in scope.boxes:
                maker = self.ops.nodes[scope.arrays[value]]
                box = self.picture.box("weight", maker.result.name or "array", [str(value.type)])
                self.mark(box.id, [scope.arrays[value]], maker.origin.path)
                items.append(box)
                scope.boxes[value] = box.id
        return list(dict.fromkeys(scope.boxes[value] for value in values if value in scope.boxes))

    def join(self, feeders: Iterable[int], goal: int) -> None:
        self.picture.edges += [(feeder, goal) for feeder in feeders]

    def function(self, scope: _Scope, *, hides_numbers: bool = False) -> Items:
        numbers = self.ops.children[scope.parent, scope.function]
        captured = (number for number in numbers if self.ops.nodes[number].op == "captured")
        scope.arrays |= {self.ops.nodes[number].result: number for number in captured}
        if hides_numbers:
            numbers = [number for number in numbers if self.ops.nodes[number].op != "constant"]
        forward: Items = []
        backward: Items = []
        for part in outline(self.ops, numbers, by_node=scope.by_node):
            is_backward = self.ops.nodes[part.numbers[0]].origin.is_backward
            self.parts(scope, [part], backward if is_backward else forward)
        both = forward and backward
        return [*forward, Cluster("backward", backward)] if both else forward + backward

    def parts(self, scope: _Scope, parts: Iterable[Part], items: Items) -> None:
        for part in parts:
            nodes = [self.ops.nodes[number] for number in part.numbers]
            fold = f"{part.numbers[0]}-{self.ops.ends[part.numbers[-1]]}"
            has_regions = not part.parts and any(control_of(node).is_region for node in nodes)
            can_open = bool(part.parts) or any(node.bodies for node in nodes)
            has_room = self.picture.count < MOST_BOXES
            if can_open and has_room and (fold in self.toggled) != has_regions:
                self._opened(scope, part, fold, items)
            elif part.parts:
                self._run(scope, part, nodes, fold, items)
            else:
                self._op(scope, part.numbers, items, fold=fold * can_open)

    def _title(self, scope: _Scope, node: Node) -> str:
        if not scope.by_node:
            return _op_title(node, scope.function)
        is_bare = scope.parent != TOP and self.ops.nodes[scope.parent].is_composite
        return (is_bare and _arithmetic(node, scope.function)) or _node_title(node)

    def _op(
        self,
        scope: _Scope,
        numbers: Sequence[int],
        items: Items,
        feeders: Sequence[int] | None = None,
        fold: str = "",
    ) -> None:
        nodes = [self.ops.nodes[number] for number in numbers]
        read = [value for node in nodes for value in node.operands]
        held = _held_inside(scope, nodes)
        if feeders is None:
            feeders = self.feeders(scope, (value for value in read if value not in held), items)
        outputs = outputs_of(nodes, scope.function.results)
        is_module = nodes[-1].op == "call" and not nodes[-1].origin.span  # it goes by its own name
        names = "" if is_module else ", ".join(filter(None, map(shown_name, outputs)))
        title, types = self._title(scope, nodes[-1]), type_names(outputs)
        size = format_bytes(sum(value.type.nbytes for value in held))
        if held:
            types.append(f"{len(held):,} arrays, {size}")
        kind = "call" if any(node.bodies for node in nodes) else "op"
        kind = "backward" if nodes[0].origin.is_backward else kind
        items.append(
            box := self.picture.box(kind, names or title, ([title] if names else []) + types)
        )
        self.mark(box.id, numbers, self.ops.path(numbers[-1]), fold)
        self.join(feeders, box.id)
        scope.boxes.update((value, box.id) for node in nodes for value in node.results)

    def _words(self, numbers: Sequence[int]) -> str:
        """What a search finds, beside the box's own text. Those of a fold are found inside it."""
        nodes = [self.ops.nodes[number] for number in self.ops.covered(numbers)]
        names = (v.name for node in nodes for v in node.results if v.name)
        calls = (node.origin.span.call_name for node in nodes if node.origin.span)
        ops = (word for node in nodes for word in (node.origin.op, node.op))
        return " ".join(" ".join(list(dict.fromkeys(w))[:_MOST_WORDS]) for w in (names, calls, ops))

    def _run(self, scope: _Scope, part: Part, nodes: list[Node], fold: str, items: Items) -> None:
        lines = sorted({span.line for span in spans_of(self.ops, part.numbers)})
        details = (
            [f"lines {lines[0]} to {lines[-1]}"] if lines[1:] else [f"line {n}" for n in lines]
        )
        kind = "backward" if nodes[0].origin.is_backward else "repeat"
        items.append(
            box := self.picture.box(kind, part.title, details + type_names(nodes[-1].results))
        )
        self.mark(box.id, part.numbers, (), fold)
        read = (scope.boxes.get(value) for node in nodes for value in node.operands)
        self.join(filter(None, dict.fromkeys(read)), box.id)
        scope.boxes.update((value, box.id) for node in nodes for value in node.results)

    def _opened(self, scope: _Scope, part: Part, fold: str, items: Items) -> None:
        inside: Items = []
        last = self.ops.nodes[part.numbers[-1]]
        self.parts(scope, part.parts, inside)
        for number in () if part.parts else part.numbers:
            node = self.ops.nodes[number]
            if node.op == "call":
                held = _held_inside(scope, [node])
                self.feeders(scope, (v for v in node.operands if v not in held), items)
                inner = self._scope(scope, number, node.bodies[0])
                inside += self.function(inner, hides_numbers=node.is_composite)
                pairs = zip(node.results, node.bodies[0].results, strict=True)
                scope.boxes.update((a, inner.boxes[b]) for a, b in pairs if b in inner.boxes)
            elif node.bodies:
                self.feeders(scope, node.operands, items)
                ends = self.feeders(scope, control_of(node).deciders, items)
                for body in node.bodies:
                    ends += self._region(scope, number, body, inside)
                self._op(scope, [number], inside, ends)
            elif node.op != "constant":
                self._op(scope, [number], inside)
        title = part.title if part.parts else self._title(scope, last)
        names = () if part.parts else filter(None, map(shown_name, last.results[:1]))
        title += "".join(f" → {name}" for name in names)
        inside = inside or [self.picture.box("op", "unchanged")]
        items.append(cluster := Cluster(f"▾ {title}", inside, self.picture.next_id()))
        self.picture.marks[cluster.id] = {"fold": fold}

    def _scope(self, outer: _Scope, number: int, body: Function) -> _Scope:
        node = self.ops.nodes[number]
        scope = _Scope(body, number, outer.by_node or node.is_composite)
        pairs = list(zip(body.parameters, node.operands_of(body), strict=True))
        scope.arrays = {inner: outer.arrays[v] for inner, v in pairs if v in outer.arrays}
        scope.boxes = {inner: outer.boxes[value] for inner, value in pairs if value in outer.boxes}
        return scope

    def _region(self, outer: _Scope, number: int, body: Function, items: Items) -> list[int]:
        """Draws a loop's or a branch's body, and gives the boxes of its results."""
        node, scope = self.ops.nodes[number], self._scope(outer, number, body)
        carries, fresh = control_of(node).changing_parameters(body)
        inside: Items = []
        for value in (*carries, *fresh):
            role = "carry" if value in carries else "item"
            details = ([role] if value.name else []) + [str(value.type)]
            inside.append(box := self.picture.box("input", value.name or role, details))
            self.join(self.feeders(scope, [value], inside), box.id)
            scope.boxes[value] = box.id
        inside += self.function(scope)
        if not inside:
            inside.append(box := self.picture.box("op", "unchanged"))
            self.join(self.feeders(scope, body.results, inside), box.id)
            scope.boxes = dict.fromkeys(body.results, box.id)
        for carry, following in zip(carries, body.results, strict=False):
            self.join(self.feeders(scope, [following], inside), scope.boxes[carry])
        items.append(Cluster(control_of(node).title(body), inside))
        return self.feeders(scope, body.results, inside)


def graph_picture(
    ops: Ops,
    toggled: Collection[str] = (),
    *,
    by_node: bool = False,
    link: Callable[[Iterable[int]], Link] = lambda numbers: Link(frozenset(numbers)),
) -> Picture:
    """One box for each op that the user wrote or, `by_node`, for each node.

    Loops and branches start open and all else folded. `toggled` has the folds that are not so.
    """
    painter, function = _Painter(ops, toggled, link), ops.function
    picture, scope = painter.picture, _Scope(function, TOP, by_node)
    for number, value in enumerate(function.parameters):
        if number < _MOST_INPUTS:
            box = picture.box("input", value.name or "input", [str(value.type)])
            facts = [("type", str(value.type)), ("size", format_bytes(value.type.nbytes))]
            picture.marks[box.id] = {"link": link([number]).as_document(), "op": number}
            picture.marks[box.id]["facts"] = facts
            picture.items.append(box)
        elif number == _MOST_INPUTS:
            picture.items.append(box := picture.box("input", f"{ops.first - number:,} more inputs"))
        scope.boxes[value] = box.id
    picture.items += painter.function(scope)
    for title, value in zip(function.result_titles[:_MOST_INPUTS], function.results, strict=False):
        if feeders := painter.feeders(scope, [value], picture.items):
            picture.items.append(box := picture.box("output", title))
            painter.join(feeders, box.id)
            picture.marks[box.id] = {"same": feeders[0]}
    return picture
