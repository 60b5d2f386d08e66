"""Element types and tensor types."""

import builtins
import importlib
import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import numpy.typing as npt

from knok_lab.ir.errors import DTypeError, ShapeError

type Array = npt.NDArray[Any]
type Shape = tuple[int, ...]

MAX_RANK = 6


@dataclass(frozen=True, eq=False)
class DType:
    """An element type. Subscript it for a tensor type: `f32[64, 128]`."""

    name: str
    numpy_name: str
    kind: Literal["bool", "int", "float"]
    itemsize: int
    precision: int = 0  # bits of a float's significand
    is_unsigned: builtins.bool = False

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's type. The attribute's name is what lets `np.zeros(3, f32)` work."""
        if self.name == "bf16":  # this tells NumPy the name; most graphs never need it
            importlib.import_module("ml_dtypes")
        return np.dtype(self.numpy_name)

    @property
    def is_half(self) -> builtins.bool:
        return self.kind == "float" and self.itemsize == 2

    @property
    def working(self) -> DType:
        """The type that arithmetic on this one is done in."""
        return f32 if self.is_half else self

    @property
    def eps(self) -> float:
        return 2.0 ** (1 - self.precision) if self.kind == "float" else 0.0

    @cached_property
    def limits(self) -> tuple[Any, Any]:
        """The least and the greatest value."""
        if self.kind == "int":
            bounds = np.iinfo(self.numpy_name)
            return bounds.min, bounds.max
        return (False, True) if self.kind == "bool" else (-math.inf, math.inf)

    def holds(self, other: DType) -> builtins.bool:
        """Whether `other` is of the same kind, and each of its values is one of these."""
        (low, high), (least, most) = self.limits, other.limits
        is_wider = self.kind == other.kind and self.itemsize > other.itemsize
        return self is other or (is_wider and low <= least and most <= high)

    def __getitem__(self, sizes: Any) -> Annotation:
        return Annotation.of(self, sizes if isinstance(sizes, tuple) else (sizes,))

    def __call__(self, value: Any = 0) -> Any:
        if hasattr(value, "astype") and not isinstance(value, np.generic):
            return value.astype(self)
        return builtins.bool(value) if self.kind == "bool" else self.dtype.type(value)

    def __instancecheck__(self, value: object) -> builtins.bool:
        """In a cell `bool` is this type, and `isinstance(flag, bool)` has to keep working."""
        return isinstance(value, builtins.bool if self.kind == "bool" else self.dtype.type)

    def __eq__(self, other: object) -> builtins.bool:
        if isinstance(other, np.dtype | type):
            return np.dtype(other).name == self.numpy_name
        return self is other

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)

    def __repr__(self) -> str:
        return self.name


boolean = DType("bool", "bool", "bool", 1)
i8 = DType("i8", "int8", "int", 1)
i16 = DType("i16", "int16", "int", 2)
i32 = DType("i32", "int32", "int", 4)
i64 = DType("i64", "int64", "int", 8)
u8 = DType("u8", "uint8", "int", 1, is_unsigned=True)
u16 = DType("u16", "uint16", "int", 2, is_unsigned=True)
u32 = DType("u32", "uint32", "int", 4, is_unsigned=True)
u64 = DType("u64", "uint64", "int", 8, is_unsigned=True)
f16 = DType("f16", "float16", "float", 2, 11)
bf16 = DType("bf16", "bfloat16", "float", 2, 8)
f32 = DType("f32", "float32", "float", 4, 24)
f64 = DType("f64", "float64", "float", 8, 53)

_ALL = boolean, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64
DTYPES = {dtype.name: dtype for dtype in _ALL}
_BY_ANY_NAME = DTYPES | {dtype.numpy_name: dtype for dtype in DTYPES.values()}


def as_dtype(spec: Any) -> DType:
    """The element type that a DType, a name or a NumPy type stands for."""
    if isinstance(spec, DType):
        return spec
    try:
        name = spec if isinstance(spec, str) and spec in _BY_ANY_NAME else np.dtype(spec).name
    except TypeError:
        name = repr(spec)
    if name not in _BY_ANY_NAME:
        raise DTypeError(f"{name} is not an element type", f"The types are {', '.join(DTYPES)}.")
    return _BY_ANY_NAME[name]


def _spell(element: object, sizes: tuple[int | str, ...]) -> str:
    shown = (f'"{size}"' if isinstance(size, str) else str(size) for size in sizes)
    return f"{element}[{', '.join(shown)}]" if sizes else str(element)


def describe_array(array: Array) -> str:
    """An array's type in the language's spelling, even if the language lacks its element type."""
    return _spell(_BY_ANY_NAME.get(array.dtype.name, array.dtype.name), array.shape)


@dataclass(frozen=True, slots=True)
class TensorType:
    """The type of a value in the IR. Every size is known."""

    dtype: DType
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __repr__(self) -> str:
        return _spell(self.dtype, self.shape)


@dataclass(frozen=True, slots=True)
class Annotation:
    """A tensor type as a user writes it: a size may be a name."""

    dtype: DType
    shape: tuple[int | str, ...]
    mode: str = "In"

    @classmethod
    def of(cls, dtype: DType, sizes: tuple[Any, ...]) -> Annotation:
        if len(sizes) > MAX_RANK:
            raise ShapeError(
                f"rank {len(sizes)} is too high", f"A tensor has at most {MAX_RANK} axes."
            )
        for size in sizes:
            is_count = isinstance(size, int | np.integer) and not isinstance(size, bool)
            if not (isinstance(size, str) or (is_count and size >= 0)):
                raise ShapeError(
                    f"{size!r} is not a size",
                    f'A size is a whole number from 0 up, or a name: {dtype}["B", 128].',
                )
        return cls(dtype, tuple(s if isinstance(s, str) else operator.index(s) for s in sizes))

    def sized(self, sizes: Mapping[str, int]) -> TensorType:
        shape = tuple(sizes[size] if isinstance(size, str) else size for size in self.shape)
        return TensorType(self.dtype, shape)

    def is_open(self, sizes: Mapping[str, int]) -> bool:
        """Whether a named size is not in `sizes`."""
        return any(isinstance(size, str) and size not in sizes for size in self.shape)

    def match(self, shape: Shape, sizes: dict[str, int]) -> bool:
        """Whether `shape` fits. If it does, the sizes of new names are added to `sizes`."""
        found = dict(sizes)
        fits = len(shape) == len(self.shape) and all(
            actual == (found.setdefault(size, actual) if isinstance(size, str) else size)
            for size, actual in zip(self.shape, shape, strict=True)
        )
        if fits:
            sizes.update(found)
        return fits

    def __repr__(self) -> str:
        spelled = _spell(self.dtype, self.shape)
        return spelled if self.mode == "In" else f"{self.mode}[{spelled}]"


@dataclass(frozen=True)
class Mode:
    """Says whether a graph reads a parameter, writes it, or both: `InOut[f32[4]]`."""

    name: str

    def __getitem__(self, written: Any) -> Annotation:
        annotation = written[()] if isinstance(written, DType) else written
        if not isinstance(annotation, Annotation):
            raise DTypeError(f"{written!r} is not a tensor type", f"Write {self.name}[f32[4, 8]].")
        return replace(annotation, mode=self.name)

    def __repr__(self) -> str:
        return self.name


MODES = {name: Mode(name) for name in ("In", "Out", "InOut")}


@dataclass(frozen=True)
class RankedSpelling:
    """knok's way to write a type: `Tensor2[f32, 64, 128]`."""

    rank: int

    def __getitem__(self, arguments: Any) -> Annotation:
        dtype, *sizes = arguments if isinstance(arguments, tuple) else (arguments,)
        if len(sizes) != self.rank:
            raise ShapeError(
                f"{self} takes {self.rank} sizes, not {len(sizes)}",
                "Write the element type, then one size per axis: Tensor2[f32, 64, 128].",
            )
        return Annotation.of(as_dtype(dtype), tuple(sizes))

    def __repr__(self) -> str:
        return f"Tensor{self.rank}"


RANKED_SPELLINGS = {
    f"{prefix}{rank}": RankedSpelling(rank)
    for prefix in ("Tensor", "T")
    for rank in range(MAX_RANK + 1)
}
