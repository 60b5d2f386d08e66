"""The IR: functions made of nodes in dependency order."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from knok_lab.ir.source import Origin
from knok_lab.ir.types import TensorType

# How a flat list of results is handed back: a position, or nested tuples of positions.
type Layout = int | tuple[Layout, ...] | None


@dataclass(slots=True, eq=False)
class Value:
    """A tensor in a function. It does not point at its node, so nothing recurses down a chain."""

    type: TensorType
    name: str | None = None  # the user's variable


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
    def bodies(self) -> list[Function]:
        return [value for value in self.attributes.values() if isinstance(value, Function)]

    def with_bodies(self, change: Callable[[Function], Function]) -> Node:
        if not self.bodies:
            return self
        settings = self.attributes.items()
        changed = {key: change(v) if isinstance(v, Function) else v for key, v in settings}
        return replace(self, attributes=changed)

    def operands_of(self, body: Function) -> tuple[Value, ...]:
        """What each of a body's parameters is taken from."""
        return self.operands[len(self.operands) - len(body.parameters) :]

    @property
    def is_composite(self) -> bool:
        """Whether this calls one of the library's ops, and not a user's graph."""
        return self.op == "call" and "inline" not in self.attributes

    @property
    def is_outline(self) -> bool:
        """Whether this stands for an op of imported MLIR, of which only the cost is known."""
        return "flops" in self.attributes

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
    writes: tuple[int, ...] = ()  # the parameters whose new values are the last results
    mlir: str = ""  # an imported module, whose ops the nodes only outline

    @cached_property
    def size(self) -> int:
        return sum(node.size for node in self.nodes)

    @cached_property
    def producers(self) -> dict[Value, Node]:
        return {value: node for node in self.nodes for value in node.results}

    @property
    def written(self) -> dict[Value, Value]:
        """The new value of each parameter that the function writes."""
        news = self.results[len(self.results) - len(self.writes) :]
        return {self.parameters[place]: new for place, new in zip(self.writes, news, strict=True)}

    @property
    def result_titles(self) -> list[str]:
        count = len(self.results) - len(self.writes)
        returned = ["result"] if count == 1 else [f"result {number}" for number in range(count)]
        return returned + [f"new {parameter.name}" for parameter in self.written]

    def maker_behind(self, value: Value, skipped: Container[str]) -> Node | None:
        """The node that makes `value`, looking past the ops that are `skipped`."""
        maker = self.producers.get(value)
        while maker and maker.op in skipped:
            maker = self.producers.get(maker.operands[0])
        return maker

    def needed_for(self, values: Iterable[Value]) -> list[Node]:
        """The nodes that `values` depend on, in order."""
        live = set(values)
        needed = []
        for node in reversed(self.nodes):
            if not live.isdisjoint(node.results):
                live.update(node.operands)
                needed.append(node)
        return needed[::-1]

    def returning(self, values: Sequence[Value]) -> Function:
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


def fragment(name: str, nodes: Sequence[Node], results: Sequence[Value]) -> Function:
    """Some nodes as a function, whose parameters are the values that they take from outside."""
    made = {value for node in nodes for value in node.results}
    used = dict.fromkeys([*(value for node in nodes for value in node.operands), *results])
    parameters = tuple(value for value in used if value not in made)
    return Function(name, parameters, tuple(nodes), tuple(results), flat(len(results)))


def scan_parts[T](node: Node, items: Sequence[T]) -> tuple[list[T], list[T], list[T]]:
    """A scan's operands, or its body's parameters: the carries, the sequences, and the rest.

    The body gives the next carries and then one item of each stack. The node gives the last
    carries and then the stacks.
    """
    first = node.attributes["carries"]
    second = first + node.attributes["sequences"]
    return list(items[:first]), list(items[first:second]), list(items[second:])


def flat(count: int) -> Layout:
    return tuple(range(count))


def unflatten(layout: Layout, leaves: Sequence[Any]) -> Any:
    if isinstance(layout, tuple):
        return tuple(unflatten(part, leaves) for part in layout)
    return None if layout is None else leaves[layout]


def flatten(tree: Any) -> tuple[list[Any], Layout]:
    """The leaves of nested tuples and lists, and how to put them back."""
    leaves: list[Any] = []
    return leaves, _gather_leaves(tree, leaves)


def _gather_leaves(part: Any, leaves: list[Any]) -> Layout:
    if isinstance(part, tuple | list):
        return tuple(_gather_leaves(inner, leaves) for inner in part)
    if part is None:
        return None
    leaves.append(part)
    return len(leaves) - 1


def hoist_captured(function: Function) -> tuple[Function, list[Node]]:
    """Turn captured arrays into trailing parameters. Also gives the nodes that held them."""
    hoisted = [node for node in function.nodes if node.op == "captured"]
    if not hoisted:
        return function, []
    parameters = function.parameters + tuple(node.result for node in hoisted)
    nodes = tuple(node for node in function.nodes if node.op != "captured")
    return replace(function, parameters=parameters, nodes=nodes), hoisted
