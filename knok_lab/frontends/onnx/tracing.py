"""Runs a model's nodes through the rules. What depends on no data is computed on the way."""

from collections import ChainMap
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from knok_lab.frontends.onnx.model import array_of
from knok_lab.frontends.onnx.nodes import Context, Meaning
from knok_lab.frontends.onnx.rules.table import Body, Either, Known, Typed
from knok_lab.frontends.onnx.values import Item, as_tensor, type_of
from knok_lab.ir.errors import KnokError, SourceError
from knok_lab.ir.nodes import flat
from knok_lab.ir.source import Origin
from knok_lab.ir.types import DType
from knok_lab.language.operands import cast
from knok_lab.language.sites import describe_exception
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import Trace, current
from knok_lab.primitives.evaluator import evaluate

Scope = MutableMapping[str, Item | None]

_MOST_FOLDED_ELEMENTS = 4096  # larger constants stay in the picture, for the optimizer to fold


def look_up(scope: Scope, name: str) -> Item:
    if (item := scope.get(name)) is None:
        raise SourceError(
            f"nothing before this point makes {name!r}", "The model is damaged, or out of order."
        )
    return item


def _handed(kind: Any, item: Item | None, name: str) -> Any:
    if item is None or kind is Either:
        return item
    if kind is Known and isinstance(item, Tensor):
        raise SourceError(
            f"{name} decides a shape, but is known only when the model runs",
            "Shapes are fixed when a graph is traced.",
        )
    return item if kind is Known else type_of(item) if kind is Typed else as_tensor(item, name)


def _folded(apply: Callable[[], list[Item]]) -> list[Item] | None:
    origin = current().origin
    with Trace() as trace:
        trace.origin = origin
        results = apply()
        tensors = [item for item in results if isinstance(item, Tensor)]
        function = trace.function("", (), tensors, flat(len(tensors)))
    if any(x.size > _MOST_FOLDED_ELEMENTS for x in tensors):
        return None
    arrays = iter(evaluate(function, ()))
    return [np.asarray(next(arrays)) if isinstance(item, Tensor) else item for item in results]


def _subgraph(graph: Any, context: Context, outer: Scope) -> Body:
    place = current().origin
    assert place is not None

    def run(*arguments: Item) -> list[Item]:
        scope: Scope = ChainMap({}, outer)
        scope.update(
            (initializer.name, array_of(initializer, context.folder))
            for initializer in graph.initializer
        )
        scope.update(zip((value.name for value in graph.input), arguments, strict=True))
        run_nodes(
            graph.node, (Origin(node.op_type, place.path) for node in graph.node), context, scope
        )
        current().origin = place
        return [look_up(scope, output.name) for output in graph.output]

    return run


def _by_rule(meaning: Meaning, given: list[Item | None], scope: Scope) -> list[Item]:
    rule, settings = meaning.rule, meaning.settings()
    assert rule is not None
    subgraphs = meaning.subgraphs
    settings |= {
        name: _subgraph(subgraph, meaning.context, scope) for name, subgraph in subgraphs.items()
    }
    kinds = [kind for kind, _ in zip(rule.kinds(), given, strict=False)]
    if len(kinds) < len(given):
        raise SourceError(f"{meaning.title} takes at most {len(kinds)} inputs")

    def apply() -> list[Item]:
        results = rule.function(
            *map(_handed, kinds, given, meaning.inputs, strict=True), **settings
        )
        return (
            list(results)[: len(meaning.outputs)] if type(results) in (tuple, list) else [results]
        )

    reads_data = any(
        isinstance(x, Tensor) and k is not Typed for k, x in zip(kinds, given, strict=True)
    )
    return (None if reads_data or subgraphs else _folded(apply)) or apply()


def _type_proto(item: Item | None) -> Any:
    if item is None:
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(
        helper.np_dtype_to_tensor_dtype(type_of(item).dtype.dtype), item.shape
    )


def _by_body(meaning: Meaning, given: list[Item | None], origin: Origin) -> list[Item | None]:
    """The body's nodes share the op's origin, so that they are drawn as one box."""
    function, context = (
        meaning.body(list(map(_type_proto, given))) if meaning.has_body else (None, None)
    )
    if not (function and context and function.node):
        types = ", ".join(str(type_of(item)) for item in given if item is not None)
        raise SourceError(f"{meaning.title} is not supported for {types} and these attributes")
    scope: Scope = dict.fromkeys(function.input)
    scope.update(zip(function.input, given, strict=False))
    run_nodes(function.node, [origin] * len(function.node), context, scope, names=False)
    pairs = zip(function.output, meaning.outputs, strict=False)
    return [look_up(scope, inner) if outer else None for inner, outer in pairs]


def _by_body_in_f32(
    meaning: Meaning, given: list[Item | None], origin: Origin
) -> list[Item | None]:
    """As our own composites do, an op on 16-bit floats computes in `f32` and rounds once.

    Its steps would otherwise overflow, as the squares in `ReduceL2` do from 256 on.
    """
    wide = [None if x is None else _as_type(x, type_of(x).dtype.working) for x in given]
    dtypes = meaning.output_dtypes(list(map(_type_proto, given)))
    results = zip(_by_body(meaning, wide, origin), dtypes, strict=False)
    return [None if x is None or dtype is None else _as_type(x, dtype) for x, dtype in results]


def _as_type(item: Item, dtype: DType) -> Item:
    with np.errstate(over="ignore"):
        return cast(item, dtype) if isinstance(item, Tensor) else item.astype(dtype.dtype)


def _run_node(meaning: Meaning, origin: Origin, scope: Scope) -> Sequence[Item | None]:
    # In an op's body, an input that the caller left out is in the scope as None.
    given = [scope.get(n) if not n or n in scope else look_up(scope, n) for n in meaning.inputs]
    for objection in meaning.objections() if meaning.schema else ():
        raise SourceError(f"{objection} is not supported")
    if meaning.rule:
        return _by_rule(meaning, given, scope)
    is_half = any(item is not None and type_of(item).dtype.is_half for item in given)
    return (_by_body_in_f32 if is_half and meaning.has_body else _by_body)(meaning, given, origin)


def run_nodes(
    nodes: Iterable[Any],
    origins: Iterable[Origin],
    context: Context,
    scope: Scope,
    *,
    names: bool = True,
) -> None:
    """Adds the nodes' outputs to `scope`. With `names`, their tensors are named after them."""
    for node, origin in zip(nodes, origins, strict=True):
        current().origin, meaning = origin, Meaning(node, context)
        try:
            results = list(zip(meaning.outputs, _run_node(meaning, origin, scope), strict=True))
        except KnokError as error:
            raise error.at(origin.path) from None
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
            title = f"the inputs or attributes of this {meaning.title} do not fit"
            raise SourceError(title, describe_exception(error)[:300], origin.path) from None
        for name, item in results:
            scope.update({name: item} if name else {})
            if names and isinstance(item, Tensor) and item.node and item.node.origin is origin:
                item.value.name = item.value.name or name
