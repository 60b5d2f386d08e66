"""Each primitive's derivative.

A rule takes the gradient `g` of the result `y`, then `y`, the operands and the attributes. It gives
the gradient of each operand, or None where that is zero. Rules use only primitives that have rules,
so a gradient can be differentiated again.
"""

import math
from collections.abc import Callable, Sequence

from knok_lab.ir.types import Shape, i64
from knok_lab.language.operands import cast, constant, reshaped, transposed
from knok_lab.language.ops.control import running_product
from knok_lab.language.ops.elementwise import cos, exp, log, sign, sin, where
from knok_lab.language.ops.indexing import scattered
from knok_lab.language.ops.reductions import reduced
from knok_lab.language.ops.shapes import expand_dims, flip, moveaxis, padded, replaced, sliced
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import bind
from knok_lab.primitives.elementwise import COMPARISONS

Gradients = Sequence[Tensor | None]


def _zeros(like: Tensor, shape: Shape | None = None) -> Tensor:
    return constant(0, like.dtype, like.shape if shape is None else shape)


def _spread(x: Tensor, shape: Shape, axes: Shape) -> Tensor:
    return bind("broadcast", x, shape=shape, axes=axes)


def _power(g: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> Gradients:
    if (n := exponent.number) is not None:
        return None if n == 0 else g if n == 1 else g * n * base ** (n - 1), None
    # 0 ** 0 and 0 ** n are constant in the other operand, but the formulas would give NaN.
    lowered = where((exponent == 0) & (base == 0), 1, exponent - 1)
    return g * exponent * base**lowered, g * y * log(where(base == 0, 1, base))


def _winner(g: Tensor, y: Tensor, a: Tensor, b: Tensor) -> Gradients:
    """A tie shares the gradient equally."""
    share = where(a == b, g * 0.5, g)
    return where(a == y, share, 0), where(b == y, share, 0)


def _extreme(g: Tensor, y: Tensor, x: Tensor, axes: Shape) -> Gradients:
    wins = x == _spread(y, x.shape, axes)
    ties = cast(reduced("sum", cast(wins, x.dtype.working), axes), x.dtype)
    return (_spread(g / ties, x.shape, axes) * cast(wins, x.dtype),)


def _products_before(x: Tensor) -> Tensor:
    """For each place on the last axis, the product of the elements before it."""
    all_but_last = sliced(x, x.ndim - 1, 0, x.shape[-1] - 1)
    return running_product(padded(all_but_last, [(0, 0)] * (x.ndim - 1) + [(1, 0)], 1), -1)


def _prod(g: Tensor, y: Tensor, x: Tensor, axes: Shape) -> Gradients:
    """`y / x` would fail at zeros."""
    last = range(-len(axes), 0)
    moved = moveaxis(x, axes, last)
    rows = reshaped(moved, (*y.shape, x.size // y.size))
    others = _products_before(rows) * flip(_products_before(flip(rows, -1)), -1)
    gradients = cast(others, x.dtype) * expand_dims(g, -1)
    return (moveaxis(reshaped(gradients, moved.shape), last, axes),)


def _concat(g: Tensor, y: Tensor, *parts: Tensor, axis: int) -> Gradients:
    gradients, start = [], 0
    for part in parts:
        gradients.append(sliced(g, axis, start, start := start + part.shape[axis]))
    return gradients


def _scatter(g: Tensor, y: Tensor, x: Tensor, rows: Tensor, new: Tensor, add: bool) -> Gradients:
    taken = bind("gather", g, rows, axis=0)
    if add:
        return g, None, taken
    order = bind("iota", size=rows.size)
    last = bind("scatter", constant(0, i64, x.shape[:1]), rows, order, add=False)
    is_kept = reshaped(
        bind("gather", last, rows, axis=0) == order, (rows.size,) + (1,) * (x.ndim - 1)
    )
    return bind("scatter", g, rows, _zeros(new), add=False), None, where(is_kept, taken, 0)


def _placed(x: Tensor, shape: Shape, starts: Shape, steps: Shape) -> Tensor:
    if x.shape == shape:
        return x
    return bind("embed", _zeros(x, shape), x, starts=starts, steps=steps)


def _overlaid(g: Tensor, axis: int, stride: int, size: int) -> Tensor:
    """Adds up the windows along `axis`. The places within a window are the last axis of `g`."""
    *shape, extent = g.shape
    count, goal = shape[axis], replaced(tuple(shape), axis, size)
    origin, dense = (0,) * len(goal), (1,) * len(goal)
    if stride == extent or count == 1:
        joined = reshaped(moveaxis(g, -1, axis + 1), replaced(goal, axis, count * extent))
        return _placed(joined, goal, origin, dense)
    parts = (reshaped(sliced(g, g.ndim - 1, k, k + 1), shape) for k in range(extent))
    steps = replaced(dense, axis, stride)
    first, *others = (
        _placed(x, goal, replaced(origin, axis, k), steps) for k, x in enumerate(parts)
    )
    return sum(others, first)


def _windows(g: Tensor, y: Tensor, x: Tensor, window: Shape, strides: Shape) -> Gradients:
    return (_overlaid(_overlaid(g, 2, strides[1], x.shape[2]), 1, strides[0], x.shape[1]),)


def _conv(
    g: Tensor, y: Tensor, x: Tensor, kernel: Tensor, strides: Shape, dilations: Shape
) -> Gradients:
    rows, columns, channels, groups, features = kernel.shape
    reach = (rows - 1) * dilations[0] + 1, (columns - 1) * dilations[1] + 1
    canvas = (len(x), x.shape[1] + reach[0] - 1, x.shape[2] + reach[1] - 1, groups, features)
    spaced = _placed(g, canvas, (0, reach[0] - 1, reach[1] - 1, 0, 0), (1, *strides, 1, 1))
    mirrored = transposed(flip(kernel, (0, 1)), (0, 1, 4, 3, 2))
    for_images = bind("conv", spaced, mirrored, strides=(1, 1), dilations=dilations)

    images = reshaped(x, (*x.shape[:3], groups * channels))
    windows = bind("windows", images, window=reach, strides=strides)
    windows = windows[..., :: dilations[0], :: dilations[1]]
    positions = math.prod(g.shape[:3])
    patches = transposed(
        reshaped(windows, (positions, groups, channels * rows * columns)), (1, 2, 0)
    )
    summed = bind(
        "matmul", patches, transposed(reshaped(g, (positions, groups, features)), (1, 0, 2))
    )
    for_kernel = reshaped(summed, (groups, channels, rows, columns, features))
    return for_images, transposed(for_kernel, (2, 3, 1, 0, 4))


def _inverse(axes: Shape) -> list[int]:
    return sorted(range(len(axes)), key=axes.__getitem__)


DERIVATIVES: dict[str, Callable[..., Gradients]] = {
    "negative": lambda g, y, x: (-g,),
    "abs": lambda g, y, x: (g * sign(x),),
    "sqrt": lambda g, y, x: (g / (2 * y),),
    "exp": lambda g, y, x: (g * y,),
    "exp2": lambda g, y, x: (g * y * math.log(2),),
    "expm1": lambda g, y, x: (g * exp(x),),
    "log": lambda g, y, x: (g / x,),
    "log1p": lambda g, y, x: (g / (1 + x),),
    "log2": lambda g, y, x: (g / (x * math.log(2)),),
    "log10": lambda g, y, x: (g / (x * math.log(10)),),
    "sin": lambda g, y, x: (g * cos(x),),
    "cos": lambda g, y, x: (-g * sin(x),),
    "tan": lambda g, y, x: (g * (1 + y * y),),
    "tanh": lambda g, y, x: (g * ((1 - y) * (1 + y)),),
    "erf": lambda g, y, x: (g * exp(-(x * x)) * (2 / math.sqrt(math.pi)),),
    "add": lambda g, y, a, b: (g, g),
    "subtract": lambda g, y, a, b: (g, -g),
    "multiply": lambda g, y, a, b: (g * b, g * a),
    "divide": lambda g, y, a, b: (g / b, -g * y / b),
    "remainder": lambda g, y, a, b: (g, -g * (a // b)),
    "power": _power,
    "maximum": _winner,
    "minimum": _winner,
    "select": lambda g, y, chosen, a, b: (None, where(chosen, g, 0), where(chosen, 0, g)),
    "convert": lambda g, y, x, dtype: (cast(g, x.dtype),),
    "reshape": lambda g, y, x, shape: (reshaped(g, x.shape),),
    "broadcast": lambda g, y, x, shape, axes: (reduced("sum", g, axes),),
    "transpose": lambda g, y, x, axes: (transposed(g, _inverse(axes)),),
    "reverse": lambda g, y, x, axes: (flip(g, axes),),
    "slice": lambda g, y, x, starts, shape, steps: (_placed(g, x.shape, starts, steps),),
    "embed": lambda g, y, canvas, x, **window: (
        bind("embed", g, _zeros(x), **window),
        bind("slice", g, shape=x.shape, **window),
    ),
    "concat": _concat,
    "gather": lambda g, y, x, rows, axis: (scattered(_zeros(x), rows, g, axis, add=True), None),
    "scatter": _scatter,
    "windows": _windows,
    "sum": lambda g, y, x, axes: (_spread(g, x.shape, axes),),
    "prod": _prod,
    "max": _extreme,
    "min": _extreme,
    "cumsum": lambda g, y, x, axis: (flip(bind("cumsum", flip(g, axis), axis=axis), axis),),
    "matmul": lambda g, y, a, b: (bind("matmul", g, b.mT), bind("matmul", a.mT, g)),
    "conv": _conv,
}

# These have no float operand or no float result, or they are flat wherever they have a slope.
FLAT = frozenset(
    (
        *("constant", "captured", "iota", "argmax", "argmin", "require_range", *COMPARISONS),
        *("bitwise_and", "bitwise_or", "bitwise_xor", "invert"),
        *("floor", "ceil", "rint", "floor_divide", "stop_gradient"),
    )
)
