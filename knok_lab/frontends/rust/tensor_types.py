"""Rust's tensor types. A type that is not a tensor's, or is not known yet, is None."""

import re
from collections.abc import Callable
from typing import Any

from tree_sitter import Node

from knok_lab.frontends.rust.syntax import RustFile, field, name_of, parts
from knok_lab.ir.errors import DTypeError, ShapeError
from knok_lab.ir.types import DTYPES, DType, TensorType
from knok_lab.language.tensor import Tensor

type Type = TensorType | tuple[Type, ...] | None
type Generics = dict[str, Any]  # a size, an element type or a Type; None until it is known

_TENSOR = re.compile(r"T(?:ensor)?([0-6])")
_NAMES = ("type_identifier", "scoped_type_identifier", "primitive_type", "identifier")


def type_of(value: Any) -> Type:
    if isinstance(value, tuple):
        return tuple(map(type_of, value))
    return value.type if isinstance(value, Tensor) else None


def _fits(actual: Type, wanted: Type) -> bool:
    if isinstance(wanted, tuple) and isinstance(actual, tuple) and len(actual) == len(wanted):
        return all(map(_fits, actual, wanted, strict=True))
    return wanted is None or actual == wanted


def spelled(type: Type) -> str:
    if isinstance(type, tuple):
        return f"({', '.join(map(spelled, type))})"
    if type is None:
        return "_"
    return f"T{len(type.shape)}<{', '.join(map(str, (type.dtype, *type.shape)))}>"


class Types:
    """`constant` evaluates an expression that stands for a size."""

    def __init__(self, file: RustFile, constant: Callable[[Node, Generics], Any]) -> None:
        self._file, self._constant = file, constant

    def require(self, value: Any, wanted: Type, node: Node) -> None:
        if not _fits(actual := type_of(value), wanted):
            pair = actual, wanted
            shapes = {side.shape for side in pair if isinstance(side, TensorType)}
            is_element = all(isinstance(side, TensorType) for side in pair) and len(shapes) == 1
            raise (DTypeError if is_element else ShapeError)(
                f"this is {spelled(actual) if actual else 'no tensor'}, "
                f"but {spelled(wanted)} is declared",
                "Change the expression, or the declared type.",
                [self._file.span(node)],
            )

    def _unaliased(self, node: Node, generics: Generics) -> tuple[Node, Generics]:
        if node.type == "reference_type":
            return self._unaliased(field(node, "type"), generics)
        named = field(node, "type") if node.type == "generic_type" else node
        if named.type not in _NAMES or name_of(named) in generics:
            return node, generics
        if (alias := self._file.find(named, "type_item")) is None:
            return node, generics
        given = (self.argument(child, generics) for child in _arguments(node))
        inner = dict(zip(generic_names(alias), given, strict=False))
        return self._unaliased(field(alias, "type"), inner)

    def argument(self, node: Node, generics: Generics) -> Any:
        """What stands between angle brackets: a size, an element type or a Type."""
        name = name_of(node) if node.type in _NAMES else ""
        if name in generics or name == "_":
            return generics.get(name)
        is_constant = name and self._file.find(node, "const_item", "static_item")
        if is_constant or node.type in ("integer_literal", "block"):
            return self._constant(node, generics)
        node, generics = self._unaliased(node, generics)
        return DTYPES.get(name_of(node)) or self.read(node, generics)

    def read(self, node: Node | None, generics: Generics) -> Type:
        if node is None:
            return None
        node, generics = self._unaliased(node, generics)
        if node.type == "tuple_type":
            return tuple(self.read(child, generics) for child in parts(node))
        if node.type != "generic_type":
            known = generics.get(name_of(node))
            return known if isinstance(known, TensorType | tuple) else None
        if not (rank := _TENSOR.fullmatch(name_of(field(node, "type")))):
            return None
        written = _arguments(node)
        dtype, *sizes = given = [self.argument(child, generics) for child in written]
        for child, value in zip(written, given, strict=True):
            is_open = name_of(child) in (*generics, "_") or child.type == "block"
            if value is None and not is_open:
                raise self._file.refusal(child, f"unknown type or size {name_of(child)}")
        if None in given:
            return None
        are_sizes = all(type(size) is int and size >= 0 for size in sizes)
        if not (isinstance(dtype, DType) and are_sizes and len(sizes) == int(rank[1])):
            hint = "Write the element type, then one size for each axis: T2<f32, 2, 3>."
            raise self._file.refusal(node, "this is not a tensor type", hint)
        return TensorType(dtype, tuple(sizes))

    def infer(self, node: Node | None, actual: Type, generics: Generics) -> None:
        """Settles those of `generics` that `node` must have in order to be `actual`."""
        while node is not None and node.type == "reference_type":
            node = field(node, "type")
        if node is None or actual is None:
            return
        pairs: Any = [(node, actual)]
        if node.type == "tuple_type" and isinstance(actual, tuple):
            for child, part in zip(parts(node), actual, strict=False):
                self.infer(child, part, generics)
        elif node.type == "generic_type" and isinstance(actual, TensorType):
            is_tensor = _TENSOR.fullmatch(name_of(field(node, "type")))
            pairs = (
                zip(_arguments(node), (actual.dtype, *actual.shape), strict=False)
                if is_tensor
                else ()
            )
        for child, value in pairs:
            if generics.get(name_of(child), value) is None:
                generics[name_of(child)] = value


def _arguments(node: Node) -> list[Node]:
    return parts(node.child_by_field_name("type_arguments"))


def generic_names(item: Node) -> list[str]:
    declared = parts(item.child_by_field_name("type_parameters"))
    return [name_of(parameter) for parameter in declared if parameter.type != "lifetime_parameter"]
