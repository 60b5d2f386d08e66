"""`grad` and `value_and_grad`, on graphs and on plain functions inside a graph."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from knok_lab.graphs import Graph
from knok_lab.ir.errors import (
    ArgumentError,
    DTypeError,
    SourceError,
    unknown_choice,
    without_library_frames,
)
from knok_lab.ir.nodes import flatten, unflatten
from knok_lab.ir.source import Span
from knok_lab.ir.types import DType
from knok_lab.language.operands import tensor
from knok_lab.language.public_ops import as_user_op, user_body
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import current, state
from knok_lab.transforms.gradients import differentiate

type Wrt = int | str | Sequence[int | str]


def _positions(wrt: Wrt, names: Sequence[str]) -> Any:
    if isinstance(wrt, tuple | list) and wrt:
        return tuple(_positions(part, names) for part in wrt)
    if isinstance(wrt, str):
        if wrt not in names:
            raise unknown_choice("parameter", wrt, names)
        return names.index(wrt)
    if not isinstance(wrt, int) or not -len(names) <= wrt < len(names):
        raise ArgumentError(
            f"wrt={wrt!r} is not a parameter", f"The parameters are {', '.join(names)}."
        )
    return wrt % len(names)


def _require_float(name: str, dtype: DType, span: Span | None = None) -> None:
    if dtype.kind != "float":
        hint = "Only floats have gradients. Choose other parameters with wrt."
        raise DTypeError(
            f"cannot differentiate by {name}, which holds {dtype}", hint, [span] if span else []
        )


def _of_graph(graph: Graph, wrt: Wrt, kind: str) -> Graph:
    signature = graph.definition.signature
    if signature.writes:
        raise SourceError(
            f"cannot differentiate {graph.name}, which writes to a parameter",
            "Differentiate a graph that only returns the loss, and write in its caller.",
        )
    places = _positions(wrt, [parameter.name for parameter in signature.parameters])
    for parameter in (signature.parameters[place] for place in flatten(places)[0]):
        _require_float(parameter.name, parameter.annotation.dtype, parameter.span)
    definition = graph.definition.transformed(
        lambda function: differentiate(function, places, with_value=kind != "grad"),
        f"{kind}_{graph.name}",
    )
    definition.settle()
    return graph.with_definition(definition)


def _of_function(function: Callable[..., Any], wrt: Wrt, kind: str) -> Callable[..., Any]:
    """The function has no types, so it is traced at each call, on that call's arguments."""
    name = getattr(function, "__name__", "function")
    signature = inspect.signature(function)

    def emit(*args: Any, **kwargs: Any) -> Any:
        trace, bound = current(), signature.bind(*args, **kwargs)
        bound.apply_defaults()
        names = list(bound.arguments)
        chosen, layout = flatten(_positions(wrt, names))
        given: list[Tensor] = []
        places = {}
        for place in dict.fromkeys(chosen):
            leaves, shape = flatten(bound.arguments[names[place]])
            places[place] = unflatten(shape, range(len(given), len(given) + len(leaves)))
            given += map(tensor, leaves)
        start, inner = len(trace.nodes), [trace.parameter(x.type) for x in given]
        for place, numbers in places.items():
            bound.arguments[names[place]] = unflatten(numbers, inner)
            for number in flatten(numbers)[0]:
                _require_float(names[place], inner[number].dtype)
        with user_body():
            returned, shape = flatten(function(*bound.args, **bound.kwargs))
        body, free = trace.outline(start, name, inner, list(map(tensor, returned)))
        wanted = unflatten(layout, [places[place] for place in chosen])
        body = differentiate(replace(body, layout=shape), wanted, with_value=kind != "grad")
        attributes = {"name": f"{kind}_{name}", "body": body, "inline": True}
        results = trace.emit("call", given + free, attributes, [v.type for v in body.results])
        return unflatten(body.layout, results)

    def differentiated(*args: Any, **kwargs: Any) -> Any:
        if state.trace is None:
            raise SourceError(
                f"{name} is not a graph, so its gradient can only be called inside one",
                "Give its parameters tensor types, in a %%knok_graph cell or under @kl.graph.",
            )
        return as_user_op(f"{kind}_{name}", emit, args, kwargs)

    differentiated.__signature__ = signature  # type: ignore[attr-defined]
    differentiated.__name__ = f"{kind}_{name}"
    return differentiated


def _differentiated(function: Any, wrt: Wrt, kind: str) -> Any:
    if not callable(function):
        raise ArgumentError(f"{kind} needs a graph, not {function!r}", f"Write {kind}(loss)(x).")
    return (_of_graph if isinstance(function, Graph) else _of_function)(function, wrt, kind)


@without_library_frames
def grad(function: Any, wrt: Wrt = 0) -> Any:
    """The graph that gives the gradient of a graph's one float result.

    `wrt` is a parameter's position or name, or a tuple of them.
    """
    return _differentiated(function, wrt, "grad")


@without_library_frames
def value_and_grad(function: Any, wrt: Wrt = 0) -> Any:
    """As `grad`, but the graph gives the pair of the result and the gradient."""
    return _differentiated(function, wrt, "value_and_grad")
