"""Convolution and pooling. ONNX puts the channels first, and has any number of spatial axes."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from knok_lab.frontends.onnx.rules.networks import per_channel, spatial_axes
from knok_lab.frontends.onnx.rules.table import rule
from knok_lab.ir.errors import ShapeError, SourceError
from knok_lab.ir.types import Array
from knok_lab.language.operands import cast, constant, widened
from knok_lab.language.ops import reductions
from knok_lab.language.ops.images import avg_pool2d, conv2d, max_pool2d
from knok_lab.language.ops.indexing import index_set
from knok_lab.language.ops.shapes import expand_dims, flip, moveaxis, padded, squeeze
from knok_lab.language.tensor import Tensor

AutoPad = Literal["NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"]
Sizes = list[int] | None


@dataclass(frozen=True)
class _Sweep:
    """How a window moves along one axis."""

    size: int = 1
    window: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    overhang: int = 0  # past the padding, where `ceil_mode` lets the last window reach

    @property
    def reach(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def padding(self) -> tuple[int, int]:
        return self.before, self.after + self.overhang

    @property
    def count(self) -> int:
        return (self.size + sum(self.padding) - self.reach) // self.stride + 1

    def with_border(self, total: int, auto_pad: str) -> _Sweep:
        before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        return replace(self, before=before, after=total - before)

    def rounded_up(self) -> _Sweep:
        """A window that would start in the padding at the end is left out."""
        spare = self.size + self.before + self.after - self.reach
        overhang = -spare % self.stride
        return replace(self, overhang=overhang * (spare + overhang < self.size + self.before))

    def terms(self, counts_padding: bool) -> Array:
        """How many elements each window averages."""
        starts = np.arange(self.count)[:, None] * self.stride - self.before
        places = starts + np.arange(self.window) * self.dilation
        low, high = (-self.before, self.after) if counts_padding else (0, 0)
        return np.asarray(((places >= low) & (places < self.size + high)).sum(1))


def _given(
    x: Tensor, window: Sequence[int], strides: Sizes, gaps: Sizes, pads: Sizes
) -> list[_Sweep]:
    rank = x.ndim - 2
    ones, borders = [1] * rank, pads or [0] * 2 * rank
    fields = x.shape[2:], window, strides or ones, gaps or ones, borders[:rank], borders[rank:]
    if rank < 1 or any(len(field) != rank for field in fields):
        raise ShapeError(f"the window {list(window)} and its settings do not fit {x.type}")
    return [_Sweep(*axis) for axis in zip(*fields, strict=True)]


def _bordered(sweeps: list[_Sweep], auto_pad: str, ceil_mode: int = 0) -> list[_Sweep]:
    if auto_pad.startswith("SAME"):
        totals = (max(0, sweep.reach - 1 - (sweep.size - 1) % sweep.stride) for sweep in sweeps)
        return [sweep.with_border(n, auto_pad) for sweep, n in zip(sweeps, totals, strict=True)]
    if auto_pad == "VALID":
        sweeps = [sweep.with_border(0, auto_pad) for sweep in sweeps]
    return [sweep.rounded_up() for sweep in sweeps] if ceil_mode else sweeps


def _settings(sweeps: Sequence[_Sweep]) -> dict[str, Any]:
    names = "stride", "padding", "dilation"
    return {name: [getattr(sweep, name) for sweep in sweeps] for name in names}


def _correlate(x: Tensor, kernel: Tensor, sweeps: list[_Sweep], groups: int) -> Tensor:
    """With the channels last. Past two axes, it is a sum over the first one's window."""
    if len(sweeps) == 1:
        rows = _correlate(expand_dims(x, 1), expand_dims(kernel, 0), [_Sweep(), *sweeps], groups)
        return squeeze(rows, 1)
    if len(sweeps) == 2:
        return conv2d(x, kernel, groups=groups, **_settings(sweeps))
    first, *others = sweeps
    x = padded(widened(x), [(0, 0), first.padding, *[(0, 0)] * (x.ndim - 2)])
    layers = (
        x[:, k * first.dilation :: first.stride][:, : first.count] for k in range(first.window)
    )
    terms = (
        _correlate(layer.reshape(-1, *x.shape[2:]), weights, others, groups)
        for layer, weights in zip(layers, widened(kernel), strict=True)
    )
    total = functools.reduce(operator.add, terms)
    return cast(total.reshape(len(x), first.count, *total.shape[1:]), kernel.dtype)


def _convolve(
    x: Tensor, w: Tensor, bias: Tensor | None, sweeps: list[_Sweep], groups: int
) -> Tensor:
    kernel = w.transpose(*spatial_axes(w), 1, 0)
    result = moveaxis(_correlate(moveaxis(x, 1, -1), kernel, sweeps, groups), -1, 1)
    return result if bias is None else result + per_channel(bias, result)


def _window_of(w: Tensor, kernel_shape: Sizes) -> Sequence[int]:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise ShapeError(f"kernel_shape is {kernel_shape}, but the weights are {w.type}")
    return w.shape[2:]


@rule("Conv")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    dilations: Sizes = None,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    sweeps = _given(x, _window_of(w, kernel_shape), strides, dilations, pads)
    return _convolve(x, w, bias, _bordered(sweeps, auto_pad), group)


@rule("ConvTranspose")
def _conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    dilations: Sizes = None,
    kernel_shape: Sizes = None,
    output_padding: Sizes = None,
    output_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    """A convolution by the mirrored kernel, of the input with zeros between its elements."""
    given = _given(x, _window_of(w, kernel_shape), strides, dilations, pads)
    sweeps, crops = [], []
    for axis, sweep in enumerate(given):
        spread, extra = (
            (sweep.size - 1) * sweep.stride + 1,
            output_padding[axis] if output_padding else 0,
        )
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis - len(given)] if output_shape else sweep.size * sweep.stride
            excess = spread + sweep.reach - 1 + extra - wanted
            sweep, extra = sweep.with_border(max(0, excess), auto_pad), extra - min(0, excess)
        before, after = sweep.reach - 1 - sweep.before, sweep.reach - 1 - sweep.after + extra
        sweeps.append(
            _Sweep(spread, sweep.window, 1, sweep.dilation, max(0, before), max(0, after))
        )
        crops.append(slice(max(0, -before), min(0, after) or None))
    canvas = constant(0, x.dtype, (*x.shape[:2], *(sweep.size for sweep in sweeps)))
    spaced = index_set(canvas, (..., *(slice(None, None, sweep.stride) for sweep in given)), x)
    by_group = flip(w, spatial_axes(w)).reshape(group, -1, *w.shape[1:]).swapaxes(1, 2)
    kernel = by_group.reshape(-1, *by_group.shape[2:])
    return _convolve(spaced, kernel, bias, sweeps, group)[..., *crops]


def _pool(pool: Callable[..., Tensor], x: Tensor, sweeps: list[_Sweep]) -> Tensor:
    """With the channels last, and two axes at a time."""
    if len(sweeps) == 1:
        return squeeze(_pool(pool, expand_dims(x, 1), [_Sweep(), *sweeps]), 1)
    if len(sweeps) == 2:
        return pool(x, [sweep.window for sweep in sweeps], **_settings(sweeps))
    inner = _pool(pool, x.reshape(-1, *x.shape[2:]), sweeps[1:])
    outer = _pool(pool, inner.reshape(*x.shape[:2], -1), sweeps[:1])
    return outer.reshape(*outer.shape[:2], *inner.shape[1:])


def _pooled(pool: Callable[..., Tensor], x: Tensor, sweeps: list[_Sweep]) -> Tensor:
    return moveaxis(_pool(pool, moveaxis(x, 1, -1), sweeps), -1, 1)


@rule("MaxPool")
def _max_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad,
    ceil_mode: int,
    kernel_shape: list[int],
    storage_order: int,
    dilations: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    """`storage_order` matters only for the second output."""
    sweeps = _given(x, kernel_shape, strides, dilations, pads)
    return _pooled(max_pool2d, x, _bordered(sweeps, auto_pad, ceil_mode))


@rule("AveragePool")
def _average_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad,
    ceil_mode: int,
    count_include_pad: int,
    kernel_shape: list[int],
    dilations: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    sweeps = _bordered(_given(x, kernel_shape, strides, dilations, pads), auto_pad, ceil_mode)
    if count_include_pad and any(sweep.overhang and sweep.dilation > 1 for sweep in sweeps):
        raise SourceError(
            "AveragePool with dilations, ceil_mode and count_include_pad is not supported",
            "ONNX's reference and ONNX Runtime divide its last window by different counts.",
        )
    means = _pooled(avg_pool2d, widened(x), sweeps)
    terms = functools.reduce(np.multiply.outer, (s.terms(bool(count_include_pad)) for s in sweeps))
    factors = math.prod(kernel_shape) / np.maximum(terms, 1)
    return cast(means if (factors == 1).all() else means * factors, x.dtype)


@rule("LpPool")
def _norm_pool(
    x: Tensor,
    *,
    auto_pad: AutoPad,
    ceil_mode: int,
    kernel_shape: list[int],
    p: int,
    dilations: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    sweeps = _bordered(_given(x, kernel_shape, strides, dilations, pads), auto_pad, ceil_mode)
    means = _pooled(avg_pool2d, abs(widened(x)) ** p, sweeps)
    return cast((means * math.prod(kernel_shape)) ** (1 / p), x.dtype)


@rule("GlobalAveragePool")
def _global_mean(x: Tensor) -> Tensor:
    return reductions.mean(x, spatial_axes(x), keepdims=True)


@rule("GlobalMaxPool")
def _global_max(x: Tensor) -> Tensor:
    return reductions.max(x, spatial_axes(x), keepdims=True)


@rule("GlobalLpPool")
def _global_norm(x: Tensor, *, p: int) -> Tensor:
    total = reductions.sum(abs(widened(x)) ** p, spatial_axes(x), keepdims=True)
    return cast(total ** (1 / p), x.dtype)
