"""Moves vectors between a kernel's flat buffers and its registers.

A vector always has all its lanes. At the end of a loop only the first `count` touch memory, and
the others hold zeros.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, memref, vector

from knok_lab.ir.types import DType, boolean, u8, u16
from knok_lab.worker.emit.scalars import Scalar, either, element_type, in_lanes, joined, literal

LONGEST_SKIP = 2  # elements this far apart are loaded with those between them


def stored_type(dtype: DType) -> DType:
    """A truth value takes a byte. 16-bit floats are only ever converted, so they go as bits."""
    return u8 if dtype is boolean else u16 if dtype.is_half else dtype


def buffer_type(dtype: DType, size: int) -> Any:
    return ir.MemRefType.get([size], element_type(stored_type(dtype)))


def scratch(dtype: DType, size: int) -> Any:
    return memref.alloca(buffer_type(dtype, size), [], [], alignment=64)


def shuffled(x: Scalar, order: Sequence[int], other: Scalar | None = None) -> Scalar:
    """The lanes in this order. Those of `other` are numbered after those of `x`."""
    if len(order) == 1:
        return x.lane(order[0])
    return Scalar(vector.shuffle(x.value, (other or x).value, list(order)), x.dtype)


def from_memory(x: Scalar, dtype: DType) -> Scalar:
    return x.differs(0) if dtype is boolean else x


def _to_memory(x: Scalar) -> Scalar:
    return x.cast(arith.extui, u8) if x.dtype is boolean else x


def load_run(buffer: Any, dtype: DType, start: Any, length: int) -> Scalar:
    dtype = stored_type(dtype)
    if length == 1:
        return Scalar(memref.load(buffer, [start]), dtype)
    return Scalar(vector.load(in_lanes(element_type(dtype), length), buffer, [start]), dtype)


def load_one(buffer: Any, dtype: DType, position: Any) -> Scalar:
    return from_memory(load_run(buffer, dtype, position, 1), dtype)


def _load_where(guard: Scalar | None, buffer: Any, dtype: DType, start: Any, length: int) -> Scalar:
    """A run, with zeros where the guard is false. Memory is not touched there."""
    whole = partial(load_run, buffer, dtype, start, length)
    if guard is None:
        return whole()
    zeros = literal(0, stored_type(dtype), length)
    if guard.lanes == 1 or length == 1:
        return either(guard.lane(0).value, whole, lambda: zeros, zeros)
    mask = shuffled(guard, range(length)).value

    def some() -> Scalar:  # many CPUs do this one lane at a time
        loaded = vector.maskedload(zeros.value.type, buffer, [start], mask, zeros.value)
        return Scalar(loaded, zeros.dtype)

    kinds = vector.CombiningKind.AND, vector.CombiningKind.OR
    has_all, has_any = (vector.reduction(element_type(boolean), kind, mask) for kind in kinds)
    return either(has_all, whole, partial(either, has_any, some, lambda: zeros, zeros), zeros)


def prefetch(buffer: Any, position: Any) -> None:
    """A mere hint, so the position may lie beyond the buffer."""
    memref.prefetch(buffer, [position], False, 3, True)


def load_spaced(
    buffer: Any,
    dtype: DType,
    start: Any,
    step: int,
    count: int,
    lanes: int,
    guard: Scalar | None = None,
) -> Scalar:
    """`start` is the lowest position, which is the last lane's if the step is negative."""
    run = _load_where(guard, buffer, dtype, start, (count - 1) * abs(step) + 1)
    order = list(range(run.lanes))[::step] + [run.lanes] * (lanes - count)
    if count > 1 and (count < lanes or step != 1):
        run = shuffled(run, order, literal(0, run.dtype, run.lanes))
    return from_memory(run, dtype)


def load_each(
    buffer: Any, dtype: DType, positions: Sequence[Any], lanes: int, guard: Scalar | None
) -> Scalar:
    elements = [
        _load_where(guard and guard.lane(lane), buffer, dtype, position, 1)
        for lane, position in enumerate(positions)
    ]
    elements += [literal(0, stored_type(dtype))] * (lanes - len(positions))
    return from_memory(joined(elements), dtype)


def store_run(x: Scalar, buffer: Any, start: Any, count: int) -> None:
    x = _to_memory(x)
    x = shuffled(x, range(count)) if x.lanes > count else x.spread(count)
    (memref.store if count == 1 else vector.store)(x.value, buffer, [start])


def store_each(x: Scalar, buffer: Any, positions: Sequence[Any]) -> None:
    x = _to_memory(x)
    for lane, position in enumerate(positions):
        memref.store(x.lane(lane).value, buffer, [position])
