"""A graph's parameters, and how a call's arguments are fitted to them."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from knok_lab.ir.arrays import as_array, as_number, convert
from knok_lab.ir.errors import ArgumentError, KnokError, nearest
from knok_lab.ir.source import Span
from knok_lab.ir.types import Annotation, Array, Shape, describe_array
from knok_lab.language.inputs import Recipe

# The size of each named dimension, and the elements of each parameter that decides a shape.
Sizes = dict[str, Any]
REQUIRED: Any = inspect.Parameter.empty


@dataclass(frozen=True, eq=False)
class Parameter:
    name: str
    annotation: Annotation
    default: Any = REQUIRED  # an array of the declared type, or a Recipe
    span: Span | None = None
    decides_shape: bool = False  # the graph is specialized for its value

    @property
    def is_written(self) -> bool:
        return self.annotation.mode != "In"

    def require_shape(self, shape: Shape, got: str, sizes: Sizes) -> None:
        if not self.annotation.match(shape, sizes):
            known = [f"{size} is {sizes[size]}" for size in self.annotation.shape if size in sizes]
            where = f" Here {' and '.join(known)}." if known else ""
            raise ArgumentError(
                f"{self.name} must be {self.annotation}, but got {got}",
                f"Reshape the argument, or change the parameter's type.{where}",
            )

    def accept(self, argument: Any, sizes: Sizes) -> Array:
        """`argument` as this parameter's type. Named sizes that it settles go into `sizes`."""
        try:
            array = (
                as_number(argument, self.annotation.dtype) if not self.annotation.shape else None
            )
            array = as_array(argument) if array is None else array
            if not self.annotation.match(array.shape, dict(sizes)):
                self.require_shape(array.shape, describe_array(array), sizes)
            converted = convert(array, self.annotation.dtype)
        except ArgumentError:
            raise
        except KnokError as error:
            title = f"{self.name} must be {self.annotation}: {error.message}"
            raise ArgumentError(title, error.hint) from None
        self.annotation.match(array.shape, sizes)
        if self.decides_shape:
            sizes[self.name] = tuple(converted.ravel().tolist())
        return converted

    def value_in(self, sizes: Mapping[str, Any]) -> Array:
        """The array that `sizes` holds for a parameter that decides a shape."""
        type = self.annotation.sized(sizes)
        return np.array(sizes[self.name], type.dtype.dtype).reshape(type.shape)

    def __str__(self) -> str:
        return f"{self.name}: {self.annotation}"


@dataclass(frozen=True, eq=False)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]

    @cached_property
    def dimensions(self) -> tuple[str, ...]:
        """The named dimensions in order of appearance, then the parameters that decide shapes."""
        sizes = (size for parameter in self.parameters for size in parameter.annotation.shape)
        return (*dict.fromkeys(size for size in sizes if isinstance(size, str)), *self.deciders)

    @cached_property
    def deciders(self) -> dict[str, Parameter]:
        return {
            parameter.name: parameter for parameter in self.parameters if parameter.decides_shape
        }

    @cached_property
    def writes(self) -> tuple[int, ...]:
        return tuple(place for place, p in enumerate(self.parameters) if p.is_written)

    def require_apart(self, arguments: Sequence[Any], overlap: Callable[[Any, Any], Any]) -> None:
        for first, second in itertools.combinations(self.writes, 2):
            if overlap(arguments[first], arguments[second]):
                names = self.parameters[first].name, self.parameters[second].name
                raise ArgumentError(
                    "{} and {} are both written, but were given the same data".format(*names),
                    "One write would undo the other. Pass a copy for one of them.",
                )

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.parameters))})"

    def order(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], *, writing: bool = False
    ) -> list[Any]:
        """One argument for each parameter, defaults included. No default is ever written to."""
        names = [parameter.name for parameter in self.parameters]
        usage = f"The graph is {self}."
        if len(args) > len(names):
            raise ArgumentError(f"{self.name} takes {len(names)} arguments, not {len(args)}", usage)
        for name in kwargs:
            if name in names[: len(args)]:
                raise ArgumentError(f"{self.name} got {name} twice", usage)
            if name not in names:
                hint = nearest(name, names) or usage
                raise ArgumentError(f"{self.name} has no parameter {name}", hint)
        rest = self.parameters[len(args) :]
        for parameter in rest:
            is_needed = parameter.default is REQUIRED or (writing and parameter.is_written)
            if is_needed and parameter.name not in kwargs:
                raise ArgumentError(f"{self.name} is missing its argument {parameter.name}", usage)
        return [*args, *(kwargs.get(parameter.name, parameter.default) for parameter in rest)]

    def fit(
        self, arguments: Sequence[Any], accept: Callable[[Parameter, Any, Sizes], Any]
    ) -> tuple[list[Any], Sizes]:
        """Each argument passed through `accept`, and the named sizes that they settle."""
        sizes: Sizes = {}
        pairs = list(zip(self.parameters, arguments, strict=True))
        fitted = [a if isinstance(a, Recipe) else accept(p, a, sizes) for p, a in pairs]
        for position, (parameter, argument) in enumerate(pairs):
            if isinstance(argument, Recipe):  # last, since it takes its size from the others
                self.require_sizes(sizes)
                built = argument.build(parameter.annotation.sized(sizes))
                fitted[position] = accept(parameter, built, sizes)
        return fitted, sizes

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[list[Array], Sizes]:
        return self.fit(self.order(args, kwargs), Parameter.accept)

    def require_sizes(self, sizes: Mapping[str, int]) -> None:
        for name in self.dimensions:
            if name in self.deciders and name not in sizes:
                raise ArgumentError(
                    f"the value of {name} decides a shape, and is not known",
                    f"Pass it as an array, or fix it first: {self.name}.specialize({name}=...), "
                    f"or --dim {name}=[...].",
                )
            if name not in sizes:
                raise ArgumentError(
                    f"the size of {name} is not known",
                    f"Fix it first: {self.name}.specialize({name}=32).",
                )

    def check_sizes(self, sizes: Mapping[str, Any]) -> Sizes:
        """Sizes that the user chose for named dimensions, and values that decide shapes."""
        checked: Sizes = {}
        for name, size in sizes.items():
            if name not in self.dimensions:
                known = ", ".join(self.dimensions) or "none"
                raise ArgumentError(
                    f"{self.name} has no dimension {name}", f"Its named dimensions: {known}."
                )
            if name in self.deciders:
                self.deciders[name].accept(size, checked)
            elif isinstance(size, int | np.integer) and size >= 0:
                checked[name] = int(size)
            else:
                raise ArgumentError(f"{name}={size!r} is not a size", "Use a whole number.")
        return checked
