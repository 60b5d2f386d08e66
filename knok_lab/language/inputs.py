"""Input builders.

Given a tensor type or a shape, a builder returns an array: `inputs.normal(f32[4, 8], seed=1)`.
Given neither, it returns a recipe for its parameter's type: `x: f32[4, 8] = inputs.normal()`.
`order="F"` stores the same values column by column.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from knok_lab.ir.arrays import as_array, convert
from knok_lab.ir.errors import ShapeError, unknown_choice
from knok_lab.ir.types import Annotation, Array, DType, Shape, TensorType, as_dtype, f32
from knok_lab.language.operands import sizes_of

__all__ = ["arange", "custom", "eye", "linspace", "normal", "ones", "uniform", "zeros"]

Order = Literal["C", "F"]


@dataclass(frozen=True, repr=False)
class Recipe:
    """Values that are waiting for a type."""

    title: str
    make: Callable[[Shape, DType], Array]
    order: Order = "C"

    def build(self, type: TensorType) -> Array:
        values = self.make(type.shape, type.dtype).reshape(type.shape)
        with np.errstate(over="ignore"):
            return np.asarray(values, order=self.order).astype(type.dtype.dtype, copy=False)

    def __repr__(self) -> str:
        return f"inputs.{self.title}"


def _finish(recipe: Recipe, shape: Any, dtype: Any, order: Order) -> Any:
    if order not in ("C", "F"):
        raise unknown_choice("order", order, ("C", "F"))
    recipe = replace(recipe, order=order)
    if shape is None:
        return recipe
    element = as_dtype(dtype) if dtype else shape.dtype if isinstance(shape, Annotation) else f32
    return recipe.build(TensorType(element, sizes_of(shape)))


def zeros(shape: Any = None, dtype: Any = None, *, order: Order = "C") -> Any:
    """All zeros."""
    recipe = Recipe("zeros()", lambda sizes, element: np.zeros(sizes, element.dtype))
    return _finish(recipe, shape, dtype, order)


def ones(shape: Any = None, dtype: Any = None, *, order: Order = "C") -> Any:
    """All ones."""
    recipe = Recipe("ones()", lambda sizes, element: np.ones(sizes, element.dtype))
    return _finish(recipe, shape, dtype, order)


def eye(shape: Any = None, dtype: Any = None, *, order: Order = "C") -> Any:
    """Ones on the diagonal of the last two axes."""

    def make(sizes: Shape, element: DType) -> Array:
        if len(sizes) < 2:
            raise ShapeError(f"eye needs two axes, but the shape is {list(sizes)}")
        return np.broadcast_to(np.eye(sizes[-2], sizes[-1], dtype=element.dtype), sizes).copy()

    return _finish(Recipe("eye()", make), shape, dtype, order)


def arange(shape: Any = None, dtype: Any = None, *, scale: float = 1, order: Order = "C") -> Any:
    """0, 1, 2 and so on in reading order, times `scale`."""
    recipe = Recipe(f"arange(scale={scale})", lambda sizes, _: np.arange(math.prod(sizes)) * scale)
    return _finish(recipe, shape, dtype, order)


def linspace(
    shape: Any = None, start: float = 0, stop: float = 1, *, dtype: Any = None, order: Order = "C"
) -> Any:
    """Evenly spaced values from `start` to `stop` in reading order."""
    recipe = Recipe(
        f"linspace(start={start}, stop={stop})",
        lambda sizes, _: np.linspace(start, stop, math.prod(sizes)),
    )
    return _finish(recipe, shape, dtype, order)


def uniform(
    shape: Any = None,
    low: float = 0,
    high: float = 1,
    *,
    seed: int = 0,
    dtype: Any = None,
    order: Order = "C",
) -> Any:
    """Random values from `low` to `high`. Integers stay below `high`; `bool` is a fair coin."""

    def make(sizes: Shape, element: DType) -> Array:
        generator = np.random.default_rng(seed)
        if element.kind == "float":
            return generator.uniform(low, high, sizes)
        bounds = (0, 2) if element.kind == "bool" else (math.ceil(low), math.ceil(high))
        return generator.integers(*bounds, sizes)

    return _finish(
        Recipe(f"uniform(low={low}, high={high}, seed={seed})", make), shape, dtype, order
    )


def normal(
    shape: Any = None,
    mean: float = 0,
    std: float = 1,
    *,
    seed: int = 0,
    dtype: Any = None,
    order: Order = "C",
) -> Any:
    """Random values from a normal distribution. Integers are rounded to the nearest."""

    def make(sizes: Shape, element: DType) -> Array:
        drawn = np.float64 if element.itemsize == 8 else np.float32
        values = np.random.default_rng(seed).standard_normal(sizes, drawn)
        values *= std
        values += mean
        lowest = 0 if element.is_unsigned else -math.inf
        return values if element.kind == "float" else np.rint(values).clip(lowest)

    return _finish(
        Recipe(f"normal(mean={mean}, std={std}, seed={seed})", make), shape, dtype, order
    )


def custom(values: Any, shape: Any = None, dtype: Any = None, *, order: Order = "C") -> Any:
    """The given values in reading order."""
    given = np.array(as_array(values))

    def make(sizes: Shape, element: DType) -> Array:
        if given.size != math.prod(sizes):
            raise ShapeError(f"{given.size} values cannot fill the shape {list(sizes)}")
        return convert(given, element).copy()

    return _finish(Recipe(f"custom({given.size} values)", make), shape, dtype, order)
