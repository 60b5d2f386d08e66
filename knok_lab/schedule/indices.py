"""Loops, and positions in a tensor written in terms of them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from knok_lab.ir.types import Shape


class Loop(NamedTuple):
    number: int  # it tells the loops of one kernel apart
    length: int


class Index(NamedTuple):
    """A sum of multiples of loops and a constant, such as `64 * i + j + 1`."""

    steps: tuple[tuple[Loop, int], ...] = ()
    offset: int = 0

    @classmethod
    def of(cls, loop: Loop) -> Index:
        return cls(((loop, 1),) if loop.length > 1 else ())

    @property
    def loops(self) -> frozenset[Loop]:
        return frozenset(loop for loop, _ in self.steps)

    @property
    def least(self) -> int:
        return self.offset + sum(min(0, step) * (loop.length - 1) for loop, step in self.steps)

    @property
    def most(self) -> int:
        return self.offset + sum(max(0, step) * (loop.length - 1) for loop, step in self.steps)

    def step(self, loop: Loop | None) -> int:
        """How far the position moves when `loop` goes on by one."""
        return next((step for other, step in self.steps if other == loop), 0)

    def shifted(self, by: int) -> Index:
        return Index(self.steps, self.offset + by)

    def without(self, *loops: Loop) -> Index:
        return Index(tuple(pair for pair in self.steps if pair[0] not in loops), self.offset)


def weighted_sum(parts: Iterable[tuple[Index, int]]) -> Index:
    steps: Counter[Loop] = Counter()
    offset = 0
    for index, weight in parts:
        offset += index.offset * weight
        for loop, step in index.steps:
            steps[loop] += step * weight
    return Index(tuple(sorted(pair for pair in steps.items() if pair[1])), offset)


def strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def flattened(indices: Sequence[Index], shape: Shape) -> Index:
    """The position in row-major memory of the element with an index for each axis."""
    return weighted_sum(zip(indices, strides(shape), strict=True))


def row_major(loops: Sequence[Loop]) -> Index:
    """The position in a tensor that has an axis for each loop."""
    return flattened(list(map(Index.of, loops)), tuple(loop.length for loop in loops))


def unflattened(position: Index, shape: Shape) -> list[Index] | None:
    """The inverse of `flattened`, or None where that would take a division.

    With i below 4 and j below 6, `6 * i + j` is `[i, j]` in shape (4, 6), and None in (3, 8).
    """
    indices = []
    steps, offset = position.steps, position.offset
    for size, stride in zip(shape, strides(shape), strict=True):
        whole = [(loop, abs(step) // stride * (1 if step > 0 else -1)) for loop, step in steps]
        index = Index(tuple(pair for pair in whole if pair[1]), offset // stride)
        if index.least < 0 or index.most >= size:
            return None
        indices.append(index)
        rest = ((loop, step - index.step(loop) * stride) for loop, step in steps)
        steps, offset = tuple(pair for pair in rest if pair[1]), offset % stride
    return indices
