"""Ops that make tensors, or rearrange their elements."""

import itertools
import math
from typing import Literal

import numpy as np

from knok_lab.frontends.onnx.rules.table import Either, Known, Typed, listed, rule
from knok_lab.ir.errors import ShapeError
from knok_lab.ir.types import Array, DType, as_dtype, f32
from knok_lab.language.operands import axes_of, axis_of, constant, sizes_of, stretched
from knok_lab.language.ops import creation, shapes
from knok_lab.language.ops.elementwise import where
from knok_lab.language.tensor import Tensor


@rule("Constant")
def _constant(
    *,
    value: Array | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Array:
    if value is not None:
        return value
    if value_float is not None or value_floats is not None:
        return np.array(value_floats if value_float is None else value_float, np.float32)
    return np.array(value_ints if value_int is None else value_int, np.int64)


@rule("ConstantOfShape")
def _constant_of_shape(shape: Known, *, value: Array | None = None) -> Tensor:
    number, dtype = (0, f32) if value is None else (value.item(), as_dtype(value.dtype))
    return constant(number, dtype, sizes_of(listed(shape)))


@rule("Range")
def _range(start: Known, limit: Known, delta: Known, *, stash_type: int) -> Tensor:
    return creation.arange(start.item(), limit.item(), delta.item(), as_dtype(start.dtype))


@rule("EyeLike")
def _eye_like(x: Typed, *, k: int, dtype: DType | None = None) -> Tensor:
    rows, columns = x.shape
    return creation.eye(rows, columns, k, dtype or x.dtype)


@rule("Shape")
def _shape(x: Typed, *, start: int, end: int | None = None) -> Array:
    return np.array(x.shape[start:end], np.int64)


@rule("Size")
def _size(x: Typed) -> Array:
    return np.array(x.size, np.int64)


@rule("Reshape")
def _reshape(x: Tensor, shape: Known, *, allowzero: int) -> Tensor:
    sizes = enumerate(listed(shape))
    return shapes.reshape(x, [n if n or allowzero else x.shape[axis] for axis, n in sizes])


@rule("Flatten")
def _flatten(x: Tensor, *, axis: int) -> Tensor:
    cut = axis if axis == x.ndim else axis_of(x, axis)
    return shapes.reshape(x, (math.prod(x.shape[:cut]), math.prod(x.shape[cut:])))


@rule("Squeeze")
def _squeeze(x: Tensor, axes: Known | None = None) -> Tensor:
    return shapes.squeeze(x, listed(axes) or None)


@rule("Unsqueeze")
def _unsqueeze(x: Tensor, axes: Known) -> Tensor:
    return shapes.expand_dims(x, listed(axes))


@rule("Transpose")
def _transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return shapes.transpose(x, perm)


@rule("Expand")
def _expand(x: Tensor, shape: Known) -> Tensor:
    return stretched(x, np.broadcast_shapes(x.shape, tuple(listed(shape))))


@rule("Tile")
def _tile(x: Tensor, repeats: Known) -> Tensor:
    return shapes.tile(x, listed(repeats))


@rule("Concat")
def _concat(*parts: Tensor, axis: int) -> Tensor:
    return shapes.concatenate(parts, axis)


@rule("Split", outputs=math.inf)
def _split(
    x: Tensor, split: Known | None = None, *, axis: int, outputs: int, num_outputs: int = 0
) -> list[Tensor]:
    size, count = x.shape[axis_of(x, axis)], num_outputs or outputs
    if split is not None and (split.sum() != size or (split < 0).any()):
        raise ShapeError(f"cannot split {x.type} into {listed(split)} along axis {axis}")
    lengths = [-(-size // count)] * count if split is None else listed(split)
    return shapes.split(x, list(itertools.accumulate(lengths[:-1])), axis)


@rule("Slice")
def _slice(
    x: Tensor, starts: Known, ends: Known, axes: Known | None = None, steps: Known | None = None
) -> Tensor:
    key, count = [slice(None)] * x.ndim, len(listed(starts))
    chosen = axes_of(x, range(count) if axes is None else listed(axes))
    bounds = chosen, listed(starts), listed(ends), listed(steps) or [1] * count
    for axis, start, end, step in zip(*bounds, strict=True):
        # Going backward from before the first element, ONNX takes that one, and Python none.
        key[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(key)]


@rule("Pad")
def _pad(
    x: Tensor,
    pads: Known,
    value: Tensor | None = None,
    axes: Known | None = None,
    *,
    mode: Literal["constant", "edge", "reflect", "wrap"],
) -> Tensor:
    """A negative width crops."""
    chosen = axes_of(x, None if axes is None else listed(axes))
    given = dict(zip(chosen, pads.reshape(2, -1).T.tolist(), strict=True))
    widths = [given.get(axis, (0, 0)) for axis in range(x.ndim)]
    crop = tuple(slice(max(0, -low), min(0, high) or None) for low, high in widths)
    borders = np.maximum(np.array(widths, int).reshape(-1, 2), 0)
    if mode != "constant":
        return shapes.pad(x[crop], borders, mode)
    fill = False if value is None or not value.size else value.reshape(())
    return shapes.pad(x, borders, mode, fill)[crop]


@rule("Trilu")
def _triangle(x: Tensor, k: Either | None = None, *, upper: int) -> Tensor:
    offsets, diagonal = shapes.diagonal_offsets(*x.shape[-2:]), 0 if k is None else k.reshape(())
    return where(offsets >= diagonal if upper else offsets <= diagonal, x, False)


@rule("DepthToSpace")
def _depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"]) -> Tensor:
    (batch, channels, height, width), block = x.shape, (blocksize, blocksize)
    depth = channels // blocksize**2
    if mode == "DCR":
        moved = x.reshape(batch, *block, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        moved = x.reshape(batch, depth, *block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return moved.reshape(batch, depth, height * blocksize, width * blocksize)


@rule("SpaceToDepth")
def _space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    rows, columns = height // blocksize, width // blocksize
    blocks = x.reshape(batch, channels, rows, blocksize, columns, blocksize)
    moved = blocks.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return moved.reshape(batch, channels * blocksize**2, rows, columns)
