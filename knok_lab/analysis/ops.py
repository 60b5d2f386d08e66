"""Numbers a graph's ops as if every call were unfolded. All the explorer's links use them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from knok_lab.ir.nodes import Function, Node, Value
from knok_lab.ir.printer import shown_attributes
from knok_lab.ir.source import Span, joined
from knok_lab.runtime.memory import format_bytes
from knok_lab.schedule.costs import flops

TOP = -1  # the parent of the graph's own nodes
_MOST_TYPES = 3


def as_ranges(numbers: Iterable[int]) -> list[int]:
    """Starts and stops in turn: 1, 2, 3 and 7 give [1, 4, 7, 8]."""
    bounds: list[int] = []
    for number in sorted(set(numbers)):
        if bounds and bounds[-1] == number:
            bounds[-1] += 1
        else:
            bounds += number, number + 1
    return bounds


def type_names(values: Sequence[Value]) -> list[str]:
    return [str(value.type) for value in values[:_MOST_TYPES]] + (
        ["…"] if len(values) > _MOST_TYPES else []
    )


def shown_name(value: Value) -> str:
    """An exporter's name for a value is a path that only repeats its op's, or a serial number."""
    return "" if not value.name or re.search(r"/|^_v_\d+$", value.name) else value.name


def outputs_of(nodes: Sequence[Node], results: Sequence[Value] = ()) -> list[Value]:
    """What the nodes make and do not use up themselves."""
    used = {value for node in nodes for value in node.operands}.difference(results)
    return [value for node in nodes for value in node.results if value not in used]


def facts_of(nodes: Sequence[Node], path: Sequence[Span]) -> list[tuple[str, str]]:
    """What the inspector lists for the nodes of one box."""
    made, outputs = {value for node in nodes for value in node.results}, outputs_of(nodes)
    read = dict.fromkeys(value for node in nodes for value in node.operands if value not in made)
    settings = shown_attributes(nodes[-1])
    rows = [
        ("type", ", ".join(type_names(outputs))),
        ("operands", ", ".join(type_names(list(read)))),
        ("attributes", ", ".join(f"{key}={value!r}" for key, value in settings.items())),
        ("FLOPs", f"{sum(map(flops, nodes)):,}"),
        ("reads", format_bytes(sum(value.type.nbytes for value in read))),
        ("writes", format_bytes(sum(value.type.nbytes for value in outputs))),
        ("from", " in ".join(map(str, path[:3]))),
    ]
    return [row for row in rows if row[1]]


class Ops:
    """The parameters come first. A node is followed by the nodes of its bodies, up to its end."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.first = len(function.parameters)
        self.nodes: dict[int, Node] = {}
        self.parents: dict[int, int] = {}
        self.ends: dict[int, int] = {}
        self.children: dict[tuple[int, Function], list[int]] = {}
        self.makers: dict[Value, list[int]] = defaultdict(list)  # a shared body's has several
        self.by_parent: dict[tuple[int, Value], int] = {}
        self._number(function, TOP)

    def _number(self, function: Function, parent: int) -> None:
        siblings = self.children[parent, function] = []
        for node in function.nodes:
            siblings.append(number := self.first + len(self.nodes))
            self.nodes[number], self.parents[number] = node, parent
            for value in node.results[:1]:
                self.makers[value].append(number)
                self.by_parent[parent, value] = number
            for body in node.bodies:
                self._number(body, number)
            self.ends[number] = self.first + len(self.nodes)

    def covered(self, numbers: Iterable[int]) -> list[int]:
        """These ops and all inside them."""
        return [inner for number in numbers for inner in range(number, self.ends[number])]

    def path(self, number: int) -> tuple[Span, ...]:
        path: tuple[Span, ...] = ()
        while number != TOP:
            path, number = joined(path, self.nodes[number].origin.path), self.parents[number]
        return path

    def working(self, numbers: Iterable[int]) -> list[int]:
        """Those that compute something, in order. If none does, all that are nodes."""
        nodes = {number: self.nodes[number] for number in sorted(numbers) if number in self.nodes}
        return [n for n, node in nodes.items() if not node.bodies and flops(node)] or list(nodes)

    def as_written(self, number: int) -> int:
        """The composite that the user wrote, if the op is a step of one."""
        while (parent := self.nodes.get(self.parents[number])) and parent.is_composite:
            number = self.parents[number]
        return number

    def variable(self, number: int) -> str:
        """What the user called the op's result, here or where a call gave it to them."""
        inner = self.nodes[number]
        while inner.results and not shown_name(inner.results[0]):
            outer = self.nodes.get(number := self.parents[number])
            if (
                not outer
                or outer.op != "call"
                or inner.results[0] not in outer.bodies[0].results[:1]
            ):
                return ""
            inner = outer
        return shown_name(inner.results[0]) if inner.results else ""

    def name(self, number: int) -> str:
        return self.variable(number) or self.nodes[number].origin.op

    def at(self, site: Sequence[Value]) -> list[int]:
        """The ops at a site of the rewriter's. What a rule made stands for the op it replaced."""
        numbers = self.makers.get(site[0], [])
        for value in site[1:]:
            numbers = [self.by_parent.get((number, value), number) for number in numbers]
        return numbers
