"""Indexing. A negative index counts from the end, and one out of range is an error."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from knok_lab.ir.arrays import as_array, kind_of
from knok_lab.ir.errors import DTypeError, RangeError, ShapeError
from knok_lab.ir.types import Shape, boolean, i32, i64, u64
from knok_lab.language.operands import (
    Operand,
    axis_of,
    cast,
    common_shape,
    describe,
    reshaped,
    shape_of,
    stretched,
    tensor,
    tensors,
    transposed,
    whole,
)
from knok_lab.language.ops.elementwise import minimum, where
from knok_lab.language.ops.shapes import flatten, flip, moveaxis, replaced
from knok_lab.language.public_ops import op
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import bind
from knok_lab.language.user_code import holds_tensor


def integers(indices: Operand) -> Tensor:
    if not holds_tensor([indices]):
        array = as_array(indices)
        indices = tensor(indices, i64 if kind_of(array) == "int" or not array.size else None)
    found = tensor(indices)
    if found.dtype.kind != "int":
        masking = "A mask would make the shape depend on the data. Use where(mask, x, 0)."
        hint = masking if found.dtype is boolean else "Convert them with astype(i32)."
        raise DTypeError(f"indices must be integers, but got {found.type}", hint)
    # Wrapped around, a huge index would count from the end.
    return cast(minimum(found, i64.limits[1]) if found.dtype is u64 else found, i64)


def _out_of_range(index: int, size: int) -> RangeError:
    allowed = f"Use an index from {-size} to {size - 1}." if size else "The axis is empty."
    return RangeError(f"index {index} is out of range for an axis of size {size}", allowed)


def _positions(indices: Operand, size: int) -> Tensor:
    """`indices` as `i64` from 0 up. Those known now are checked now, the rest when they run."""
    found = integers(indices)
    if found.size and not size:
        raise ShapeError("cannot take elements from an empty axis")
    if holds_tensor([indices]):
        found = bind("require_range", found, subject="index", low=-size, high=size - 1)
    elif found.size:
        low, high = int(np.min(indices)), int(np.max(indices))
        if low < -size or high >= size:
            raise _out_of_range(low if low < -size else high, size)
        if low >= 0:
            return found
    return where(found < 0, found + size, found)


@dataclass
class _Selection:
    """A key in two steps: one strided slice, then index arrays on some axes of that."""

    ranges: list[range]  # one per axis of the tensor
    shape: Shape  # of the slice, without integers' axes and with the new ones
    arrays: dict[int, Operand]  # by axis of `shape`
    adjacent: bool  # if not, NumPy puts the arrays' axes first

    @property
    def window(self) -> dict[str, Shape]:
        rising = [span if span.step > 0 else span[::-1] for span in self.ranges]
        return {
            "starts": tuple(span.start if span else 0 for span in rising),
            "steps": tuple(span.step if len(span) > 1 else 1 for span in rising),
        }

    def flipped(self, x: Tensor) -> Tensor:
        return flip(x, [axis for axis, span in enumerate(self.ranges) if span.step < 0])


def _is_array(item: Any) -> bool:
    return isinstance(item, Tensor | list | tuple | range) or np.ndim(item) > 0


def _expand(x: Tensor, key: Any) -> list[Any]:
    """The key's items, with known masks as index arrays and one item for each axis."""
    items: list[Any] = []
    for item in key if isinstance(key, tuple) else (key,):
        is_known = _is_array(item) and not holds_tensor([item])
        if is_known and as_array(item).dtype == np.bool_:
            items += [
                _MaskAxis(*pair) for pair in zip(np.nonzero(item), np.shape(item), strict=True)
            ]
        else:
            items.append(item)
    used = sum(item is not None and item is not ... for item in items)
    dots = [place for place, item in enumerate(items) if item is ...] or [len(items)]
    if used > x.ndim or len(dots) > 1:
        hint = f"It has {x.ndim} axes, and the key has {used}." if len(dots) == 1 else "Use one ..."
        raise ShapeError(f"too many indices for {x.type}", hint)
    # The dots stay, since they part index arrays even when they stand for no axis.
    items[dots[0] : dots[0]] = [slice(None)] * (x.ndim - used)
    return items


@dataclass
class _MaskAxis:
    indices: Any
    size: int


def _select(x: Tensor, key: Any) -> _Selection:
    items = _expand(x, key)
    ranges: list[range] = []
    shape: list[int] = []
    arrays = {}
    advanced = []
    for place, item in enumerate(items):
        if item is None:
            shape.append(1)
        if item is None or item is ...:
            continue
        size = x.shape[len(ranges)]
        if isinstance(item, slice):
            bounds = (item.start, item.stop, item.step)
            start, stop, step = (None if b is None else whole(b, "a slice bound") for b in bounds)
            ranges.append(range(size)[start:stop:step])
            shape.append(len(ranges[-1]))
            continue
        advanced.append(place)
        if isinstance(item, _MaskAxis) and item.size != size:
            raise ShapeError(f"a mask of size {item.size} does not fit an axis of size {size}")
        if isinstance(item, _MaskAxis) or _is_array(item):
            arrays[len(shape)] = item.indices if isinstance(item, _MaskAxis) else item
            ranges.append(range(size))
            shape.append(size)
        elif -size <= (position := whole(item, "an index")) < size:
            ranges.append(range(position % size, position % size + 1))
        else:
            raise _out_of_range(position, size)
    adjacent = not advanced or advanced[-1] - advanced[0] + 1 == len(advanced)
    return _Selection(ranges, tuple(shape), arrays, adjacent)


def _window_of(x: Tensor, selection: _Selection) -> Tensor:
    sizes = tuple(map(len, selection.ranges))
    part = x if sizes == x.shape else bind("slice", x, shape=sizes, **selection.window)
    return reshaped(selection.flipped(part), selection.shape)


def _as_rows(part: Tensor, selection: _Selection) -> tuple[Tensor, Tensor, int, list[int]]:
    """`part` with its indexed axes merged into one, the positions in that axis, which axis it is,
    and the order that the axes were put in."""
    axes = list(selection.arrays)
    shape = common_shape(*selection.arrays.values())
    rows = None
    for axis, indices in selection.arrays.items():
        found = _positions(indices, part.shape[axis])
        rows = found if rows is None else rows * part.shape[axis] + found
    assert rows is not None
    others = [axis for axis in range(part.ndim) if axis not in axes]
    at = axes[0] if selection.adjacent else 0
    order = others[:at] + axes + others[at:]
    sizes = [part.shape[axis] for axis in others]
    sizes.insert(at, math.prod(part.shape[axis] for axis in axes))
    return reshaped(transposed(part, order), sizes), stretched(rows, shape), at, order


@op
def index(x: Operand, key: Any) -> Tensor:
    """`x[key]`, with integers, slices, `None`, `...` and integer tensors, as in NumPy."""
    x = tensor(x)
    selection = _select(x, key)
    part = _window_of(x, selection)
    if not selection.arrays:
        return part
    merged, rows, axis, _ = _as_rows(part, selection)
    return bind("gather", merged, rows, axis=axis)


def scattered(x: Tensor, rows: Tensor, updates: Tensor, axis: int, add: bool) -> Tensor:
    """The inverse of a gather along `axis`: `updates` written to, or added at, `rows`."""
    if x.dtype is boolean:  # IREE scatters whole bytes only, and adding truths is `or`
        return cast(scattered(cast(x, i32), rows, cast(updates, i32), axis, add), boolean)
    listed = moveaxis(reshaped(updates, replaced(x.shape, axis, rows.size)), axis, 0)
    return moveaxis(bind("scatter", moveaxis(x, axis, 0), flatten(rows), listed, add=add), 0, axis)


def _fitted(values: Tensor, shape: Shape) -> Tensor:
    extra = max(0, values.ndim - len(shape))
    spare = math.prod(values.shape[:extra]) == 1
    return stretched(reshaped(values, values.shape[extra:]) if spare else values, shape)


def _updated(x: Operand, key: Any, values: Operand, add: bool) -> Tensor:
    x, values = tensors(x, values)
    if isinstance(key, Tensor) and key.dtype is boolean and key.shape == x.shape[: key.ndim]:
        mask = reshaped(key, key.shape + (1,) * (x.ndim - key.ndim))
        values = _fitted(values, x.shape[key.ndim :])
        return where(mask, x + values if add else values, x)
    selection = _select(x, key)
    if selection.arrays:
        part = _window_of(x, selection)
        merged, rows, axis, order = _as_rows(part, selection)
        values = _fitted(values, replaced(merged.shape, axis, *rows.shape))
        merged = scattered(merged, rows, values, axis, add)
        restored = reshaped(merged, (part.shape[axis] for axis in order))
        values = transposed(restored, map(order.index, range(part.ndim)))
    else:
        values = _fitted(values, selection.shape)
        values = _window_of(x, selection) + values if add else values
    values = selection.flipped(reshaped(values, map(len, selection.ranges)))
    return values if values.shape == x.shape else bind("embed", x, values, **selection.window)


@op
def index_set(x: Operand, key: Any, values: Operand) -> Tensor:
    """`x.at[key].set(values)`: a copy of `x` with `x[key]` replaced. The last repeat wins."""
    return _updated(x, key, values, add=False)


@op
def index_add(x: Operand, key: Any, values: Operand) -> Tensor:
    """`x.at[key].add(values)`: a copy of `x` with `values` added to `x[key]`, repeats included."""
    return _updated(x, key, values, add=True)


@op
def take(a: Operand, indices: Operand, axis: int | None = None) -> Tensor:
    """The elements at `indices` along an axis, or in the flattened tensor."""
    x = flatten(a) if axis is None else tensor(a)
    along = axis_of(x, axis or 0)
    return bind("gather", x, _positions(indices, x.shape[along]), axis=along)


@op
def take_along_axis(arr: Operand, indices: Operand, axis: int | None = -1) -> Tensor:
    """For each position on the other axes, the elements at `indices` along `axis`."""
    x = flatten(arr) if axis is None else tensor(arr)
    along = axis_of(x, axis or 0)
    if len(shape_of(indices)) != x.ndim:
        raise ShapeError(
            f"cannot index {x.type} with {describe(indices)}", "Both need the same rank."
        )
    flat = _positions(indices, x.shape[along]) * math.prod(x.shape[along + 1 :])
    for other, size in enumerate(x.shape):
        if other != along and size != 1:
            steps = reshaped(bind("iota", size=size), replaced((1,) * x.ndim, other, size))
            flat = flat + steps * math.prod(x.shape[other + 1 :])
    return bind("gather", flatten(x), flat, axis=0)
