"""Products and normalizations."""

from typing import Literal

from knok_lab.frontends.onnx.rules.table import rule
from knok_lab.ir.types import f64
from knok_lab.language.operands import Axes, axis_of, cast, widened
from knok_lab.language.ops import networks, reductions
from knok_lab.language.ops.einsum import einsum
from knok_lab.language.ops.elementwise import exp, isfinite, log, log1p, sqrt, stop_gradient, where
from knok_lab.language.ops.shapes import padded, sliced
from knok_lab.language.tensor import Tensor

_SMALLEST_NORMAL_F16 = 2.0**-14


def per_channel(values: Tensor, like: Tensor) -> Tensor:
    """One value for each channel, ready to broadcast against a tensor with its channels first."""
    return cast(values, like.dtype).reshape(-1, *[1] * (like.ndim - 2))


def spatial_axes(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


@rule("MatMul")
def _matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


@rule("Gemm")
def _gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Tensor:
    def scaled(x: Tensor, factor: float) -> Tensor:
        is_real = x.dtype.kind == "float"
        return x if factor == 1 else cast((x if is_real else cast(x, f64)) * factor, x.dtype)

    product = scaled(
        widened(a.mT if transA and a.ndim > 1 else a) @ widened(b.T if transB else b), alpha
    )
    return cast(product + scaled(widened(c), beta) if c is not None and beta else product, a.dtype)


@rule("Einsum")
def _einsum(*operands: Tensor, equation: str) -> Tensor:
    return einsum(equation, *operands)


@rule("Softmax")
def _softmax(x: Tensor, *, axis: int) -> Tensor:
    if not (x.dtype.is_half and x.size):
        return networks.softmax(x, axis)

    def rounded(t: Tensor) -> Tensor:
        """With the digits of `x`'s type, wherever that type can hold it."""
        narrow = widened(cast(t, x.dtype))
        return where(isfinite(narrow) & (t >= _SMALLEST_NORMAL_F16), narrow, t)

    # ONNX's expected values round the total and its terms, which moves the last digit.
    wide = widened(x)
    weights = exp(wide - stop_gradient(reductions.max(wide, axis, keepdims=True)))
    return cast(weights / rounded(reductions.sum(rounded(weights), axis, keepdims=True)), x.dtype)


def _peak_and_rest(x: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """Two terms that add up to `logsumexp`. The second keeps its digits when it is tiny."""
    peak = stop_gradient(reductions.max(x, axes, keepdims=True))
    shift = where(isfinite(peak), peak, 0)
    ones = cast(x == shift, x.dtype)
    others, ties = (reductions.sum(t, axes, keepdims=True) for t in (exp(x - shift) - ones, ones))
    return shift, log1p(others + (ties - 1))


@rule("LogSoftmax")
def _log_softmax(x: Tensor, *, axis: int) -> Tensor:
    if not x.size:
        return x
    peak, rest = _peak_and_rest(wide := widened(x), axis)
    return cast(wide - peak - rest, x.dtype)


@rule("Log")
def _log(x: Tensor) -> Tensor:
    """A log-softmax that is spelled out gets the digits of the op itself."""
    total = x.operands[0] if x.op == "reshape" else x
    if total.op != "sum" or (terms := total.operands[0]).op != "exp" or not terms.size:
        return log(x)
    peak, rest = _peak_and_rest(widened(terms.operands[0]), total.attributes["axes"])
    return cast(peak + rest, x.dtype).reshape(x.shape)


@rule("LayerNormalization", outputs=3)
def _layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: Literal[1],
) -> list[Tensor]:
    """ONNX's own body takes the variance as a difference of squares, which loses its digits."""
    axes, wide = tuple(range(axis_of(x, axis), x.ndim)), widened(x)
    spread = sqrt(reductions.var(wide, axes, keepdims=True) + epsilon)
    statistics = reductions.mean(wide, axes, keepdims=True), 1 / spread
    return [
        networks.layer_norm(x, scale, bias, axis=axes, eps=epsilon),
        *(statistic.astype("f32") for statistic in statistics),
    ]


@rule("BatchNormalization", outputs=3)
def _batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int,
) -> list[Tensor]:
    wide, used, running = widened(x), [mean, variance], []
    if training_mode:
        axes = (0, *spatial_axes(x))
        used = [reductions.mean(wide, axes), reductions.var(wide, axes)]
        running = [
            old * momentum + cast(new, old.dtype) * (1 - momentum)
            for old, new in zip((mean, variance), used, strict=True)
        ]
    given = (per_channel(vector, wide) for vector in (*used, scale, bias))
    return [cast(networks.batch_norm(wide, *given, eps=epsilon), x.dtype), *running]


@rule("InstanceNormalization")
def _instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float) -> Tensor:
    given = per_channel(scale, x), per_channel(bias, x)
    return networks.layer_norm(x, *given, axis=spatial_axes(x), eps=epsilon)


@rule("GroupNormalization")
def _group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    epsilon: float,
    num_groups: int,
    stash_type: Literal[1],
) -> Tensor:
    """Before opset 21, the scale and the bias had one value for each group."""
    groups = widened(x).reshape(len(x), num_groups, -1)
    unit = networks.layer_norm(groups, eps=epsilon).reshape(len(x), scale.size, -1)
    return cast(unit * per_channel(scale, unit) + per_channel(bias, unit), x.dtype).reshape(x.shape)


@rule("LpNormalization")
def _unit_length(x: Tensor, *, axis: int, p: Literal[1, 2]) -> Tensor:
    wide = widened(x)
    norm = reductions.sum(abs(wide) ** p, axis, keepdims=True) ** (1 / p)
    return cast(where(norm == 0, 0, wide / norm), x.dtype)


@rule("LRN")
def _local_response(x: Tensor, *, alpha: float, beta: float, bias: float, size: int) -> Tensor:
    wide = widened(x)
    widths = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)]
    squares = padded(wide * wide, widths)
    first, *others = (sliced(squares, 1, k, k + x.shape[1]) for k in range(size))
    return cast(wide / (bias + alpha / size * sum(others, first)) ** beta, x.dtype)
