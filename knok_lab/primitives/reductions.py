"""Primitives that combine the elements along axes."""

import math
from functools import partial
from typing import Any

import numpy as np

from knok_lab.ir.types import Array, Shape, TensorType, i64
from knok_lab.primitives.table import define

# Adding more floats than this one after another loses digits that users would miss.
LONGEST_PLAIN_SUM = 2048


def _reduced(x: TensorType, axes: Shape) -> TensorType:
    return TensorType(x.dtype, tuple(n for axis, n in enumerate(x.shape) if axis not in axes))


def _position_type(x: TensorType, axis: int) -> TensorType:
    return TensorType(i64, _reduced(x, (axis,)).shape)


def accumulator(dtype: np.dtype[Any], terms: int) -> np.dtype[Any]:
    return np.dtype(np.float64) if dtype.kind == "f" and terms > LONGEST_PLAIN_SUM else dtype


def _sum(x: Array, axes: Shape) -> Any:
    terms = math.prod(x.shape[axis] for axis in axes)
    return np.add.reduce(x, axes, accumulator(x.dtype, terms)).astype(x.dtype, copy=False)


def _cumsum(x: Array, axis: int) -> Array:
    return np.cumsum(x, axis, accumulator(x.dtype, x.shape[axis])).astype(x.dtype, copy=False)


def _fold(combine: np.ufunc, x: Array, axes: Shape) -> Any:
    return combine.reduce(x, axes, x.dtype)


define("sum", "reduction", _reduced, _sum)
define("prod", "reduction", _reduced, partial(_fold, np.multiply))
define("max", "reduction", _reduced, partial(_fold, np.maximum))
define("min", "reduction", _reduced, partial(_fold, np.minimum))
define("argmax", "reduction", _position_type, np.argmax)
define("argmin", "reduction", _position_type, np.argmin)
define("cumsum", "reduction", lambda x, axis: x, _cumsum)
