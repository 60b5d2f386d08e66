"""Compares two arrays and says how they differ."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from knok_lab.ir.arrays import as_array, kind_of
from knok_lab.ir.errors import RangeError
from knok_lab.ir.types import Array

_EXAMPLES = 5
# (rtol, atol), by the name of the less precise type
_TOLERANCES = {
    "bfloat16": (1.6e-2, 1e-3),
    "float16": (2e-3, 1e-4),
    "float32": (1e-5, 1e-6),
    "float64": (1e-9, 1e-12),
}


def wide(array: Array) -> Array:
    """In a type that NumPy computes with quickly, and that holds every value."""
    is_narrow = array.itemsize == 2 and kind_of(array) == "float"
    return array.astype(np.float32) if is_narrow else array


def distance(a: Array, b: Array) -> Array:
    """`abs(a - b)`. For integers it is exact, and cannot wrap around."""
    with np.errstate(all="ignore"):
        if "float" in (kind_of(a), kind_of(b)):
            return np.asarray(np.abs(wide(a) - wide(b)))
        high, low = np.maximum(a, b).astype(np.uint64), np.minimum(a, b).astype(np.uint64)
        return np.asarray(high - low, np.float64)


def agree(actual: Array, expected: Array, tolerance: Array | float) -> Array:
    """NaN agrees with NaN, and an infinity only with itself."""
    actual, expected = wide(actual), wide(expected)
    gap = distance(actual, expected)
    near = np.asarray((gap <= tolerance) & (gap < np.inf))
    if near.all():
        return near
    return np.asarray(near | (actual == expected) | (np.isnan(actual) & np.isnan(expected)))


def close(actual: Array, expected: Array, rtol: float | None, atol: float | None) -> Array:
    names = actual.dtype.name, expected.dtype.name
    usual = max(_TOLERANCES.get(name, (0.0, 0.0)) for name in names)
    relative, absolute = usual[0] if rtol is None else rtol, usual[1] if atol is None else atol
    with np.errstate(all="ignore"):
        return agree(actual, expected, absolute + relative * np.abs(expected.astype(np.float64)))


def selection_mask(shape: tuple[int, ...], where: Any) -> Array:
    """The elements that a NumPy index or a mask picks. None picks all."""
    mask = np.zeros(shape, bool)
    try:
        mask[... if where is None else where] = True
    except IndexError as error:
        raise RangeError(f"where does not fit the shape {list(shape)}", str(error)) from None
    return mask


@dataclass(frozen=True)
class Mismatch:
    count: int
    total: int
    largest: float
    worst: tuple[int, ...]
    examples: tuple[tuple[tuple[int, ...], Any, Any], ...]  # an index, actual, expected

    @classmethod
    def of(cls, actual: Array, expected: Array, wrong: Array, total: int) -> Mismatch:
        places = np.flatnonzero(wrong)
        got, wanted = actual.reshape(-1)[places], expected.reshape(-1)[places]
        gaps = distance(got, wanted)
        worst = int(np.argmax(gaps))  # a NaN is worst of all

        def index(place: int) -> tuple[int, ...]:
            return tuple(map(int, np.unravel_index(places[place], actual.shape)))

        examples = tuple((index(k), got[k], wanted[k]) for k in range(min(_EXAMPLES, len(places))))
        return cls(len(places), total, float(gaps[worst]), index(worst), examples)

    @property
    def headline(self) -> str:
        return (
            f"{self.count}/{self.total} elements differ. "
            f"The largest difference is {self.largest:.6g}, at {list(self.worst)}."
        )

    def __str__(self) -> str:
        rows = (f"  {list(at)}: got {got!s}, expected {want!s}" for at, got, want in self.examples)
        return "\n".join([self.headline, "First mismatches:", *rows])


def assert_close(
    actual: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    where: Any = None,
) -> None:
    """Raise AssertionError unless `abs(actual - expected) <= atol + rtol * abs(expected)`.

    The defaults follow the less precise element type. `where` is a NumPy index or a mask.
    """
    __tracebackhide__ = True
    got, wanted = as_array(actual), as_array(expected)
    if got.shape != wanted.shape:
        raise AssertionError(f"The shapes differ: got {got.shape}, expected {wanted.shape}.")
    compared = selection_mask(got.shape, where)
    wrong = compared & ~close(got, wanted, rtol, atol)
    if wrong.any():
        raise AssertionError(str(Mismatch.of(got, wanted, wrong, int(compared.sum()))))
