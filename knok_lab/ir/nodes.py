"""The IR: functions made of nodes in dependency order."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from knok_lab.ir.source import Origin
from knok_lab.ir.types import Array, TensorType

# How a flat list of results is handed back: a position, or nested tuples of positions.
Layout: TypeAlias = "int | tuple[Layout, ...] | None"


@dataclass(slots=True, eq=False)
class Value:
    """A tensor in a function. It does not point at its node, so nothing recurses down a chain."""

    type: TensorType
    name: str | None = None  # the user's variable


@dataclass(frozen=True, slots=True, eq=False)
class Captured:
    """A private copy of an array that a graph read from its surroundings."""

    array: Array


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Node:
    op: str
    operands: tuple[Value, ...]
    attributes: Mapping[str, Any]
    results: tuple[Value, ...]
    origin: Origin

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def type(self) -> TensorType:
        return self.results[0].type

    @property
    def bodies(self) -> list["Function"]:
        return [value for value in self.attributes.values() if isinstance(value, Function)]

    @property
    def size(self) -> int:
        """The number of operations this stands for once every call is inlined."""
        if self.op == "constant":
            return 0
        return (sum(body.size for body in self.bodies) or 1) if self.attributes else 1

    def __repr__(self) -> str:
        operands = ", ".join(str(value.name or value.type) for value in self.operands)
        results = ", ".join(str(value.type) for value in self.results)
        return f"<{self.attributes.get('name', self.op)}({operands}) -> {results}>"


@dataclass(frozen=True, eq=False, repr=False)
class Function:
    """A typed graph. `captured` nodes appear only at the top level, never in a node's body."""

    name: str
    parameters: tuple[Value, ...]
    nodes: tuple[Node, ...]
    results: tuple[Value, ...]
    layout: Layout = 0

    @cached_property
    def size(self) -> int:
        return sum(node.size for node in self.nodes)

    @cached_property
    def producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.results}

    def needed_for(self, values: Iterable[Value]) -> list[Node]:
        """The nodes that `values` depend on, in order."""
        live = set(values)
        needed = []
        for node in reversed(self.nodes):
            if not live.isdisjoint(node.results):
                live.update(node.operands)
                needed.append(node)
        return needed[::-1]

    def returning(self, values: Sequence[Value]) -> "Function":
        """The part of this function that computes `values`."""
        nodes = tuple(self.needed_for(values))
        return Function(self.name, self.parameters, nodes, tuple(values), flat(len(values)))

    def walk(self) -> Iterator[Node]:
        """Every node, those in bodies included. A shared body is visited once."""
        seen = {self}
        pending = [self]
        while pending:
            for node in pending.pop().nodes:
                yield node
                pending += [body for body in node.bodies if body not in seen]
                seen.update(node.bodies)

    @cached_property
    def lifetimes(self) -> list[tuple[Node, list[Value]]]:
        """Each node that the results need, with the values that are dead once it has run."""
        read_later = set(self.results)
        steps = []
        for node in reversed(self.needed_for(self.results)):
            steps.append((node, [v for v in dict.fromkeys(node.operands) if v not in read_later]))
            read_later.update(node.operands)
        return steps[::-1]

    def __repr__(self) -> str:
        from knok_lab.ir.printer import format_function

        return format_function(self)


def flat(count: int) -> Layout:
    return tuple(range(count))


def unflatten(layout: Layout, leaves: Sequence[Any]) -> Any:
    if isinstance(layout, tuple):
        return tuple(unflatten(part, leaves) for part in layout)
    return None if layout is None else leaves[layout]


def flatten(tree: Any) -> tuple[list[Any], Layout]:
    """The leaves of nested tuples and lists, and how to put them back."""
    leaves: list[Any] = []

    def visit(part: Any) -> Layout:
        if isinstance(part, tuple | list):
            return tuple(map(visit, part))
        if part is None:
            return None
        leaves.append(part)
        return len(leaves) - 1

    return leaves, visit(tree)


def hoist_captured(function: Function) -> tuple[Function, list[Node]]:
    """Turn captured arrays into trailing parameters. Also gives the nodes that held them."""
    hoisted = [node for node in function.nodes if node.op == "captured"]
    if not hoisted:
        return function, []
    parameters = function.parameters + tuple(node.result for node in hoisted)
    nodes = tuple(node for node in function.nodes if node.op != "captured")
    return Function(function.name, parameters, nodes, function.results, function.layout), hoisted
