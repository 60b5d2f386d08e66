"""Ops that rearrange elements."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from knok_lab.ir.errors import ShapeError, unknown_choice
from knok_lab.ir.types import Annotation, Shape, i64
from knok_lab.language.operands import (
    Axes,
    Operand,
    axes_of,
    axis_of,
    constant,
    label,
    op_name,
    reshaped,
    sizes_of,
    stretched,
    tensor,
    tensors,
    transposed,
    whole,
    wholes,
)
from knok_lab.language.ops.elementwise import where
from knok_lab.language.public_ops import composite, op
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import bind

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def sliced(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    if (start, stop) == (0, x.shape[axis]):
        return x
    starts, shape = replaced((0,) * x.ndim, axis, start), replaced(x.shape, axis, stop - start)
    return bind("slice", x, starts=starts, shape=shape, steps=(1,) * x.ndim)


def padded(x: Tensor, widths: Sequence[Sequence[int]], fill: Operand = False) -> Tensor:
    shape = tuple(size + low + high for size, (low, high) in zip(x.shape, widths, strict=True))
    if shape == x.shape:
        return x
    canvas = stretched(tensors(x, fill)[1], shape)
    return bind("embed", canvas, x, starts=tuple(low for low, _ in widths), steps=(1,) * x.ndim)


@op
def reshape(a: Operand, shape: Any) -> Tensor:
    """The same elements in another shape, given as sizes or as a type. One size may be -1."""
    x = tensor(a)
    sizes = wholes(shape.shape if isinstance(shape, Annotation) else shape, "a size")
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and known and x.size % known == 0:
        sizes = tuple(x.size // known if size == -1 else size for size in sizes)
    if math.prod(sizes) != x.size or any(size < 0 for size in sizes):
        holds = f"that shape holds {known}" if -1 not in sizes else "no size for -1 gives that"
        raise ShapeError(
            f"cannot reshape {x.type} to {list(sizes)}",
            f"{label(a, 'It')} has {x.size} elements, but {holds}.",
        )
    return reshaped(x, sizes)


@op
def flatten(a: Operand) -> Tensor:
    """The elements in one row."""
    return reshape(a, -1)


@op
def broadcast_to(array: Operand, shape: Any) -> Tensor:
    """`array` repeated to fill a shape, given as sizes or as a type."""
    return stretched(tensor(array), sizes_of(shape))


@op
def squeeze(a: Operand, axis: Axes = None) -> Tensor:
    """`a` without the given axes of size 1, or without all of them."""
    x = tensor(a)
    axes = [index for index in axes_of(x, axis) if axis is not None or x.shape[index] == 1]
    if any(x.shape[index] != 1 for index in axes):
        raise ShapeError(f"cannot squeeze axis {axis} of {x.type}", "Its size is not 1.")
    return reshaped(x, (size for index, size in enumerate(x.shape) if index not in axes))


@op
def expand_dims(a: Operand, axis: int | Sequence[int] = 0) -> Tensor:
    """`a` with new axes of size 1."""
    x = tensor(a)
    axes = axes_of(x, axis, new=len(wholes(axis, "an axis")))
    sizes = iter(x.shape)
    return reshaped(x, [1 if i in axes else next(sizes) for i in range(x.ndim + len(axes))])


@op
def transpose(a: Operand, axes: Sequence[int] | None = None) -> Tensor:
    """`a` with its axes in the given order, or reversed. Also `a.T`."""
    x = tensor(a)
    order = axes_of(x, axes)
    if len(order) != x.ndim:
        raise ShapeError(f"cannot transpose {x.type} by {axes}", f"Name all {x.ndim} axes.")
    return transposed(x, reversed(order) if axes is None else order)


@op
def swapaxes(a: Operand, axis1: int, axis2: int) -> Tensor:
    """`a` with two axes exchanged."""
    x = tensor(a)
    first, second = axis_of(x, axis1), axis_of(x, axis2)
    return transposed(x, ({first: second, second: first}.get(i, i) for i in range(x.ndim)))


@op
def matrix_transpose(x: Operand) -> Tensor:
    """`x` with its last two axes exchanged. Also `x.mT`."""
    return swapaxes(x, -1, -2)


@op
def moveaxis(a: Operand, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """`a` with some axes moved. The others keep their order."""
    x = tensor(a)
    sources, places = axes_of(x, source), axes_of(x, destination)
    if len(sources) != len(places):
        raise ShapeError(f"cannot move axes {source} to {destination}", "Give one place per axis.")
    moved = dict(zip(places, sources, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in sources)
    return transposed(x, [moved[i] if i in moved else next(others) for i in range(x.ndim)])


def _parts(arrays: Sequence[Operand]) -> list[Tensor]:
    if not len(arrays):
        raise ShapeError(f"{op_name()} needs at least one tensor")
    return tensors(*arrays)


@op
def concatenate(arrays: Sequence[Operand], axis: int | None = 0) -> Tensor:
    """The tensors joined along an existing axis."""
    parts = [flatten(x) if axis is None else x for x in _parts(arrays)]
    first = parts[0]
    along = axis_of(first, axis or 0)
    for part in parts:
        if part.ndim != first.ndim or replaced(part.shape, along) != replaced(first.shape, along):
            raise ShapeError(
                f"cannot join {first.type} and {part.type} along axis {axis}",
                "Every other axis must have the same size.",
            )
    return bind("concat", *parts, axis=along) if len(parts) > 1 else first


@op
def stack(arrays: Sequence[Operand], axis: int = 0) -> Tensor:
    """The tensors joined along a new axis."""
    parts = _parts(arrays)
    for part in parts:
        if part.shape != parts[0].shape:
            raise ShapeError(
                f"cannot stack {parts[0].type} and {part.type}", "The shapes must be the same."
            )
    return concatenate([expand_dims(part, axis) for part in parts], axis)


@op
def split(ary: Operand, indices_or_sections: int | Sequence[int], axis: int = 0) -> list[Tensor]:
    """`ary` cut into that many equal parts, or at those positions."""
    x = tensor(ary)
    along = axis_of(x, axis)
    size, cuts = x.shape[along], wholes(indices_or_sections, "a section")
    if np.ndim(indices_or_sections) == 0:
        if cuts[0] < 1 or size % cuts[0]:
            raise ShapeError(
                f"cannot split {x.type} into {cuts[0]} equal parts",
                f"Axis {axis} has size {size}. For uneven parts, list the positions.",
            )
        cuts = tuple(size // cuts[0] * part for part in range(1, cuts[0]))
    spans = (range(size)[start:stop] for start, stop in itertools.pairwise((0, *cuts, size)))
    return [sliced(x, along, span.start, span.start + len(span)) for span in spans]


@op
def tile(A: Operand, reps: int | Sequence[int]) -> Tensor:
    """The whole of `A` repeated along each axis."""
    x, counts = tensor(A), sizes_of(reps)
    rank = max(x.ndim, len(counts))
    sizes = (1,) * (rank - x.ndim) + x.shape
    pairs = list(zip((1,) * (rank - len(counts)) + counts, sizes, strict=True))
    spaced = reshaped(x, (size for _, length in pairs for size in (1, length)))
    return reshaped(stretched(spaced, sum(pairs, ())), map(math.prod, pairs))


@op
def repeat(a: Operand, repeats: int | Sequence[int], axis: int | None = None) -> Tensor:
    """Each element repeated along an axis, all equally or each by its own count."""
    x = flatten(a) if axis is None else tensor(a)
    along, counts = axis_of(x, axis or 0), sizes_of(repeats)
    size = x.shape[along]
    if len(counts) == 1:
        spread = stretched(expand_dims(x, along + 1), replaced(x.shape, along, size, counts[0]))
        return reshaped(spread, replaced(x.shape, along, size * counts[0]))
    if len(counts) != size:
        raise ShapeError(
            f"cannot repeat {x.type} with {len(counts)} counts", f"Give one count, or {size}."
        )
    return bind("gather", x, tensor(np.repeat(np.arange(size), counts), i64), axis=along)


@op
def pad(
    array: Operand, pad_width: Any, mode: str = "constant", constant_values: Any = False
) -> Tensor:
    """`array` with a border. The modes are `constant edge reflect symmetric wrap`."""
    x = tensor(array)
    if mode not in _PAD_MODES:
        raise unknown_choice("mode", mode, _PAD_MODES)

    def per_side(given: Any) -> Any:
        try:
            return np.broadcast_to(np.array(given, object), (x.ndim, 2)).tolist()
        except ValueError:
            raise ShapeError(
                f"cannot pad {x.type} with {given}",
                f"Give one number, one (before, after) pair, or {x.ndim} pairs.",
            ) from None

    widths = [sizes_of(pair) for pair in per_side(pad_width)]
    if mode == "constant" and (isinstance(constant_values, Tensor) or not np.ndim(constant_values)):
        return padded(x, widths, constant_values)
    for axis, (pair, fills) in enumerate(zip(widths, per_side(constant_values), strict=True)):
        if mode == "constant":
            before, after = (
                constant(fill, x.dtype, replaced(x.shape, axis, width))
                for width, fill in zip(pair, fills, strict=True)
            )
            x = concatenate([before, x, after], axis)
        elif any(pair):
            sources = np.pad(np.arange(x.shape[axis]), pair, mode)  # type: ignore[call-overload]
            x = bind("gather", x, tensor(sources, i64), axis=axis)
    return x


@op
def flip(m: Operand, axis: Axes = None) -> Tensor:
    """`m` reversed along some axes, or along all."""
    x = tensor(m)
    axes = tuple(sorted(index for index in axes_of(x, axis) if x.shape[index] > 1))
    return bind("reverse", x, axes=axes) if axes else x


@composite
def roll(a: Operand, shift: int | Sequence[int], axis: Axes = None) -> Tensor:
    """`a` shifted along an axis. What leaves one end enters at the other."""
    x = tensor(a)
    if axis is None:
        return reshaped(roll(flatten(x), shift, 0), x.shape)
    for places, index in np.broadcast(wholes(shift, "a shift"), wholes(axis, "an axis")):
        along = axis_of(x, index)
        if x.size and (cut := int(-places % x.shape[along])):
            x = concatenate(
                [sliced(x, along, cut, x.shape[along]), sliced(x, along, 0, cut)], along
            )
    return x


def diagonal_offsets(rows: int, columns: int) -> Tensor:
    """Each position's column minus its row."""
    return bind("iota", size=columns) - reshaped(bind("iota", size=rows), (rows, 1))


def _offsets_of(x: Tensor) -> Tensor:
    axis_of(x, -1)
    return diagonal_offsets(x.shape[-2:][0], x.shape[-1])


@composite
def tril(m: Operand, k: int = 0) -> Tensor:
    """`m` with zeros above diagonal `k` of its last two axes."""
    x = tensor(m)
    return where(_offsets_of(x) <= whole(k, "k"), x, False)


@composite
def triu(m: Operand, k: int = 0) -> Tensor:
    """`m` with zeros below diagonal `k` of its last two axes."""
    x = tensor(m)
    return where(_offsets_of(x) >= whole(k, "k"), x, False)
