"""The private copy of an array that a graph read from its surroundings."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from knok_lab.ir.arrays import aligned_copy, aligned_empty, in_row_major_order
from knok_lab.ir.types import Array

type View = tuple[tuple[int, ...], tuple[int, ...]]  # a shape, and strides in bytes


def viewed(view: View | None, whole: Array) -> Array:
    if view is None:
        return whole
    shape, strides = view
    return np.ndarray(shape, whole.dtype, whole.reshape(-1).view(np.uint8), 0, strides)


class Storage:
    """A row-major array. Once it is released, it takes memory only while something holds it."""

    def __init__(self, array: Array) -> None:
        self.shape, self.dtype = array.shape, array.dtype
        self._make: Callable[[], Array] = lambda: array
        self._latest = weakref.ref(array)

    def read(self) -> Array:
        if (array := self._latest()) is None:
            array = self._make()
            self._latest = weakref.ref(array)
        return array

    def release(self, restore: Callable[[Array], None]) -> None:
        """From now on, `restore` writes the values into a new array whenever they are needed."""
        shape, dtype = self.shape, self.dtype

        def make() -> Array:
            restore(array := aligned_empty(shape, dtype))
            return array

        self._make = make


class Captured:
    """Its values never change. Its reshapes and transposes share its `storage`."""

    def __init__(self, values: Array | Storage, view: View | None = None) -> None:
        self.storage = values if isinstance(values, Storage) else Storage(values)
        self.view = view

    def __reduce__(self) -> tuple[Any, ...]:
        return Captured, (np.asarray(self.array, order="C"),)

    @property
    def array(self) -> Array:
        return viewed(self.view, self.storage.read())

    def in_row_major_order(self) -> Array:
        return in_row_major_order(self.array)

    def rearranged(self, rearrange: Callable[[Array], Array]) -> Captured:
        """The result of a reshape or a transpose, without a copy if NumPy needs none."""
        # Only the strides matter here, so the values need not be restored.
        blank = np.empty(self.storage.shape, self.storage.dtype)
        moved = rearrange(viewed(self.view, blank))
        if not np.may_share_memory(moved, blank):
            return Captured(aligned_copy(rearrange(self.array)))
        return Captured(self.storage, (moved.shape, moved.strides))
