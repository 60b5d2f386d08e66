"""Neural-network ops. On 16-bit floats they work in `f32` and round once at the end."""

import math
from typing import Any

from knok_lab.ir.errors import ShapeError, unknown_choice
from knok_lab.ir.types import as_dtype, boolean, f32
from knok_lab.language.operands import (
    Axes,
    Operand,
    can_stretch,
    cast,
    describe,
    floats,
    natural_dtype,
    numbers,
    shape_of,
    sizes_of,
    tensor,
    tensors,
    widened,
)
from knok_lab.language.ops.elementwise import erf, exp, log, rsqrt, stop_gradient, where
from knok_lab.language.ops.indexing import integers
from knok_lab.language.ops.reductions import max, mean, sum
from knok_lab.language.ops.shapes import diagonal_offsets, expand_dims
from knok_lab.language.public_ops import composite
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import bind


@composite
def relu(x: Operand) -> Tensor:
    """`x` where it is positive, and 0 elsewhere. NaN stays NaN."""
    (x,) = numbers(x)
    return where(x <= 0, 0, x)


@composite
def sigmoid(x: Operand) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    (x,) = floats(x)
    wide = widened(x)
    is_positive = wide >= 0
    small = exp(where(is_positive, -wide, wide))  # never overflows
    return cast(where(is_positive, 1, small) / (1 + small), x.dtype)


@composite
def silu(x: Operand) -> Tensor:
    """`x * sigmoid(x)`."""
    (x,) = floats(x)
    wide = widened(x)
    return cast(wide * sigmoid(wide), x.dtype)


@composite
def gelu(x: Operand, approximate: bool | str = False) -> Tensor:
    """`x` times the normal distribution's CDF, or its `tanh` approximation."""
    (x,) = floats(x)
    wide = widened(x)
    if approximate not in (True, False, "tanh", "none"):
        raise unknown_choice("approximation", approximate, ("tanh", "none"))
    if approximate in (True, "tanh"):  # as a sigmoid, since 1 + tanh loses the tail's digits
        share = sigmoid(math.sqrt(8 / math.pi) * (wide + 0.044715 * wide * wide * wide))
        return cast(wide * share, x.dtype)
    return cast(0.5 * wide * (1 + erf(wide * math.sqrt(0.5))), x.dtype)


def _shifted(x: Tensor, axis: Axes) -> Tensor:
    """`x` minus its largest element, which keeps `exp` from overflowing."""
    wide = widened(x)
    return wide - stop_gradient(max(wide, axis, keepdims=True)) if x.size else wide


@composite
def softmax(x: Operand, axis: Axes = -1) -> Tensor:
    """Exponentials along `axis`, scaled to sum to one."""
    (x,) = floats(x)
    weights = exp(_shifted(x, axis))
    return cast(weights * (1 / sum(weights, axis, keepdims=True)), x.dtype)


@composite
def log_softmax(x: Operand, axis: Axes = -1) -> Tensor:
    """`log(softmax(x))`, accurate where the probability underflows."""
    (x,) = floats(x)
    shifted = _shifted(x, axis)
    return cast(shifted - log(sum(exp(shifted), axis, keepdims=True)), x.dtype)


def _rescaled(x: Tensor, centred: Tensor, weight: Operand, axis: Axes, eps: float) -> Tensor:
    unit = centred * rsqrt(mean(centred * centred, axis, keepdims=True) + eps)
    return unit if weight is None else unit * widened(tensors(x, weight)[1])


@composite
def layer_norm(
    x: Operand, weight: Operand = None, bias: Operand = None, *, axis: Axes = -1, eps: float = 1e-5
) -> Tensor:
    """`x` with mean 0 and variance 1 along `axis`, times `weight`, plus `bias`."""
    (x,) = floats(x)
    wide = widened(x)
    scaled = _rescaled(x, wide - mean(wide, axis, keepdims=True), weight, axis, eps)
    return cast(scaled if bias is None else scaled + widened(tensors(x, bias)[1]), x.dtype)


@composite
def rms_norm(x: Operand, weight: Operand = None, *, axis: Axes = -1, eps: float = 1e-5) -> Tensor:
    """`x` divided by its root mean square along `axis`, times `weight`."""
    (x,) = floats(x)
    return cast(_rescaled(x, widened(x), weight, axis, eps), x.dtype)


@composite
def batch_norm(
    x: Operand,
    mean: Operand,
    var: Operand,
    weight: Operand = 1,
    bias: Operand = 0,
    *,
    eps: float = 1e-5,
) -> Tensor:
    """`(x - mean) / sqrt(var + eps) * weight + bias`, with given statistics for the last axis."""
    given = floats(x, mean, var, weight, bias)
    wide, mean, var, weight, bias = map(widened, given)
    return cast((wide - mean) * (weight * rsqrt(var + eps)) + bias, given[0].dtype)


def _dtype_of(x: Operand) -> Any:
    return x.dtype if isinstance(x, Tensor) else natural_dtype([x])


@composite
def attention(
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Operand = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """`softmax(q @ k.mT * scale) @ v` on axes `[..., tokens, size]`.

    `scale` defaults to `1 / sqrt(size)`. A `bool` mask is true where a query may look, and a float
    mask is added to the scores. With `causal`, query `i` sees keys 0 to `i`.
    """
    q, k, v = floats(q, k, v)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeError(
            f"attention cannot use q {q.type}, k {k.type} and v {v.type}",
            "The last two axes are [tokens, size]. q and k share a size, k and v their tokens.",
        )
    factor = (q.shape[-1] or 1) ** -0.5 if scale is None else scale
    scores = (widened(q) @ widened(k).mT) * factor
    if mask is not None:
        if not can_stretch(shape_of(mask), scores.shape):
            raise ShapeError(
                f"the mask {describe(mask)} does not fit the scores {list(scores.shape)}",
                "Its last two axes are [queries, keys].",
            )
        if _dtype_of(mask) is boolean:
            scores = where(mask, scores, -math.inf)
        else:
            scores = scores + widened(tensors(q, mask)[1])
    if causal:
        scores = where(diagonal_offsets(*scores.shape[-2:]) <= 0, scores, -math.inf)
    return cast(softmax(scores) @ widened(v), q.dtype)


def _is_class(labels: Operand, classes: int) -> Tensor:
    checked = bind("require_range", integers(labels), subject="label", low=0, high=classes - 1)
    return expand_dims(checked, -1) == bind("iota", size=classes)


@composite
def one_hot(x: Operand, num_classes: int, dtype: Any = f32) -> Tensor:
    """A new last axis with a 1 at each label. A label out of range is an error."""
    return cast(_is_class(x, *sizes_of(num_classes)), as_dtype(dtype))


@composite
def cross_entropy(logits: Operand, labels: Operand, reduction: str = "mean") -> Tensor:
    """The loss of `logits` (classes last) against integer labels or rows of probabilities.

    `reduction` is `mean`, `sum` or `none`.
    """
    (x,) = floats(logits)
    reductions: dict[str, Any] = {"mean": mean, "sum": sum, "none": tensor}
    if reduction not in reductions:
        raise unknown_choice("reduction", reduction, reductions)
    surprise = -log_softmax(widened(x))
    are_weights = _dtype_of(labels).kind == "float"
    if shape_of(labels) != (x.shape if are_weights else x.shape[:-1]):
        raise ShapeError(
            f"the labels {describe(labels)} do not fit the logits {x.type}",
            f"Give integers of shape {list(x.shape[:-1])}, or probabilities of {list(x.shape)}.",
        )
    if are_weights:
        weights = widened(tensors(x, labels)[1])
        # A class with weight 0 may have a logit of -inf, and 0 * inf is NaN.
        terms = weights * where((weights == 0) & (surprise == math.inf), 0, surprise)
    else:
        terms = where(_is_class(labels, x.shape[-1]), surprise, 0)
    return cast(reductions[reduction](sum(terms, -1)), x.dtype)
