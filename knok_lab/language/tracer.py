"""Records the nodes that Python code makes, with the place in the source that made each."""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any, Self

from knok_lab.ir.errors import LimitError, SourceError
from knok_lab.ir.nodes import Function, Layout, Node, Value, flatten, fragment, unflatten
from knok_lab.ir.source import Origin
from knok_lab.ir.types import Array, TensorType
from knok_lab.language.lost_updates import Updates
from knok_lab.language.sites import Sites, operand_texts
from knok_lab.language.tensor import OPS, Tensor
from knok_lab.primitives import PRIMITIVES
from knok_lab.primitives.evaluator import detached, evaluate

MAX_NODES = 150_000

# In NumPy these give views, so a write to their result would be expected to reach the operand.
_VIEWS = frozenset(
    ("index", "reshape", "transpose", "matrix_transpose", "swapaxes", "moveaxis", "squeeze")
) | {"expand_dims", "flip", "split", "broadcast_to", "diagonal", "asarray"}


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
        self.depth = 0  # of loop and branch bodies
        self.origin: Origin | None = None  # set while an op runs
        self.arguments: Sequence[Any] = ()  # that op's, as the user passed them
        self.time = 0  # counts the ops that the user has called, and the bodies that have ended
        self.updates = Updates()
        self.sites = Sites()
        self.root: FrameType | None = None
        self.body_frame: FrameType | None = None
        self.outer: Trace | None = None

    def __enter__(self) -> Self:
        self.outer, state.trace = state.trace, self
        self.root = sys._getframe(1)
        return self

    def __exit__(self, *_: object) -> None:
        state.trace, self.root, self.body_frame = self.outer, None, None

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
            raise self._too_large()
        tensors = [Tensor(value, node, tuple(operands)) for value in results]
        self.tensors.update(zip(results, tensors, strict=True))
        return tensors

    def _too_large(self) -> LimitError:
        assert self.origin is not None
        loops = [loop for span in self.origin.path if (loop := span.enclosing_loop())]
        culprit = "this loop takes the graph" if loops else "the graph is"
        return LimitError(
            f"{culprit} past the limit of {MAX_NODES:,} nodes",
            "Python loops and calls are unrolled. Use scan or fori_loop, or work on whole tensors.",
            loops[-1:],
        )

    def function(
        self, name: str, parameters: Sequence[Tensor], results: Sequence[Tensor], layout: Layout
    ) -> Function:
        inputs, outputs = self.values_of(parameters), self.values_of(results)
        nodes = _without_spare_constants(self.nodes, outputs)
        function = Function(name, inputs, nodes, outputs, layout)
        self._note_read(results)
        self.updates.note_unused(function)
        self.updates.refuse_lost()
        return function

    def _note_read(self, arguments: Iterable[Any]) -> None:
        self.time += 1
        for tensor in _tensors_in(arguments):
            tensor.last_read = self.time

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
        self._note_read(results)
        self.updates.note_unused(body)
        for value in inner:
            del self.tensors[value]
        return body, [self.tensors[value] for value in free]

    def as_user_op[R](
        self, name: str, function: Callable[..., R], args: Any, kwargs: Any, call_name: str = ""
    ) -> R:
        """Run `function` as the op that the user wrote, so its nodes get that place and name."""
        path, targets, self.body_frame = self.sites.locate(sys._getframe(1), self.root)
        if call_name and path:
            path = (replace(path[0], call_name=call_name), *path[1:])
        origin = self.origin = Origin(name, path)
        self.arguments = args
        self._note_read((*args, *kwargs.values()))
        try:
            result = function(*args, **kwargs)
        finally:
            self.origin, self.arguments = None, ()
        handed: list[Tensor] = []
        result = _hand_over(result, None if name in _VIEWS else self.depth, handed)
        if name in _VIEWS and args and isinstance(args[0], Tensor):
            for view in handed:
                view.base = args[0]
        if len(handed) == len(targets):
            for tensor, target in zip(handed, targets, strict=True):
                if tensor.node and tensor.node.origin is origin:
                    tensor.value.name = target
        return result

    @contextlib.contextmanager
    def user_body(self) -> Iterator[None]:
        """While an op runs a function of the user's, whose own ops then get their own places."""
        saved = self.origin, self.arguments, self.body_frame
        self.origin, self.depth = None, self.depth + 1
        try:
            yield
        finally:
            self.origin, self.arguments, self.body_frame = saved
            self.depth -= 1


def _hand_over(part: Any, depth: int | None, handed: list[Tensor]) -> Any:
    """Tensors of the user's own, so that a call may write to one and to nothing else."""
    if isinstance(part, Tensor):
        handed.append(Tensor(part.value, part.node, part.operands, depth))
        return handed[-1]
    if type(part) in (tuple, list):
        return type(part)(_hand_over(inner, depth, handed) for inner in part)
    return part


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


def spelling(operand: Any) -> str | None:
    """What the user called an operand of the running op, if it is short."""
    trace = current()
    if trace.origin and trace.origin.span:
        texts = operand_texts(trace.origin.span, len(trace.arguments))
        for argument, text in zip(trace.arguments, texts, strict=True):
            if argument is operand and text:
                return text
    return operand.value.name if isinstance(operand, Tensor) else None


def _tensors_in(items: Iterable[Any]) -> Iterator[Tensor]:
    for item in items:
        if isinstance(item, Tensor):
            yield item
        elif type(item) in (tuple, list):
            yield from _tensors_in(item)


def holds_tensor(items: Any) -> bool:
    return next(_tensors_in(items), None) is not None


def _evaluate_now(name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    with Trace(eager=True) as trace:
        trace.origin, trace.arguments = Origin(name), args
        results, layout = flatten(function(*args, **kwargs))
        traced = trace.function(name, (), results, layout)
    given = [node.attributes["data"].array for node in traced.nodes if node.op == "captured"]
    arrays = detached(evaluate(traced, ()), given)
    return unflatten(layout, [array if array.ndim else array[()] for array in arrays])


def _public[**P, R](function: Callable[P, R], creates: bool) -> Callable[P, R]:
    name = function.__name__

    @functools.wraps(function)
    def public(*args: P.args, **kwargs: P.kwargs) -> R:
        trace = state.trace
        if trace is not None and trace.origin is not None:
            return function(*args, **kwargs)
        if holds_tensor(args) or holds_tensor(kwargs.values()) or (creates and trace):
            return current().as_user_op(name, function, args, kwargs)
        result: R = _evaluate_now(name, function, args, kwargs)
        return result

    OPS[name] = public
    return public


def op[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """A public op. Given only NumPy arrays and numbers, it gives an array at once."""
    return _public(function, creates=False)


def creation_op[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """A public op that makes a tensor inside a graph even when it is given none."""
    return _public(function, creates=True)


def composite[**P](function: Callable[P, Tensor]) -> Callable[P, Tensor]:
    """A public op that is one call node, with the ops it is made of as the body."""
    name = function.__name__

    @functools.wraps(function)
    def folded(*args: P.args, **kwargs: P.kwargs) -> Tensor:
        trace = current()
        start = len(trace.nodes)
        result = function(*args, **kwargs)
        body, operands = trace.outline(start, name, (), (result,))
        return trace.emit("call", operands, {"name": name, "body": body}, (result.type,))[0]

    return op(folded)
