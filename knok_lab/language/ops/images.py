"""Convolution and pooling, on NHWC images.

`stride`, `dilation` and `window` are one number or a (rows, columns) pair. `padding` is that too,
or a (before, after) pair for each, or `"valid"` or `"same"`.
"""

from collections.abc import Sequence
from typing import Any

from knok_lab.ir.errors import ShapeError, unknown_choice
from knok_lab.ir.types import Shape
from knok_lab.language.operands import (
    Operand,
    cast,
    constant,
    floats,
    label,
    numbers,
    op_name,
    reshaped,
    sizes_of,
    tensors,
    whole,
    widened,
)
from knok_lab.language.ops.reductions import max, mean, sum
from knok_lab.language.ops.shapes import padded
from knok_lab.language.public_ops import composite, op
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import bind

type Pair = int | Sequence[int]


def _pair(given: Pair, what: str) -> Shape:
    sizes = sizes_of(given)
    if len(sizes) not in (1, 2) or 0 in sizes:
        raise ShapeError(f"{given} is not a {what}", "Give one positive number, or two.")
    return (sizes * 2)[:2]


def _borders(x: Tensor, padding: Any, reach: Shape, strides: Shape) -> list[Shape]:
    """The padding of all four axes, for a window that spans `reach`."""
    if x.ndim != 4:
        raise ShapeError(
            f"{op_name()} needs images of rank 4, but got {x.type}",
            "The axes are [batch, height, width, channels].",
        )
    if not isinstance(padding, str):
        sides = padding if isinstance(padding, tuple | list) else (padding, padding)
        widths = [(sizes_of(side) * 2)[:2] for side in sides if len(sizes_of(side)) in (1, 2)]
        if len(sides) != 2 or len(widths) != 2:
            raise ShapeError(f"{padding} is not a padding", "Give one number, two, or two pairs.")
    elif padding.lower() == "valid":
        widths = [(0, 0), (0, 0)]
    elif padding.lower() == "same":
        axes = zip(x.shape[1:3], reach, strides, strict=True)
        totals = [extent - 1 - (size - 1) % stride for size, extent, stride in axes]
        widths = [(total // 2, total - total // 2) if total > 0 else (0, 0) for total in totals]
    else:
        raise unknown_choice("padding", padding, ("valid", "same"))
    height, width = (size + low + high for size, (low, high) in zip(x.shape[1:3], widths))  # noqa: B905
    if reach[0] > height or reach[1] > width:
        raise ShapeError(
            f"a {reach[0]} by {reach[1]} window does not fit {x.type}",
            f"With its padding the image is {height} by {width}. "
            "The axes are [batch, height, width, channels].",
        )
    return [(0, 0), *widths, (0, 0)]


@op
def conv2d(
    x: Operand,
    kernel: Operand,
    stride: Pair = 1,
    padding: Any = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlation with a `[height, width, channels / groups, features]` kernel."""
    images, weights = numbers(x, kernel)
    title = f"cannot convolve {images.type} with {weights.type}"
    if weights.ndim != 4 or 0 in weights.shape[:2]:
        raise ShapeError(title, "A kernel's axes are [height, width, channels, features].")
    strides, dilations = _pair(stride, "stride"), _pair(dilation, "dilation")
    rows, columns, channels, features = weights.shape
    reach = (rows - 1) * dilations[0] + 1, (columns - 1) * dilations[1] + 1
    images = padded(images, _borders(images, padding, reach, strides))
    groups = whole(groups, "groups")
    if groups < 1 or features % groups:
        raise ShapeError(title, f"Its {features} features do not divide into {groups} groups.")
    if images.shape[3] != channels * groups:
        raise ShapeError(
            title,
            f"{label(x, 'The image')} has {images.shape[3]} channels, but "
            f"{label(kernel, 'the kernel')} takes {channels * groups}. "
            "Images are NHWC, and kernels HWCF.",
        )
    result = bind(
        "conv",
        reshaped(images, (*images.shape[:3], groups, channels)),
        reshaped(weights, (rows, columns, channels, groups, features // groups)),
        strides=strides,
        dilations=dilations,
    )
    return reshaped(result, (*result.shape[:3], features))


def _windows(
    x: Tensor, window: Pair, stride: Pair | None, padding: Any, dilation: Pair, fill: Any
) -> Tensor:
    extent, (down, across) = _pair(window, "window"), _pair(dilation, "dilation")
    strides = extent if stride is None else _pair(stride, "stride")
    reach = (extent[0] - 1) * down + 1, (extent[1] - 1) * across + 1
    borders = _borders(x, padding, reach, strides)
    windows = bind("windows", padded(x, borders, fill), window=reach, strides=strides)
    return windows[..., ::down, ::across]


@composite
def max_pool2d(
    x: Operand,
    window: Pair = 2,
    stride: Pair | None = None,
    padding: Any = 0,
    *,
    dilation: Pair = 1,
) -> Tensor:
    """The largest element of each window. `stride` defaults to `window`."""
    (x,) = tensors(x)
    return max(_windows(x, window, stride, padding, dilation, x.dtype.limits[0]), (4, 5))


@composite
def avg_pool2d(
    x: Operand,
    window: Pair = 2,
    stride: Pair | None = None,
    padding: Any = 0,
    *,
    dilation: Pair = 1,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window. Padding counts as zeros, unless `count_include_pad` is false."""
    (x,) = floats(x)
    windows = _windows(widened(x), window, stride, padding, dilation, 0)
    if count_include_pad:
        return cast(mean(windows, (4, 5)), x.dtype)
    ones = constant(1, windows.dtype, (1, *x.shape[1:3], 1))
    inside = _windows(ones, window, stride, padding, dilation, 0)
    return cast(sum(windows, (4, 5)) / sum(inside, (4, 5)), x.dtype)
