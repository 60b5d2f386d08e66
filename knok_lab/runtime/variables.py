"""Tensors that stay where the graphs run, and what a call does to its writable arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from knok_lab.ir.arrays import aligned_copy, as_array, convert
from knok_lab.ir.errors import ArgumentError, ShapeError, SourceError
from knok_lab.ir.types import Array, TensorType, as_dtype, describe_array
from knok_lab.language.signature import Signature
from knok_lab.language.tracer import state


class Variable:
    """A tensor that stays on the device between calls. It holds a copy of `array`.

    A call that writes it swaps in the result's memory, so nothing is copied.
    """

    __slots__ = ("contents", "dtype", "shape", "type")

    def __init__(self, array: Any, dtype: Any = None) -> None:
        given = as_array(array)
        self.type = TensorType(as_dtype(dtype or given.dtype), given.shape)
        self.shape, self.dtype = given.shape, self.type.dtype.dtype
        self.write(given)

    def read(self) -> Array:
        """A copy of the values."""
        return np.array(self.contents)

    def write(self, array: Any) -> None:
        """Replace the values. The type stays."""
        given = convert(array, self.type.dtype)
        if given.shape != self.shape:
            raise ShapeError(f"cannot write {describe_array(given)} to a Variable of {self.type}")
        self.contents: Any = aligned_copy(given)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if state.trace is not None:
            raise SourceError(
                "a graph cannot read a Variable from around it",
                "Make it a parameter, or freeze today's values with .read().",
            )
        return np.asarray(self.read(), dtype)

    def __repr__(self) -> str:
        return f"<Variable {self.type}>"


def _overlap(first: Any, second: Any) -> bool:
    are_arrays = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return np.shares_memory(first, second) if are_arrays else first is second


def require_writable(signature: Signature, arguments: Sequence[Any]) -> None:
    for place in signature.writes:
        parameter, argument = signature.parameters[place], arguments[place]
        dtype = parameter.annotation.dtype
        if not isinstance(argument, np.ndarray | Variable):
            problem, hint = f"a {type(argument).__name__}", "Pass a NumPy array or a Variable."
        elif argument.dtype != dtype.dtype:
            problem = f"an array of {argument.dtype}"
            hint = f"It is updated in place, so make it {dtype.numpy_name} to begin with."
        elif isinstance(argument, np.ndarray) and not argument.flags.writeable:
            problem, hint = "a read-only array", "Pass a copy of it."
        else:
            continue
        raise ArgumentError(f"{parameter} cannot be written to {problem}", hint)
    variables = {id(arguments[k]) for k in signature.writes if type(arguments[k]) is Variable}
    if len(variables) < len(signature.writes):
        signature.require_apart(arguments, _overlap)


def write_back(signature: Signature, arguments: Sequence[Any], results: Sequence[Any]) -> None:
    """This comes after the run, so a call that fails has changed nothing."""
    for place, new in zip(reversed(signature.writes), reversed(results), strict=False):
        if isinstance(arguments[place], Variable):
            arguments[place].contents = new
        else:
            arguments[place][...] = new
