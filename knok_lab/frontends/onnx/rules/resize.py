"""Resize: along each axis, a weighted sum of a few neighbours, with weights known at import."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Literal

import numpy as np

from knok_lab.frontends.onnx.rules.table import Known, Typed, listed, rule
from knok_lab.ir.errors import DTypeError, ShapeError
from knok_lab.ir.types import Array
from knok_lab.language.operands import axes_of, cast, widened
from knok_lab.language.ops.indexing import take
from knok_lab.language.ops.shapes import replaced
from knok_lab.language.tensor import Tensor

Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
]
Rounding = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "opset 10"]

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _sources(size: int, count: int, scale: float, coordinates: Coordinates) -> Array:
    """Where in the input each element of the output lies."""
    places = np.arange(count, dtype=np.float64)
    if coordinates == "asymmetric":
        return places / scale
    if coordinates == "align_corners":
        return places * (size - 1) / max(1, count - 1)
    if coordinates == "pytorch_half_pixel" and count == 1:
        return places
    shift = (size - count / scale) / 2 if coordinates == "half_pixel_symmetric" else 0
    return shift + (places + 0.5) / scale - 0.5


def _cubic(gaps: Array, a: float) -> Array:
    near, far = ((a + 2) * gaps - a - 3) * gaps**2 + 1, a * (((gaps - 5) * gaps + 8) * gaps - 4)
    return np.asarray(np.where(gaps <= 1, near, np.where(gaps < 2, far, 0)))


def _blended(x: Tensor, axis: int, neighbours: Array, weights: Array) -> Tensor:
    inside, shape = neighbours.clip(0, x.shape[axis] - 1), replaced((1,) * x.ndim, axis, -1)
    terms = (
        take(x, places, axis) * shares.reshape(shape)
        for places, shares in zip(inside, weights / weights.sum(0), strict=True)
        if shares.any()
    )
    total: Tensor = functools.reduce(operator.add, terms)
    return total


def _goals(
    lengths: list[int], scales: list[float], sizes: list[int], policy: str
) -> list[tuple[int, float]]:
    """The new size and the scale of each axis."""
    if len(scales or sizes) != len(lengths):
        raise ShapeError(f"Resize needs a scale or a size for each of {len(lengths)} axes")
    if scales:  # in f32, where 0.7 times 10 is 7
        pairs = zip(lengths, scales, strict=True)
        return [(math.floor(np.float32(n) * np.float32(scale)), scale) for n, scale in pairs]
    ratios = [new / old for new, old in zip(sizes, lengths, strict=True)]
    if policy == "stretch":
        return list(zip(sizes, ratios, strict=True))
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [(math.floor(n * scale + 0.5), scale) for n in lengths]


@rule("Resize")
def _resize(
    x: Tensor,
    roi: Typed | None = None,
    scales: Known | None = None,
    sizes: Known | None = None,
    *,
    antialias: int,
    coordinate_transformation_mode: Coordinates,
    cubic_coeff_a: float,
    exclude_outside: int,
    extrapolation_value: float,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"],
    mode: Literal["nearest", "linear", "cubic"],
    nearest_mode: Rounding,
    axes: list[int] | None = None,
) -> Tensor:
    """`roi` and `extrapolation_value` matter only for `tf_crop_and_resize`."""
    if mode != "nearest" and x.dtype.kind != "float":
        raise DTypeError(f"Resize in {mode} mode is supported for floats, but got {x.type}")
    chosen = axes_of(x, axes)
    lengths = [x.shape[axis] for axis in chosen]
    goals = _goals(lengths, listed(scales), listed(sizes), keep_aspect_ratio_policy)
    result = x if mode == "nearest" else widened(x)
    for axis, size, (count, scale) in zip(chosen, lengths, goals, strict=True):
        sources = _sources(size, count, scale, coordinate_transformation_mode)
        if np.array_equal(sources, np.arange(size)):
            continue
        if mode == "nearest":  # to six places, so that a tie is not lost to an inexact scale
            rounding = _ROUNDINGS.get(nearest_mode, np.ceil if scale < 1 else np.floor)
            nearest = rounding(sources.round(6)).astype(int)
            result = take(result, nearest.clip(0, size - 1), axis)
            continue
        stretch = max(1, 1 / scale) if antialias else 1
        radius = math.ceil(stretch * (2 if mode == "cubic" else 1))
        neighbours = np.floor(sources).astype(int) + np.arange(1 - radius, radius + 1)[:, None]
        gaps = abs(neighbours - sources) / stretch
        weights = _cubic(gaps, cubic_coeff_a) if mode == "cubic" else (1 - gaps).clip(0)
        if exclude_outside:
            weights = weights * ((neighbours >= 0) & (neighbours < size))
        result = _blended(result, axis, neighbours, weights)
    return cast(result, x.dtype)
