"""knok's ops, with its order of arguments and its meanings."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from knok_lab.frontends.truncation import quotient
from knok_lab.ir.errors import ShapeError
from knok_lab.ir.types import TensorType
from knok_lab.language.operands import axis_of, cast, tensor
from knok_lab.language.ops import OPS
from knok_lab.language.ops.shapes import padded
from knok_lab.language.tensor import Tensor

Pair = tuple[int, int]


@dataclass(frozen=True)
class Options:
    """`Conv2dOptions` and `Pool2dOptions`. Its methods are their builders."""

    kernel: Pair | None = None  # a pool's
    strides: Pair = 1, 1
    dilations: Pair = 1, 1
    borders: tuple[Pair, Pair] = (0, 0), (0, 0)
    group_count: int = 1

    def padding(self, top: int, bottom: int, left: int, right: int) -> Options:
        return replace(self, borders=((top, bottom), (left, right)))

    def stride(self, height: int, width: int) -> Options:
        return replace(self, strides=(height, width))

    def dilation(self, height: int, width: int) -> Options:
        return replace(self, dilations=(height, width))

    def groups(self, groups: int) -> Options:
        return replace(self, group_count=groups)


BUILDERS = ("padding", "stride", "dilation", "groups")
_CONVOLUTION, _POOL = Options(), Options((2, 2), (2, 2))
CONSTRUCTORS: dict[str, Callable[..., Options]] = {
    "Conv2dOptions::new": lambda: _CONVOLUTION,
    "Conv2dOptions::default": lambda: _CONVOLUTION,
    "Pool2dOptions::new": lambda height, width: Options((height, width), (height, width)),
    "Pool2dOptions::default": lambda: _POOL,
}

# The result of these has the type of their first argument.
_UNARY = (
    *("abs", "ceil", "cos", "exp", "exp2", "expm1", "floor", "log", "log10", "log1p", "log2"),
    *("logical_not", "ones_like", "relu", "rint", "round", "sigmoid", "sin", "sqrt", "square"),
    *("tan", "tanh", "zeros_like"),
)
_BINARY = ("full_like", "logical_and", "logical_or", "logical_xor", "maximum", "minimum", "pow")
_OTHERS = ("clip", "flip", "flip_axes", "reciprocal", "roll", "softmax", "softmax_axis")
KEEPS_TYPE = (*_UNARY, *_BINARY, *_OTHERS)
COMPARISONS = ("equal", "not_equal", "greater", "greater_equal", "less", "less_equal")
_REDUCTIONS = {
    **{name: name for name in ("all", "any", "argmax", "argmin", "max", "mean", "min", "prod")},
    **{name: name for name in ("ptp", "softmax", "std", "sum", "var")},
    "amax": "max",
    "amin": "min",
}


def _unary(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda value: op(value)


def _binary(op: Callable[..., Any]) -> Callable[..., Any]:
    return lambda lhs, rhs: op(lhs, rhs)


def _reductions(name: str, ours: str) -> dict[str, Callable[..., Any]]:
    def along(value: Tensor, axis: int | None) -> Any:
        return OPS[ours](value, axis, *([value.dtype] if ours in ("sum", "prod") else []))

    return {name: lambda value: along(value, None), f"{name}_axis": along}


def _unit_axes_only(value: Tensor, *, output: TensorType) -> Tensor:
    if [n for n in value.shape if n != 1] != [n for n in output.shape if n != 1]:
        raise ShapeError(f"{value.type} and {output} differ in more than axes of size 1")
    return value.reshape(output.shape)


def _widths(small: TensorType, large: TensorType, starts: Sequence[int]) -> list[Pair]:
    axes = zip(small.shape, large.shape, starts, strict=False)
    widths = [(start, whole - part - start) for part, whole, start in axes]
    if not len(small.shape) == len(large.shape) == len(starts) or np.min(widths, initial=0) < 0:
        raise ShapeError(f"{small} does not fit in {large} at {list(starts)}")
    return widths


def _slice(value: Tensor, starts: list[int], *, output: TensorType) -> Tensor:
    pairs = zip(_widths(output, value.type, starts), output.shape, strict=True)
    return value[tuple(slice(start, start + size) for (start, _), size in pairs)]


def _split(value: Tensor, axis: int, sections: list[int]) -> tuple[Tensor, ...]:
    if sum(sections) != value.shape[axis_of(value, axis)]:
        raise ShapeError(f"the sections {sections} do not add up to axis {axis} of {value.type}")
    return tuple(OPS["split"](value, list(accumulate(sections[:-1])), axis))


def _arange(start: float, stop: float, step: float, *, output: TensorType) -> Any:
    return OPS["arange"](start, stop, step, output.dtype)


def _linspace(start: Any, stop: Any, *, output: TensorType) -> Any:
    if output.dtype.kind != "int" or output.size < 2:
        return OPS["linspace"](start, stop, output.size, dtype=output.dtype)
    step, rest = divmod(stop - start, output.size - 1)
    if rest:
        raise ShapeError(f"{output.size} evenly spaced integers cannot go from {start} to {stop}")
    return cast(OPS["arange"](output.size) * step + start, output.dtype)


def _eye(*, output: TensorType) -> Any:
    return OPS["eye"](*output.shape[:2], dtype=output.dtype)


def _where(condition: Tensor, x: Any, y: Any, *, output: TensorType | None) -> Any:
    is_typed = isinstance(x, Tensor) or isinstance(y, Tensor) or output is None
    return OPS["where"](condition, x if is_typed or not output else tensor(x, output.dtype), y)


def _conv(lhs: Tensor, rhs: Tensor, options: Options) -> Any:
    settings = options.strides, options.borders, options.dilations, options.group_count
    return OPS["conv2d"](lhs, rhs, *settings)


def _pools(name: str) -> dict[str, Callable[..., Any]]:
    def pool(input: Tensor, options: Options) -> Any:
        settings = options.kernel, options.strides, options.borders
        return OPS[name](input, *settings, dilation=options.dilations)

    return {name: lambda input: pool(input, _POOL), f"{name}_options": pool}


def _trace(value: Tensor, axis0: int, axis1: int) -> Tensor:
    return cast(OPS["trace"](value, 0, axis0, axis1), value.dtype)


def _permute(value: Tensor, axes: list[int]) -> Tensor:
    return value.transpose(axes or None)


# One with a parameter `output` is given the type that Rust would infer for its result.
KNOK_OPS: dict[str, Callable[..., Any]] = {
    **{name: _unary(OPS[name]) for name in (*_UNARY, "isnan", "flip", "transpose")},
    **{name: _binary(OPS[name]) for name in (*_BINARY, *COMPARISONS, "tile")},
    **{name: _binary(OPS[name]) for name in ("matmul", "dot", "inner", "outer", "vecdot")},
    **{k: v for name, ours in _REDUCTIONS.items() for k, v in _reductions(name, ours).items()},
    **dict.fromkeys(("transpose_axes", "permute", "permute_dims"), _permute),
    **dict.fromkeys(("squeeze", "unsqueeze"), _unit_axes_only),
    **dict.fromkeys(("eye", "identity"), _eye),
    **_pools("max_pool2d"),
    **_pools("avg_pool2d"),
    "reciprocal": lambda value: quotient(1, value),
    "clip": lambda value, min, max: OPS["maximum"](OPS["minimum"](value, max), min),
    "where": _where,
    "reshape": lambda value, *, output: value.reshape(output.shape),
    "broadcast": lambda value, *, output: OPS["broadcast_to"](value, output.shape),
    "slice": _slice,
    "pad": lambda value, lows, *, output: padded(value, _widths(value.type, output, lows)),
    "gather": lambda value, indices, axis: OPS["take"](value, indices, axis),
    "take": lambda value, axis, index: value[*[slice(None)] * axis_of(value, axis), index],
    "take_along_axis": lambda value, indices, axis: OPS["take_along_axis"](value, indices, axis),
    "concat": lambda lhs, rhs, axis: OPS["concatenate"]([lhs, rhs], axis),
    "stack": lambda lhs, rhs, axis: OPS["stack"]([lhs, rhs], axis),
    "split": _split,
    "repeat": lambda value, axis, count: value.repeat(count, axis),
    "flip_axes": lambda value, axes: OPS["flip"](value, axes or None),
    "roll": lambda value, axis, shift: OPS["roll"](value, shift, axis),
    "swapaxes": lambda value, axis0, axis1: value.swapaxes(axis0, axis1),
    "moveaxis": lambda value, source, destination: OPS["moveaxis"](value, source, destination),
    "vecdot_axis": lambda lhs, rhs, axis: OPS["vecdot"](lhs, rhs, axis=axis),
    "trace": lambda value: _trace(value, -2, -1),
    "trace_axes": _trace,
    "diagonal": lambda value: value.diagonal(0, -2, -1),
    "diagonal_axes": lambda value, axis0, axis1: value.diagonal(0, axis0, axis1),
    "conv2d": lambda lhs, rhs: _conv(lhs, rhs, _CONVOLUTION),
    "conv2d_options": _conv,
    "arange_to": lambda stop, *, output: _arange(0, stop, 1, output=output),
    "arange": lambda start, stop, *, output: _arange(start, stop, 1, output=output),
    "arange_step": _arange,
    "linspace": _linspace,
}


def parameters_of(function: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(function).parameters)


def as_in_first_release(name: str, arguments: Sequence[Any], result: Any) -> Any:
    """knok 0.1 has no rank 0, and its `argmax` counts in its input's type."""
    if name == "argmax":
        result = cast(result, arguments[0].dtype)
    return result.reshape(1) if isinstance(result, Tensor) and not result.shape else result
