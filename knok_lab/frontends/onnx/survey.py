"""Looks over a whole model before it is traced: for what is not supported, and for the inputs
whose values decide shapes."""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, MutableMapping
from typing import Any

import onnx
from onnx import helper

from knok_lab.frontends.onnx.model import Model, element_type
from knok_lab.frontends.onnx.nodes import Context, Meaning
from knok_lab.frontends.onnx.rules.table import Known, Typed
from knok_lab.ir.errors import DTypeError, SourceError

MOST_DECIDING_ELEMENTS = 64
_MOST_LISTED = 40
_MOST_PLACES = 2
_ANY_FLOATS = helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
_NONE: frozenset[str] = frozenset()

Sources = MutableMapping[str, frozenset[str]]  # the inputs whose values each value depends on


class _Survey:
    def __init__(self, model: Model) -> None:
        graph = model.graph
        self.types = {value.name: value.type for value in (*graph.value_info, *graph.input)}
        for initializer in graph.initializer:
            self.types[initializer.name] = helper.make_tensor_type_proto(
                initializer.data_type, initializer.dims
            )
        self.places: dict[str, dict[str, None]] = defaultdict(dict)  # by what is not supported
        self.deciders: dict[str, str] = {}  # with the first node that each decides

    def declared(self, value: Any) -> None:
        kind = value.type.WhichOneof("value")
        try:
            if kind == "tensor_type" and value.type.tensor_type.elem_type:
                element_type(value.type.tensor_type.elem_type)
            elif kind not in (None, "tensor_type"):
                self.places[f"a value of {kind.removesuffix('_type')} type"][value.name] = None
        except DTypeError as error:
            self.places[error.message][value.name] = None

    def nodes(self, nodes: Iterable[Any], context: Context, sources: Sources, outer: str) -> None:
        for node in nodes:
            meaning = Meaning(node, context)
            place = outer or node.name or "".join(node.output[:1])
            is_supported = meaning.rule or meaning.has_body
            for objection in meaning.objections() if is_supported else [f"the op {meaning.title}"]:
                self.places[objection][place] = None
            results = self._results(meaning, sources, place)
            sources.update(zip(meaning.outputs, results, strict=True))

    def _results(self, meaning: Meaning, sources: Sources, place: str) -> list[frozenset[str]]:
        given = [sources.get(name, _NONE) for name in meaning.inputs]
        if meaning.rule:
            pairs = list(zip(meaning.rule.kinds(), given, strict=False))
            for name in _NONE.union(*(names for kind, names in pairs if kind is Known)):
                self.deciders.setdefault(name, place)
            given = [names for kind, names in pairs if kind not in (Known, Typed)]
        elif meaning.has_body:
            types = [
                self.types.get(n, _ANY_FLOATS) if n else onnx.TypeProto() for n in meaning.inputs
            ]
            function, inside = meaning.body(types)
            inner = dict(zip(function.input, given, strict=False))
            self.nodes(function.node, inside, inner, place)
            if len(function.output) >= len(meaning.outputs):
                return [inner.get(name, _NONE) for name in function.output[: len(meaning.outputs)]]
        for graph in meaning.subgraphs.values():
            local = ChainMap(dict.fromkeys((value.name for value in graph.input), _NONE), sources)
            self.nodes(graph.node, meaning.context, local, place)
            given += [local.get(output.name, _NONE) for output in graph.output]
        return [_NONE.union(*given)] * len(meaning.outputs)


def _is_small(value: Any) -> bool:
    """A list of unknown length may be a shape. Anything larger is data."""
    sizes = [size.dim_value for size in value.type.tensor_type.shape.dim]
    return len(sizes) <= 1 and sum(sizes) <= MOST_DECIDING_ELEMENTS


def survey(model: Model) -> set[str]:
    """Gives the inputs that decide shapes, or raises one error for all that is not supported."""
    found, graph = _Survey(model), model.graph
    inputs = [value for value in graph.input if value.name not in model.weights]
    for value in (*inputs, *graph.output):
        found.declared(value)
    sources = {value.name: frozenset([value.name]) for value in inputs}
    found.nodes(graph.node, Context(model.opsets, model.folder), sources, "")
    for value in inputs:
        if value.name in found.deciders and not _is_small(value):
            found.places[f"a shape that depends on the data in {value.name}"][
                found.deciders[value.name]
            ] = None
    if not found.places:
        return set(found.deciders)
    lines = []
    for what, places in list(found.places.items())[:_MOST_LISTED]:
        more = len(places) - _MOST_PLACES
        named = ", ".join(list(places)[:_MOST_PLACES]) + (f" and {more:,} more" if more > 0 else "")
        lines.append(f"- {what}, at {named}")
    if len(found.places) > _MOST_LISTED:
        lines.append(f"- and {len(found.places) - _MOST_LISTED:,} more")
    raise SourceError(f"{model.label} uses what is not supported", "\n".join(lines))
