"""What one node means: one of our rules with its attributes, or else ONNX's own body for the op."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import onnx
from onnx import defs, helper, shape_inference

from knok_lab.frontends.onnx.model import NEWEST_OPSET, array_of, domain_of, element_type, opsets_of
from knok_lab.frontends.onnx.rules import RULES
from knok_lab.frontends.onnx.rules.table import Rule, is_marked
from knok_lab.ir.errors import DTypeError
from knok_lab.ir.types import DType


@dataclass(frozen=True)
class Context:
    """Where a node stands. In an op's body, attributes may refer to those of the op."""

    opsets: Mapping[str, int]
    folder: Path | None
    references: Mapping[str, Any] = field(default_factory=dict)


@functools.cache
def _schema(op: str, version: int, domain: str) -> Any:
    return defs.get_schema(op, version, domain) if defs.has(op, version, domain) else None


def _defaults(schema: Any) -> dict[str, Any]:
    attributes = schema.attributes.items() if schema else ()
    return {
        name: attribute.default_value
        for name, attribute in attributes
        if attribute.default_value.name
    }


def _plain(attribute: Any, folder: Path | None) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return array_of(value, folder)
    if attribute.type == attribute.STRINGS:
        return [text.decode(errors="replace") for text in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


class Meaning:
    def __init__(self, node: Any, context: Context) -> None:
        self.node, self.context, domain = node, context, domain_of(node)
        self.title = f"{domain}.{node.op_type}".lstrip(".")
        self._version = context.opsets.get(domain, 1)
        self.schema = _schema(node.op_type, self._version, domain)
        is_familiar = self.schema and self.schema.since_version <= NEWEST_OPSET
        self.rule: Rule | None = RULES.get(self.title) if is_familiar else None
        self.inputs, self.outputs = _without_blanks(node.input), _without_blanks(node.output)
        referred = {
            attribute.name: context.references.get(attribute.ref_attr_name)
            if attribute.ref_attr_name
            else attribute
            for attribute in node.attribute
        }
        self.attributes = {
            name: attribute for name, attribute in referred.items() if attribute is not None
        }

    @property
    def subgraphs(self) -> dict[str, Any]:
        return {
            name: attribute.g
            for name, attribute in self.attributes.items()
            if attribute.type == attribute.GRAPH
        }

    def settings(self) -> dict[str, Any]:
        """The rule's keyword arguments. An attribute from a later opset has its default."""
        assert self.rule is not None
        parameters = self.rule.signature.parameters
        newest = _schema(self.node.op_type, NEWEST_OPSET, "")
        given = _defaults(newest) | _defaults(self.schema) | self.attributes
        settings: dict[str, Any] = {"outputs": len(self.outputs)} if "outputs" in parameters else {}
        for name in given.keys() & parameters:
            value = _plain(given[name], self.context.folder)
            is_type = is_marked(parameters[name], DType)
            settings[name] = (element_type(value) if value else None) if is_type else value
        return settings

    def objections(self) -> Iterator[str]:
        """What the node asks that is not supported."""
        if self.rule is None:
            unknown = self.attributes.keys() - self.schema.attributes
            yield from (f"{self.title}'s attribute {name}" for name in sorted(unknown))
            return
        parameters = self.rule.signature.parameters
        for name in self.attributes.keys() - parameters:
            yield f"{self.title}'s attribute {name}"
        if len(self.outputs) > self.rule.most_outputs:
            yield f"{self.title} with {len(self.outputs)} outputs"
        try:
            settings = self.settings()
        except DTypeError as error:
            yield error.message
            return
        for name, value in settings.items():
            allowed = parameters[name].annotation
            if get_origin(allowed) is Literal and value not in get_args(allowed):
                yield f"{self.title} with {name}={value!r}"

    @property
    def has_body(self) -> bool:
        return bool(self.schema) and (
            self.schema.has_function or self.schema.has_context_dependent_function
        )

    def _resolved_node(self) -> Any:
        """The node, with values in place of the attributes that refer to others."""
        node = helper.make_node(self.node.op_type, self.inputs, self.outputs)
        for name, attribute in self.attributes.items():
            node.attribute.append(attribute)
            node.attribute[-1].name = name
        return node

    def output_dtypes(self, types: Sequence[Any]) -> list[DType | None]:
        """By ONNX's own inference, for inputs of these TypeProtos. None is for one left out."""
        inputs = {name: type for name, type in zip(self.inputs, types, strict=True) if name}
        try:
            inferred = shape_inference.infer_node_outputs(
                self.schema, self._resolved_node(), inputs
            )
        except (shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise ValueError(error) from None
        # An op with no inference of its own gives the type of its first input.
        found = (inferred.get(name, types[0]) if name else None for name in self.outputs)
        return [
            None if type is None else element_type(type.tensor_type.elem_type) for type in found
        ]

    def body(self, types: Sequence[Any]) -> tuple[Any, Context]:
        """The op's FunctionProto for inputs of these TypeProtos, and the context of its nodes."""
        schema = self.schema
        is_fixed = schema.has_function
        versions = (
            schema.function_opset_versions
            if is_fixed
            else schema.context_dependent_function_opset_versions
        )
        version = max(
            (known for known in versions if known <= self._version), default=min(versions)
        )
        if is_fixed:
            content = schema.get_function_with_opset_version(version)
        else:
            call = self._resolved_node()
            content = schema.get_context_dependent_function_with_opset_version(
                version, call.SerializeToString(), [type.SerializeToString() for type in types]
            )
        function = onnx.FunctionProto.FromString(content)
        opsets = {**self.context.opsets, **opsets_of(function)}
        return function, Context(opsets, self.context.folder, _defaults(schema) | self.attributes)


def _without_blanks(names: Sequence[str]) -> list[str]:
    kept = list(names)
    while kept and not kept[-1]:
        kept.pop()
    return kept
