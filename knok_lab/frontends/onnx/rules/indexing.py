"""Ops that read or write at indices."""

from typing import Any, Literal

import numpy as np

from knok_lab.frontends.onnx.rules.table import Either, Known, rule
from knok_lab.ir.types import Shape, i64
from knok_lab.language.operands import axis_of, cast
from knok_lab.language.ops.creation import arange
from knok_lab.language.ops.elementwise import where
from knok_lab.language.ops.indexing import index_add, index_set
from knok_lab.language.ops.shapes import expand_dims, replaced
from knok_lab.language.tensor import Tensor

Reduction = Literal["none", "add"]


def places_along(axis: int, shape: Shape) -> Tensor:
    """Each element's position along `axis`, in a shape that broadcasts to `shape`."""
    return arange(shape[axis]).reshape(replaced((1,) * len(shape), axis, shape[axis]))


def _elements(x: Tensor, indices: Any, axis: int) -> tuple[Any, ...]:
    along = axis_of(x, axis)
    return tuple(indices if k == along else places_along(k, indices.shape) for k in range(x.ndim))


def _coordinates(indices: Any) -> tuple[Any, ...]:
    return tuple(indices[..., k] for k in range(indices.shape[-1]))


def _updated(x: Tensor, key: tuple[Any, ...], updates: Tensor, reduction: Reduction) -> Tensor:
    return (index_add if reduction == "add" else index_set)(x, key, updates)


@rule("Gather")
def _gather(x: Tensor, indices: Either, *, axis: int) -> Tensor:
    is_number = isinstance(indices, np.ndarray) and not indices.ndim
    return x[*[slice(None)] * axis_of(x, axis), int(indices) if is_number else indices]


@rule("GatherElements")
def _gather_elements(x: Tensor, indices: Either, *, axis: int) -> Tensor:
    return x[_elements(x, indices, axis)]


@rule("GatherND")
def _gather_slices(x: Tensor, indices: Either, *, batch_dims: int) -> Tensor:
    batches = (places_along(axis, indices.shape[:-1]) for axis in range(batch_dims))
    return x[*batches, *_coordinates(indices)]


@rule("ScatterElements")
def _scatter_elements(
    x: Tensor, indices: Either, updates: Tensor, *, axis: int, reduction: Reduction
) -> Tensor:
    return _updated(x, _elements(x, indices, axis), updates, reduction)


@rule("ScatterND")
def _scatter_slices(x: Tensor, indices: Either, updates: Tensor, *, reduction: Reduction) -> Tensor:
    return _updated(x, _coordinates(indices), updates, reduction)


@rule("OneHot")
def _one_hot(indices: Tensor, depth: Known, values: Tensor, *, axis: int) -> Tensor:
    """An index out of range gives no hot element."""
    count, labels = int(depth.item()), cast(indices, i64)
    labels = expand_dims(where(labels < 0, labels + count, labels), axis)
    along = axis_of(labels, axis)
    classes = places_along(along, replaced(labels.shape, along, count))
    return where(labels == classes, values[1], values[0])


@rule("ReverseSequence")
def _reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: Literal[0, 1], time_axis: Literal[0, 1]
) -> Tensor:
    times, batches = (places_along(axis, x.shape[:2]) for axis in (time_axis, batch_axis))
    ends = cast(lengths, i64).reshape(batches.shape)
    sources = where(times < ends, ends - 1 - times, times)
    return x[(batches, sources) if time_axis else (sources, batches)]
