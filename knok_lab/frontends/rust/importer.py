"""Makes a Definition of each function that is marked as a graph."""

import re
from collections import ChainMap
from collections.abc import Mapping

from tree_sitter import Node

from knok_lab.artifacts.for_knok import BACKENDS
from knok_lab.frontends.rust.interpreter import Interpreter
from knok_lab.frontends.rust.syntax import RustFile, field, graph_attribute, name_of, text_of
from knok_lab.frontends.rust.tensor_types import spelled
from knok_lab.ir.errors import SourceError, unknown_choice
from knok_lab.ir.nodes import Function, flatten
from knok_lab.ir.source import Source
from knok_lab.ir.types import Annotation, TensorType
from knok_lab.language.definition import Definition
from knok_lab.language.signature import Parameter, Signature, Sizes
from knok_lab.language.tracer import Trace

_BACKEND = re.compile(r'Backend\s*::\s*(\w+)|backend\s*[=(]\s*"([^"]*)"')
_EXAMPLE = "Mark a fn with #[knok_build::graph(backend = Backend::LlvmCpu)]."


def _backends(file: RustFile, attribute: Node) -> list[str]:
    found = []
    for variant, name in _BACKEND.findall(text_of(attribute)):
        known = BACKENDS if variant else BACKENDS.values()
        if (variant or name) not in known:
            raise unknown_choice("backend", variant or name, known).at([file.span(attribute)])
        found.append(BACKENDS.get(variant, name))
    return found


def _definition(file: RustFile, item: Node, graphs: Mapping[str, Definition]) -> Definition:
    attribute = text_of(graph_attribute(item) or item)
    is_first_release = not attribute.startswith("knok_build") and "Backend" not in attribute
    reader, name, parameters = Interpreter(file, graphs, is_first_release), name_of(item), []
    for parameter_node in reader.parameters(item):
        type, pattern = (
            reader.types.read(field(parameter_node, "type"), {}),
            field(parameter_node, "pattern"),
        )
        if not isinstance(type, TensorType) or pattern.type != "identifier":
            hint = "Write x: T2<f32, 2, 3>."
            raise file.refusal(
                parameter_node, "a graph's parameter needs a name and a tensor type", hint
            )
        annotation = Annotation(type.dtype, type.shape)
        parameters.append(Parameter(name_of(pattern), annotation, span=file.span(parameter_node)))
    written = item.child_by_field_name("return_type")
    declared = reader.types.read(written, {})
    if not declared or "_" in spelled(declared):
        message = f"{name} must return a tensor type, or a tuple of them"
        raise file.refusal(written or field(item, "name"), message)

    def trace(sizes: Sizes) -> Function:
        with Trace() as tracer:
            inputs = [
                tracer.parameter(parameter.annotation.sized(sizes), parameter.name)
                for parameter in parameters
            ]
            returned = Interpreter(file, graphs, is_first_release).run(item, inputs)
            return tracer.function(name, inputs, *flatten(returned))

    return Definition(Signature(name, tuple(parameters)), trace)


def import_rust(
    source: Source, others: Mapping[str, Definition]
) -> dict[str, tuple[Definition, list[str]]]:
    """Each graph by name, with its backends. They may also call the `others`."""
    file = RustFile(source)
    if not file.graphs:
        raise SourceError("the Rust has no graph", _EXAMPLE)
    definitions: dict[str, Definition] = {}
    graphs, backends = ChainMap(definitions, dict(others)), {}
    try:
        for item in file.graphs:
            if (name := name_of(item)) in definitions:
                raise file.refusal(
                    field(item, "name"), f"two graphs are called {name}", "Rename one."
                )
            definitions[name] = _definition(file, item, graphs)
            backends[name] = _backends(file, graph_attribute(item) or item)
        for definition in definitions.values():
            definition.settle()
    except RecursionError:
        raise SourceError(
            "the Rust nests too deeply", "Use let for the parts of a long expression."
        ) from None
    return {name: (definitions[name], backends[name]) for name in definitions}
