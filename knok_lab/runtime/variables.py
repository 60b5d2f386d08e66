"""Tensors that stay where the graphs run."""

from typing import Any

import numpy as np

from knok_lab.ir.arrays import aligned_copy, as_array, convert
from knok_lab.ir.errors import ShapeError, SourceError
from knok_lab.ir.types import Array, TensorType, as_dtype, describe_array, f32
from knok_lab.language.tracer import state
from knok_lab.locks import new_lock


class Variable:
    """A tensor that stays on the device between calls. It holds a copy of `array`.

    Python's floats become `f32`. A call updates it in place, or swaps in a result's memory.
    """

    __slots__ = ("contents", "dtype", "lock", "shape", "type")

    def __init__(self, array: Any, dtype: Any = None) -> None:
        given = as_array(array)
        is_python_floats = given.dtype == np.float64 and not hasattr(array, "dtype")
        chosen = dtype or (f32 if is_python_floats else given.dtype)
        self.type = TensorType(as_dtype(chosen), given.shape)
        self.shape, self.dtype = given.shape, self.type.dtype.dtype
        self.contents: Any = None  # an array, or a tensor on a GPU
        self.lock = new_lock()  # held by whatever reads or changes the contents
        self.write(given)

    def __reduce__(self) -> tuple[Any, ...]:
        return Variable, (self.read(),)

    def on(self, executable: Any) -> Any:
        """The contents, moved for good to where that executable runs. The caller holds the lock."""
        self.contents = executable.place(self.contents, self.type)
        return self.contents

    def read(self) -> Array:
        """A copy of the values."""
        with self.lock:
            return np.array(self.contents)

    def write(self, array: Any) -> None:
        """Replace the values. The type stays."""
        given = convert(array, self.type.dtype)
        if given.shape != self.shape:
            raise ShapeError(f"cannot write {describe_array(given)} to a Variable of {self.type}")
        with self.lock:
            self.contents = aligned_copy(given)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if state.trace is not None:
            raise SourceError(
                "a graph cannot read a Variable from around it",
                "Make it a parameter, or freeze today's values with .read().",
            )
        if copy is False:
            raise ValueError("a Variable cannot be read without a copy. Use .read().")
        return np.asarray(self.read(), dtype)

    def __repr__(self) -> str:
        return f"<Variable {self.type}>"
