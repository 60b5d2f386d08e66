"""Primitives that make elements or move them about."""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from knok_lab.ir.types import Array, Shape, TensorType, i64
from knok_lab.primitives.table import define


def _constant(value: Any, type: TensorType) -> Array:
    element = np.array(value, type.dtype.dtype)
    return np.ndarray(type.shape, element.dtype, element, strides=(0,) * len(type.shape))


def _reshape_type(x: TensorType, shape: Shape) -> TensorType:
    assert x.size == math.prod(shape)
    return TensorType(x.dtype, shape)


def _broadcast_type(x: TensorType, shape: Shape, axes: Shape) -> TensorType:
    """`axes` are the result's new axes. The others are the operand's, in order."""
    assert x.shape == tuple(size for axis, size in enumerate(shape) if axis not in axes)
    return TensorType(x.dtype, shape)


def _broadcast(x: Array, shape: Shape, axes: Shape) -> Array:
    return np.broadcast_to(x.reshape([1 if a in axes else n for a, n in enumerate(shape)]), shape)


def _transpose_type(x: TensorType, axes: Shape) -> TensorType:
    return TensorType(x.dtype, tuple(x.shape[axis] for axis in axes))


def _slices(starts: Shape, shape: Shape, steps: Shape) -> tuple[slice, ...]:
    return tuple(
        slice(start, start + size * step, step)
        for start, size, step in zip(starts, shape, steps, strict=True)
    )


def _embed(canvas: Array, x: Array, starts: Shape, steps: Shape) -> Array:
    """`canvas` with `x` in place of one strided slice."""
    result = np.array(canvas)
    result[_slices(starts, x.shape, steps)] = x
    return result


def _concat_type(*parts: TensorType, axis: int) -> TensorType:
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return TensorType(parts[0].dtype, tuple(shape))


def _gather_type(x: TensorType, indices: TensorType, axis: int) -> TensorType:
    assert indices.dtype is i64
    return TensorType(x.dtype, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])


def _scatter_type(
    x: TensorType, rows: TensorType, updates: TensorType, add: bool, most_terms: int = 0
) -> TensorType:
    """`most_terms`, if given, promises that no row gets more updates that change it."""
    assert updates == TensorType(x.dtype, rows.shape + x.shape[1:]) and len(rows.shape) == 1
    return x


def _scatter(x: Array, rows: Array, updates: Array, add: bool, most_terms: int = 0) -> Array:
    """Rows that repeat are all added; without `add` the last one wins."""
    if not add:
        result = np.array(x)
        result[rows] = updates
        return result
    result = x.astype(np.float64 if x.dtype.kind == "f" else x.dtype)
    np.add.at(result, rows, updates.astype(result.dtype))
    return result.astype(x.dtype)


def window_counts(sizes: Shape, window: Shape, strides: Shape, dilations: Shape) -> Shape:
    """How many windows fit along each axis."""
    return tuple(
        (size - (extent - 1) * dilation - 1) // stride + 1
        for size, extent, stride, dilation in zip(sizes, window, strides, dilations, strict=True)
    )


def sliding_windows(x: Array, window: Shape, strides: Shape, dilations: Shape = (1, 1)) -> Array:
    """NHWC images as a view with axes N, H, W, C, window row, window column."""
    reach = [(extent - 1) * gap + 1 for extent, gap in zip(window, dilations, strict=True)]
    view: Array = sliding_window_view(x, reach, axis=(1, 2))
    return view[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]


def _windows_type(x: TensorType, window: Shape, strides: Shape) -> TensorType:
    counts = window_counts(x.shape[1:3], window, strides, (1, 1))
    return TensorType(x.dtype, (x.shape[0], *counts, x.shape[3], *window))


def _moves(name: str, infer: Any, evaluate: Any) -> None:
    define(name, "movement", infer, evaluate, widens=False)


define("constant", "source", lambda value, type: type, _constant, widens=False)
define("captured", "source", lambda data, type: type, lambda data, type: data.array, widens=False)
define(
    "iota",
    "source",
    lambda size: TensorType(i64, (size,)),
    lambda size: np.arange(size, dtype="i8"),
)
_moves("reshape", _reshape_type, lambda x, shape: x.reshape(shape))
_moves("broadcast", _broadcast_type, _broadcast)
_moves("transpose", _transpose_type, np.transpose)
_moves("reverse", lambda x, axes: x, lambda x, axes: np.flip(x, axes))
_moves(
    "slice",
    lambda x, starts, shape, steps: TensorType(x.dtype, shape),
    lambda x, starts, shape, steps: x[_slices(starts, shape, steps)],
)
_moves("embed", lambda canvas, x, starts, steps: canvas, _embed)
_moves("concat", _concat_type, lambda *parts, axis: np.concatenate(parts, axis))
_moves("gather", _gather_type, np.take)
_moves("windows", _windows_type, sliding_windows)
define("scatter", "movement", _scatter_type, _scatter)
