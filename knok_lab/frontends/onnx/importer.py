"""Makes the Definition of a model."""

from dataclasses import replace
from typing import Any

from knok_lab.frontends.onnx.listing import list_model
from knok_lab.frontends.onnx.model import element_type, read_model
from knok_lab.frontends.onnx.nodes import Context
from knok_lab.frontends.onnx.survey import survey
from knok_lab.frontends.onnx.tracing import Scope, look_up, run_nodes
from knok_lab.frontends.onnx.values import as_tensor, sharing
from knok_lab.ir.captured import Captured
from knok_lab.ir.errors import SourceError
from knok_lab.ir.nodes import Function, flat
from knok_lab.ir.source import Origin
from knok_lab.ir.types import Annotation
from knok_lab.language.definition import Definition
from knok_lab.language.signature import Parameter, Signature, Sizes
from knok_lab.language.tracer import Trace
from knok_lab.transforms.grouping import grouped


def _parameter(value: Any, deciders: set[str]) -> Parameter:
    """A size with no name gets one. One that is named like a deciding input gets another."""
    declared = value.type.tensor_type
    if not (declared.HasField("shape") and declared.elem_type):
        raise SourceError(f"the input {value.name} has no rank or no type", "Export it with both.")
    sizes = (
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else size.dim_param
        if size.dim_param not in ("", "?", "None", *deciders)
        else f"{value.name}_{axis}"
        for axis, size in enumerate(declared.shape.dim)
    )
    annotation = Annotation(element_type(declared.elem_type), tuple(sizes))
    return Parameter(value.name, annotation, decides_shape=value.name in deciders)


def import_model(given: Any) -> Definition:
    model = read_model(given)
    graph, deciders = model.graph, survey(model)
    parameters = [
        _parameter(value, deciders) for value in graph.input if value.name not in model.weights
    ]
    listing = list_model(model, list(map(str, parameters)))
    placed = (
        replace(parameter, span=span)
        for parameter, span in zip(parameters, listing.inputs, strict=True)
    )
    signature = Signature(model.name, tuple(placed))

    # The model gives its weights up, so that a packed one is not also kept as it was.
    weights = {name: Captured(model.weights.pop(name)) for name in list(model.weights)}

    def trace(sizes: Sizes) -> Function:
        scope: Scope = {name: weight.array for name, weight in weights.items()}
        with Trace() as tracer, sharing(weights.values()):
            inputs = [
                tracer.parameter(parameter.annotation.sized(sizes), parameter.name)
                for parameter in parameters
            ]
            for parameter, x in zip(parameters, inputs, strict=True):
                scope[parameter.name] = parameter.value_in(sizes) if parameter.decides_shape else x
            run_nodes(graph.node, listing.origins, Context(model.opsets, model.folder), scope)
            tracer.origin = Origin("output")
            results = [
                as_tensor(look_up(scope, output.name), output.name) for output in graph.output
            ]
            layout = 0 if len(results) == 1 else flat(len(results))
            function = tracer.function(model.name, inputs, results, layout)
        needed = replace(function, nodes=tuple(function.needed_for(function.results)))
        return grouped(needed, lambda node: listing.modules.get(node.origin, ()))

    return Definition(signature, trace)
