"""Records the nodes that Python code makes. Every primitive is added by `bind`."""

import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any, Self

from knok_lab.ir.errors import SourceError
from knok_lab.ir.nodes import Function, Layout, Node, Value, fragment
from knok_lab.ir.source import Origin
from knok_lab.ir.types import Array, TensorType
from knok_lab.language.tensor import Tensor
from knok_lab.language.user_code import UserCode, too_many_nodes
from knok_lab.primitives import PRIMITIVES

MAX_NODES = 150_000


class _State(threading.local):
    trace: Trace | None = None


state = _State()


class Trace:
    """A function under construction. `with Trace():` makes it the one that ops add to."""

    def __init__(self, *, eager: bool = False, limit: float = MAX_NODES) -> None:
        self.eager = eager  # the ops were given plain arrays, and are evaluated at once
        self.limit = limit
        self.nodes: list[Node] = []
        self.tensors: dict[Value, Tensor] = {}
        self.captures: dict[Any, tuple[Array, Tensor]] = {}
        self.size = 0
        self.origin: Origin | None = None  # set while an op runs
        self.user = UserCode()
        self.outer: Trace | None = None

    def __enter__(self) -> Self:
        self.outer, state.trace = state.trace, self
        self.user.root = sys._getframe(1)
        return self

    def __exit__(self, *_: object) -> None:
        state.trace, self.user.root, self.user.body_frame = self.outer, None, None

    def parameter(self, type: TensorType, name: str | None = None) -> Tensor:
        value = Value(type, name)
        self.tensors[value] = Tensor(value, None, ())
        return self.tensors[value]

    def values_of(self, tensors: Sequence[Tensor]) -> tuple[Value, ...]:
        values = tuple([tensor.value for tensor in tensors])
        for value in values:
            if value not in self.tensors:
                raise SourceError(
                    f"{value.name or 'this tensor'} belongs to another graph or a finished body",
                    "Pass it in as a parameter, or return it.",
                )
        return values

    def emit(
        self,
        op: str,
        operands: Sequence[Tensor],
        attributes: Mapping[str, Any],
        types: Sequence[TensorType],
    ) -> list[Tensor]:
        assert self.origin is not None
        results = tuple([Value(type) for type in types])
        node = Node(op, self.values_of(operands), attributes, results, self.origin)
        self.nodes.append(node)
        self.size += node.size
        if self.size > self.limit:
            raise too_many_nodes(self.origin, MAX_NODES)
        tensors = [Tensor(value, node, tuple(operands)) for value in results]
        self.tensors.update(zip(results, tensors, strict=True))
        return tensors

    def function(
        self, name: str, parameters: Sequence[Tensor], results: Sequence[Tensor], layout: Layout
    ) -> Function:
        inputs, outputs = self.values_of(parameters), self.values_of(results)
        nodes = _without_spare_constants(self.nodes, outputs)
        function = Function(name, inputs, nodes, outputs, layout)
        self.user.note_end(function, results)
        self.user.updates.refuse_lost()
        return function

    def outline(
        self, start: int, name: str, parameters: Sequence[Tensor], results: Sequence[Tensor]
    ) -> tuple[Function, list[Tensor]]:
        """Cut the nodes from `start` on into a function.

        Also gives the outer tensors that they use, which become its trailing parameters.
        """
        inputs, outputs = self.values_of(parameters), self.values_of(results)
        nodes = tuple(node for node in self.nodes[start:] if node.op != "captured")
        self.nodes[start:] = [node for node in self.nodes[start:] if node.op == "captured"]
        inner = {*inputs, *(value for node in nodes for value in node.results)}
        nodes = _without_spare_constants(nodes, outputs)
        free = tuple(v for v in fragment(name, nodes, outputs).parameters if v not in inner)
        body = Function(name, inputs + free, nodes, outputs)
        self.size -= body.size
        self.user.note_end(body, results)
        for value in inner:
            del self.tensors[value]
        return body, [self.tensors[value] for value in free]


def _without_spare_constants(nodes: Sequence[Node], results: Sequence[Value]) -> tuple[Node, ...]:
    """Broadcasting a number makes a new constant, which leaves the first one unused."""
    used = {value for node in nodes for value in node.operands}.union(results)
    return tuple(n for n in nodes if n.op != "constant" or n.result in used or n.result.name)


def current() -> Trace:
    if state.trace is None:
        raise SourceError(
            "this tensor belongs to a graph that has already been traced",
            "Return it from the graph, and call the graph to get its values.",
        )
    return state.trace


def bind(op: str, *operands: Tensor, **attributes: Any) -> Tensor:
    """Add one primitive to the current trace."""
    type = PRIMITIVES[op].infer(*[operand.value.type for operand in operands], **attributes)
    return current().emit(op, operands, attributes, (type,))[0]
