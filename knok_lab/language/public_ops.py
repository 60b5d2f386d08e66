"""Makes functions into ops that users call, whose nodes get the place and name that they wrote."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from knok_lab.ir.nodes import flatten, unflatten
from knok_lab.ir.source import Origin
from knok_lab.language.sites import operand_texts
from knok_lab.language.tensor import OPS, Tensor
from knok_lab.language.tracer import Trace, current, state
from knok_lab.language.user_code import holds_tensor
from knok_lab.primitives.evaluator import detached, evaluate

# In NumPy these give views, so a write to their result would be expected to reach the operand.
_VIEWS = frozenset(
    ("index", "reshape", "transpose", "matrix_transpose", "swapaxes", "moveaxis", "squeeze")
) | {"expand_dims", "flip", "split", "broadcast_to", "diagonal", "asarray"}


def _evaluate_now(name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    with Trace(eager=True) as trace:
        trace.origin, trace.user.arguments = Origin(name), args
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
            return as_user_op(name, function, args, kwargs)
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


def as_user_op[R](
    name: str, function: Callable[..., R], args: Any, kwargs: Any, call_name: str = ""
) -> R:
    """Run `function` as the op that the user wrote, so its nodes get that place and name."""
    trace = current()
    user = trace.user
    path, targets, user.body_frame = user.sites.locate(sys._getframe(1), user.root)
    if call_name and path:
        path = (replace(path[0], call_name=call_name), *path[1:])
    origin = trace.origin = Origin(name, path)
    user.arguments = args
    user.note_read((*args, *kwargs.values()))
    try:
        result = function(*args, **kwargs)
    finally:
        trace.origin, user.arguments = None, ()
    handed: list[Tensor] = []
    result = _hand_over(result, None if name in _VIEWS else user.depth, handed)
    if name in _VIEWS and args and isinstance(args[0], Tensor):
        for view in handed:
            view.base = args[0]
    if len(handed) == len(targets):
        for tensor, target in zip(handed, targets, strict=True):
            if tensor.node and tensor.node.origin is origin:
                tensor.value.name = target
    return result


@contextlib.contextmanager
def user_body() -> Iterator[None]:
    """While an op runs a function of the user's, whose own ops then get their own places."""
    trace = current()
    user = trace.user
    saved = trace.origin, user.arguments, user.body_frame
    trace.origin, user.depth = None, user.depth + 1
    try:
        yield
    finally:
        trace.origin, user.arguments, user.body_frame = saved
        user.depth -= 1


def _hand_over(part: Any, depth: int | None, handed: list[Tensor]) -> Any:
    """Tensors of the user's own, so that a call may write to one and to nothing else."""
    if isinstance(part, Tensor):
        handed.append(Tensor(part.value, part.node, part.operands, depth))
        return handed[-1]
    if type(part) in (tuple, list):
        return type(part)(_hand_over(inner, depth, handed) for inner in part)
    return part


def spelling(operand: Any) -> str | None:
    """What the user called an operand of the running op, if it is short."""
    trace = current()
    if trace.origin and trace.origin.span:
        texts = operand_texts(trace.origin.span, len(trace.user.arguments))
        for argument, text in zip(trace.user.arguments, texts, strict=True):
            if argument is operand and text:
                return text
    return operand.value.name if isinstance(operand, Tensor) else None
