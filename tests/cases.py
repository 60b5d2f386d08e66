"""One table of cases. Each gives an op an expectation that owes nothing to knok-lab.

A case's function takes a namespace first. Unless the case has an `expect` of its own, the
expectation is that same function on NumPy, with floats as float64.
"""

import itertools
import zlib
from dataclasses import dataclass

import numpy as np
import oracles
from helpers import graph_for
from scipy import special

import knok_lab as kl

FLOATS = (kl.f16, kl.bf16, kl.f32, kl.f64)
INTEGERS = (kl.i32, kl.i64)
NUMBERS = FLOATS + INTEGERS
BITS = (kl.bool, *INTEGERS)
ALL = (kl.bool, *NUMBERS)
SOME = (kl.bool, kl.i64, kl.bf16, kl.f32)  # for ops that only move elements: one of each width

_FLOAT_EDGES = [0.0, -0.0, 1, -1, 1e-30, -1e-30, 1e-3, 0.1, 0.5, -0.5, 0.8, 1.1, 1.5, -1.5, 2, -2]
_FLOAT_EDGES += [2.5, 3, -3, 7, 20, -20, 80, 100, -100, 1000, 1e6, 1e10, np.inf, -np.inf, np.nan]


def _edges(dtype):
    if dtype is kl.bool:
        return np.array([False, True])
    if dtype in INTEGERS:
        low, high = dtype.limits
        return np.array([0, 1, -1, 2, -2, 3, -7, 10, 1000, low, low + 1, high], dtype.dtype)
    with np.errstate(over="ignore"):
        return np.array(_FLOAT_EDGES).astype(dtype.dtype)


def edges(dtype, _):
    return _edges(dtype)


def left_edges(dtype, _):
    """With `right_edges`, every pair of edge values."""
    return np.repeat(_edges(dtype), len(_edges(dtype)))


def right_edges(dtype, _):
    return np.tile(_edges(dtype), len(_edges(dtype)))


def edge_rows(dtype, _):
    """Rows that hold each pair of edge values twice, for ties and NaN in reductions."""
    return np.stack([left_edges(dtype, _), right_edges(dtype, _)] * 2, axis=1)


def extreme_rows(dtype, _):
    values = (1000, -1000, 3, np.inf, -np.inf, np.nan)
    return np.array(list(itertools.product(values, repeat=2))).astype(dtype.dtype)


def indices(low, high, *shape, dtype=np.int32):
    return lambda _, generator: generator.integers(low, high, shape).astype(dtype)


def mask(*shape):
    return lambda _, generator: generator.random(shape) < 0.6


def _random(shape, dtype, generator):
    if dtype.kind == "float":
        return np.asarray(generator.standard_normal(shape)).astype(dtype.dtype)
    low, high = (0, 2) if dtype is kl.bool else (-9, 10)
    return np.asarray(generator.integers(low, high, shape)).astype(dtype.dtype)


@dataclass(frozen=True)
class Case:
    family: str
    name: str
    function: object
    inputs: tuple  # shapes, or functions of a type and a generator
    dtypes: tuple
    expect: object
    exactness: str  # "exact", "ulps" (relative), or "sum" (relative to the result's scale)

    def arrays(self, dtype):
        generator = np.random.default_rng(zlib.crc32(self.name.encode()))
        return [
            given(dtype, generator) if callable(given) else _random(given, dtype, generator)
            for given in self.inputs
        ]

    def expected(self, arrays):
        wide = [x.astype(np.float64) if _is_float(x) else x for x in arrays]
        with np.errstate(all="ignore"):
            return np.asarray(self.expect(*wide) if self.expect else self.function(np, *wide))


def _is_float(array):
    return array.dtype.kind not in "biu"


CASES = []


def family(title, default_dtypes, default_exactness):
    def add(name, function, *inputs, dtypes=default_dtypes, expect=None, check=default_exactness):
        function = function or (lambda m, *xs: getattr(m, name)(*xs))
        CASES.append(Case(title, name, function, inputs, dtypes, expect, check))

    return add


case = family("unary", FLOATS, "ulps")
for name in [
    "sqrt",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "sin",
    "cos",
    "tan",
    "tanh",
    "reciprocal",
]:
    case(name, None, edges)
case("copy", None, edges, check="exact")
case("rsqrt", None, edges, expect=lambda x: 1 / np.sqrt(x))
case("erf", None, edges, expect=special.erf)
case("rint", None, edges, check="exact")
case("square", None, edges, dtypes=NUMBERS)
for name in ["negative", "positive", "sign", "round"]:
    case(name, None, edges, dtypes=NUMBERS, check="exact")
for name in ["abs", "floor", "ceil", "isnan", "isinf", "isfinite", "logical_not"]:
    case(name, None, edges, dtypes=ALL, check="exact")
case("invert", lambda m, x: ~x, edges, dtypes=BITS)
case("stop_gradient", None, edges, expect=lambda x: x, dtypes=(kl.f32,))
case("round to places", lambda m, x: m.round(x, 1), (9,))
case("round to tens", lambda m, x: m.round(x * 7, -1), (9,), dtypes=(kl.i32, kl.f64))
case("clip", lambda m, x: m.clip(x, -1, 2), edges, dtypes=NUMBERS)
case("clip above", lambda m, x: m.clip(x, None, 2), edges, dtypes=(kl.f32,))
for exponent in (0, 1, 2, 3, 7, 11):
    case(f"power {exponent}", lambda m, x, n=exponent: x**n, edges, dtypes=(kl.i32, kl.f32))
for exponent in (0.5, -1, -2, 1.5):
    case(f"power {exponent}", lambda m, x, n=exponent: x**n, edges, dtypes=(kl.f32,))

case = family("binary", NUMBERS, "ulps")
pairs = left_edges, right_edges
for name in ["add", "multiply", "maximum", "minimum"]:
    case(name, None, *pairs, dtypes=ALL)
for name in ["subtract", "floor_divide", "remainder"]:
    case(name, None, *pairs)
for name in ["divide", "power"]:
    case(name, None, *pairs, dtypes=FLOATS)
case("integer power", lambda m, a, b: a ** abs(b), (40,), (40,), dtypes=INTEGERS)
for name in ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]:
    case(name, None, *pairs, dtypes=ALL)
for name in ["bitwise_and", "bitwise_or", "bitwise_xor"]:
    case(name, None, *pairs, dtypes=BITS)
for name in ["logical_and", "logical_or", "logical_xor"]:
    case(name, None, *pairs, dtypes=SOME)
case("where", None, mask(5, 1), (3, 1, 7), (7,), dtypes=ALL, check="exact")
case("broadcasting", lambda m, a, b: a - b, (2, 1, 1, 3, 1, 5), (4, 1, 3, 1))
case("rank 0", lambda m, a, b: 2 - a * b, (), (), check="sum")
case("reflected", lambda m, x: 7 // x + 7 % x + 2 ** abs(x), (9,), dtypes=(kl.i64, kl.f64))

case = family("reductions", NUMBERS, "sum")
for name, axis in itertools.product(("sum", "max"), (None, 0, -1, (0, 2), ())):
    case(
        f"{name} {axis}",
        lambda m, x, f=name, a=axis: getattr(m, f)(x, axis=a),
        (3, 5, 7),
        dtypes=SOME,
    )
case("sum", lambda m, x: m.sum(x, 1, keepdims=True), (3, 37, 2), dtypes=ALL)
case("long sum", lambda m, x: m.sum(x, axis=(0, 2)), (3, 2, 2503), dtypes=FLOATS)
case("long leading sum", lambda m, x: m.sum(x, axis=0), (4099, 3), dtypes=(kl.f32,))
case("prod", lambda m, x: m.prod(x, axis=0), (5, 7), dtypes=ALL)
case("cumsum", lambda m, x: m.cumsum(x, axis=1), (3, 19, 2), dtypes=ALL)
case("flat cumsum", lambda m, x: m.cumsum(x), (3, 1001), dtypes=(kl.f32,))
for name in ["max", "min", "argmax", "argmin", "any", "all"]:
    case(name, lambda m, x, f=name: getattr(m, f)(x, axis=1), edge_rows, dtypes=ALL, check="exact")
case("flat argmax", lambda m, x: m.argmax(x, keepdims=True), (33, 67), dtypes=SOME)
case("leading argmin", lambda m, x: m.argmin(x, axis=0), (33, 67), dtypes=SOME)
case("ptp", lambda m, x: m.ptp(x, axis=0), (5, 3))
case("mean", lambda m, x: m.mean(x, axis=(0, -1)), (5, 3, 9), dtypes=FLOATS)
case("var", lambda m, x: m.var(x, axis=1, ddof=1), (5, 13), dtypes=FLOATS)
case("std", lambda m, x: m.std(x, keepdims=True), (5, 13), dtypes=FLOATS)
case(
    "logsumexp",
    lambda m, x: m.logsumexp(x, 1),
    (3, 19),
    dtypes=FLOATS,
    expect=lambda x: special.logsumexp(x, 1),
)
case(
    "logsumexp at extremes",
    lambda m, x: m.logsumexp(x, 1),
    extreme_rows,
    dtypes=FLOATS,
    check="ulps",
    expect=lambda x: special.logsumexp(x, 1),
)
case("empty sum", lambda m, x: m.sum(x, axis=0), (0, 3), dtypes=SOME)
case("empty prod", lambda m, x: m.prod(x), (0, 3), dtypes=SOME)
case("empty all", lambda m, x: m.all(x, axis=0), (0, 3), dtypes=SOME)
case("empty result", lambda m, x: m.max(x, axis=1), (0, 3), dtypes=SOME)

case = family("shapes", SOME, "exact")
case("reshape", lambda m, x: m.reshape(x, (3, -1, 1, 2)), (2, 1, 9), dtypes=ALL)
case("reshape to rank 0", lambda m, x: x.reshape(()), (1, 1))
case("flatten", lambda m, x: x.T.flatten(), (2, 3, 5))
case("broadcast_to", lambda m, x: m.broadcast_to(x, (2, 3, 5)), (3, 1), dtypes=ALL)
case("squeeze", lambda m, x: m.squeeze(x), (1, 3, 1))
case("expand_dims", lambda m, x: m.expand_dims(x, (0, -1)), (3, 2))
case("transpose", lambda m, x: m.transpose(x, (5, 0, 3, 1, -2, 2)), (2, 3, 1, 2, 3, 5), dtypes=ALL)
case("matrix_transpose", lambda m, x: x.mT, (2, 17, 33))
case("swapaxes", lambda m, x: m.swapaxes(x, 0, -1), (2, 3, 5))
case("moveaxis", lambda m, x: m.moveaxis(x, (0, 1), (-1, 0)), (2, 3, 5))
case("concatenate", lambda m, *xs: m.concatenate(xs, axis=1), (2, 3), (2, 0), (2, 5), dtypes=ALL)
case("leading concatenate", lambda m, *xs: m.concatenate(xs), (1, 3), (2, 3), dtypes=ALL)
case("stack", lambda m, *xs: m.stack(xs, axis=-1), (2, 3), (2, 3))
case("split", lambda m, x: m.split(x, 3, axis=1)[1], (2, 9))
case("split at", lambda m, x: m.split(x, [1, -2])[2], (7, 3))
case("tile", lambda m, x: m.tile(x, (2, 1, 3)), (3, 2))
case("repeat", lambda m, x: m.repeat(x, 3, axis=0), (3, 2))
case("repeat each", lambda m, x: m.repeat(x, [2, 0, 3], axis=1), (2, 3))
case("pad", lambda m, x: m.pad(x, ((1, 2), (0, 3)), constant_values=True), (3, 5), dtypes=ALL)
case("pad sides", lambda m, x: m.pad(x, 1, constant_values=(1, 2)), (3, 5), dtypes=(kl.f32,))
for mode in ("edge", "reflect", "symmetric", "wrap"):
    case(f"pad {mode}", lambda m, x, mode=mode: m.pad(x, (2, 4), mode), (3, 5), dtypes=(kl.f32,))
case("flip", lambda m, x: m.flip(x, (0, 2)), (3, 2, 5), dtypes=ALL)
case("roll", lambda m, x: m.roll(x, (2, -1), (0, 1)), (5, 3))
case("flat roll", lambda m, x: m.roll(x, 17), (5, 3))
case("tril", lambda m, x: m.tril(x, -1), (2, 5, 3))
case("triu", lambda m, x: m.triu(x, 1), (3, 5))

case = family("indexing", SOME, "exact")
case("index", lambda m, x: x[1:, ::-2, None, ...], (4, 7, 3), dtypes=ALL)
case("index row", lambda m, x: x[-1], (4, 7))
case("index element", lambda m, x: x[2, -3], (4, 7))
case("index nothing", lambda m, x: x[3:1], (4, 7))
case("index rows", lambda m, x, i: x[i], (5, 3), indices(-5, 5, 2, 7), dtypes=ALL)
case(
    "index pairs", lambda m, x, i, j: x[:, i, j], (2, 5, 3), indices(-5, 5, 4, 1), indices(0, 3, 6)
)
case("index apart", lambda m, x, i: x[1, :, i], (2, 5, 3), indices(0, 3, 4))
case("index by list", lambda m, x: x[..., [2, -1, 0]], (2, 5))
case("index by mask", lambda m, x: x[np.array([True, False, True])], (3, 5))
case("take", lambda m, x, i: m.take(x, i, axis=1), (2, 5, 3), indices(-5, 5, 4, dtype=np.int64))
case("take one", lambda m, x, i: m.take(x, i), (2, 5), indices(0, 10))
case(
    "take_along_axis",
    lambda m, x, i: m.take_along_axis(x, i, 1),
    (2, 5, 3),
    indices(-5, 5, 2, 4, 1),
)
for add, method in ((False, "set"), (True, "add")):
    settings = {"dtypes": ALL, "check": "sum" if add else "exact"}
    for title, key, shape in (("", np.s_[1:, ::-2], (3,)), (" element", np.s_[2, 1], ())):
        case(
            f"index_{method}{title}",
            lambda m, x, v, key=key, method=method: getattr(x.at[key], method)(v),
            (4, 5),
            shape,
            expect=lambda x, v, key=key, add=add: oracles.updated(x, key, v, add),
            **settings,
        )
    for title, place, shape in (
        ("rows", lambda i: i, (9, 5)),
        ("columns", lambda i: np.s_[1:, i], (9,)),
    ):
        case(
            f"index_{method} {title}",
            lambda m, x, i, v, place=place, method=method: getattr(x.at[place(i)], method)(v),
            (4, 5),
            indices(-4, 4, 9),
            shape,
            expect=lambda x, i, v, place=place, add=add: oracles.updated(x, place(i), v, add),
            **settings,
        )
case(
    "index_set mask",
    lambda m, x, keep: x.at[keep].set(True),
    (4, 5),
    mask(4),
    expect=lambda x, keep: oracles.updated(x, keep, 1),
)

case = family("linalg", (kl.i32, kl.f16, kl.f32), "sum")
case("matmul", None, (5, 37), (37, 3), dtypes=ALL)
for left, right in [((7,), (7,)), ((7,), (2, 7, 3)), ((2, 3, 7), (7,)), ((2, 1, 3, 7), (5, 7, 2))]:
    case(f"matmul {left} {right}", lambda m, a, b: a @ b, left, right)
case("empty matmul", lambda m, a, b: a @ b, (3, 0), (0, 2))
case("long matmul", lambda m, a, b: a @ b, (2, 9001), (9001, 3), dtypes=(kl.f32,))
case("dot", None, (2, 3, 5), (4, 5, 2))
case("vecdot", None, (2, 1, 5), (3, 5))
case("inner", None, (2, 5), (3, 5))
case("outer", None, (2, 2), (3,))
case("tensordot", lambda m, a, b: m.tensordot(a, b, ((2, 0), (0, 1))), (3, 2, 5), (5, 3, 4))
case("trace", lambda m, x: m.trace(x, 1), (4, 5, 2))
case("diagonal", lambda m, x: m.diagonal(x, -1, 2, 0), (4, 2, 5), dtypes=SOME, check="exact")
for subscripts, *shapes in [
    ("bhqd,bhkd->bhqk", (2, 3, 5, 4), (2, 3, 7, 4)),
    ("ij,jk,kl", (2, 3), (3, 5), (5, 4)),
    ("iij->j", (3, 3, 2)),
    ("...i,...i->...", (2, 1, 3), (4, 3)),
    ("ba,c", (2, 3), (4,)),
]:
    case(f"einsum {subscripts}", lambda m, *xs, s=subscripts: m.einsum(s, *xs), *shapes)

case = family("creation", SOME, "ulps")
for name in ("zeros", "ones"):
    case(name, lambda m, x, f=name: getattr(m, f)((2, 3), x.dtype), ())
    case(f"{name}_like", None, (2, 3))
case("full", lambda m, x: m.full((2, 3), x), ())
case("full_like", lambda m, x: m.full_like(x, 3), (2, 3), dtypes=NUMBERS)
case("arange", lambda m, x: m.arange(20, 3, -3, dtype=x.dtype), (), dtypes=NUMBERS)
case("float arange", lambda m, x: m.arange(0.5, 2, 0.25, dtype=x.dtype), (), dtypes=FLOATS)
case("linspace", lambda m, x: m.linspace(1, 7, 11, dtype=x.dtype), (), dtypes=NUMBERS)
case("eye", lambda m, x: m.eye(3, 5, 1, dtype=x.dtype), (), dtypes=ALL)
case("identity", lambda m, x: m.identity(3, x.dtype), ())
case("asarray", lambda m, x: m.asarray([[1, 2], [3, 4]], x.dtype) + x, (), dtypes=(kl.i32, kl.f32))
case("astype", lambda m, x: (x * 3).astype("int32"), (9,), dtypes=(kl.f64,))

case = family("networks", FLOATS, "sum")
case("relu", None, edges, dtypes=NUMBERS, expect=lambda x: np.maximum(x, 0), check="ulps")
case("sigmoid", None, edges, expect=special.expit, check="ulps")
case("silu", None, edges, expect=lambda x: x * special.expit(x), check="ulps")
case("gelu", None, (33,), expect=oracles.gelu)
case(
    "gelu by tanh",
    lambda m, x: m.gelu(x, approximate=True),
    (33,),
    expect=lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
)
case("softmax", None, edge_rows, expect=lambda x: special.softmax(x, -1))
case(
    "softmax down",
    lambda m, x: m.softmax(x, axis=0),
    (19, 3),
    expect=lambda x: special.softmax(x, 0),
)
case("log_softmax", None, (3, 19), expect=lambda x: special.log_softmax(x, -1))
case("layer_norm", None, (3, 19), (19,), (19,), expect=oracles.layer_norm)
case(
    "rms_norm",
    None,
    (3, 19),
    (19,),
    expect=lambda x, w: x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 1e-5) * w,
)
case(
    "batch_norm",
    lambda m, x, mean, var, w, b: m.batch_norm(x, mean, abs(var), w, b),
    (3, 5),
    *[(5,)] * 4,
    expect=lambda x, mean, var, w, b: (x - mean) / np.sqrt(abs(var) + 1e-5) * w + b,
)
heads = (2, 5, 4), (2, 7, 4), (2, 7, 3)
case("attention", None, *heads, expect=oracles.attention)
case(
    "attention, causal",
    lambda m, *xs: m.attention(*xs, causal=True, scale=0.3),
    *heads,
    expect=lambda *xs: oracles.attention(*xs, oracles.causal(5, 7), 0.3),
)
case(
    "attention, masked",
    lambda m, *xs: m.attention(*xs),
    *heads,
    mask(5, 7),
    dtypes=(kl.f32,),
    expect=lambda q, k, v, keep: oracles.attention(q, k, v, np.where(keep, 0, -np.inf)),
)
case(
    "attention, biased",
    lambda m, *xs: m.attention(*xs),
    *heads,
    (7,),
    dtypes=(kl.f32,),
    expect=oracles.attention,
)
case(
    "one_hot",
    lambda m, x, i: m.one_hot(i, 5, x.dtype),
    (),
    indices(0, 5, 2, 3),
    dtypes=SOME,
    expect=lambda x, i: np.eye(5, dtype=x.dtype)[i],
)
case("cross_entropy", None, (6, 5), indices(0, 5, 6), expect=lambda *xs: oracles.losses(*xs).mean())
case(
    "cross_entropy, soft",
    lambda m, x, p: m.cross_entropy(x, p, "none"),
    (6, 5),
    (6, 5),
    dtypes=(kl.f32,),
    expect=lambda x, p: -(p * special.log_softmax(x, -1)).sum(-1),
)

case = family("images", (kl.f32,), "sum")
case("conv2d", None, (2, 7, 6, 3), (3, 2, 3, 5), dtypes=NUMBERS, expect=oracles.conv2d)
for title, kernel, options in [
    ("strided", (3, 3, 4, 2), {"stride": (2, 3), "padding": ((1, 2), (0, 1))}),
    ("dilated", (2, 3, 4, 3), {"dilation": (3, 2)}),
    ("grouped", (3, 3, 2, 6), {"groups": 2, "stride": (2, 1)}),
    ("depthwise", (3, 3, 1, 4), {"groups": 4, "padding": ((1, 1), (1, 1))}),
    ("pointwise", (1, 1, 4, 5), {"stride": (2, 2)}),
]:
    case(
        f"conv2d {title}",
        lambda m, x, k, o=options: m.conv2d(x, k, **o),
        (2, 9, 8, 4),
        kernel,
        expect=lambda x, k, o=options: oracles.conv2d(x, k, **o),
    )
case(
    "conv2d same",
    lambda m, x, k: m.conv2d(x, k, 2, "same"),
    (1, 7, 6, 2),
    (3, 3, 2, 2),
    expect=lambda x, k: oracles.conv2d(x, k, (2, 2), ((1, 1), (0, 1))),
)
case(
    "max_pool2d",
    None,
    (2, 7, 6, 3),
    dtypes=ALL,
    check="exact",
    expect=lambda x: oracles.pool(np.max, x, (2, 2), (2, 2)),
)
case(
    "max_pool2d padded",
    lambda m, x: m.max_pool2d(x, 3, 2, 1),
    (2, 7, 6, 3),
    expect=lambda x: oracles.pool(np.max, x, (3, 3), (2, 2), 1, -np.inf),
)
case(
    "avg_pool2d",
    lambda m, x: m.avg_pool2d(x, (3, 2), 1, 1),
    (2, 7, 6, 3),
    dtypes=FLOATS,
    expect=lambda x: oracles.pool(np.mean, x, (3, 2), (1, 1), 1),
)
case(
    "avg_pool2d inside",
    lambda m, x: m.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
    (2, 7, 6, 3),
    expect=lambda x: oracles.pool(np.nanmean, x, (3, 3), (2, 2), 1, np.nan),
)


case = family("control", (kl.f32, kl.f64), "sum")
for reverse in (False, True):
    case(
        f"scan {reverse}",
        lambda m, h, xs, w, r=reverse: m.scan(
            lambda h, x: (m.tanh(h @ w + x), h * x), h, xs, reverse=r
        )[1],
        (3,),
        (6, 3),
        (3, 3),
        expect=lambda h, xs, w, r=reverse: oracles.recurrence(h, xs, w, r),
    )
case(
    "scan of sums",
    lambda m, xs: m.scan(lambda t, x: (t + x, t + x), xs[0], xs[1:])[1],
    (6, 3),
    dtypes=(kl.bool, kl.i32, kl.f32),
    expect=lambda xs: np.cumsum(xs, 0, dtype=xs.dtype)[1:],
)
case(
    "fori_loop",
    lambda m, x: m.fori_loop(1, 5, lambda i, y: y.at[i].add(y[i - 1] * x[i]), x),
    (5, 2),
    expect=oracles.running_update,
)
for flip in (1, -1):
    case(
        f"cond {flip}",
        lambda m, x, y, s=flip: m.cond(s * x[0] > 0, lambda: x * y, lambda: m.exp(y)),
        (3,),
        (3,),
        expect=lambda x, y, s=flip: x * y if s * x[0] > 0 else np.exp(y),
    )


def groups():
    """The cases by family and type. Each group is compiled as one module."""
    found = {}
    for item in CASES:
        for dtype in item.dtypes:
            found.setdefault((item.family, dtype), []).append(item)
    return found


def combined(members, dtype, target="cpu"):
    """One graph for all the cases, its arguments, and each case's own arguments."""
    inputs = [item.arrays(dtype) for item in members]

    def together(*tensors):
        remaining = iter(tensors)
        return tuple(i.function(kl, *itertools.islice(remaining, len(i.inputs))) for i in members)

    arrays = [array for given in inputs for array in given]
    return graph_for(together, *arrays, target=target), arrays, inputs


def supported(members, dtype, target):
    """The cases that the target does not refuse."""

    def is_accepted(item):
        try:
            combined([item], dtype, target)[0].job({}, {}).instance.program  # noqa: B018
        except kl.TargetError:
            return False
        return True

    return list(filter(is_accepted, members))


def expectation(item, dtype, expected):
    """The expected array in the result's type, with its relative and absolute tolerances."""
    if not _is_float(expected):
        return expected, 0, 0
    with np.errstate(all="ignore"):
        expected = expected.astype(dtype.dtype)
    if item.exactness == "exact":
        return expected, 0, 0
    # Subnormals count as zero, except in f16, where they are short of digits.
    atol = {kl.f16: 2.0**-24, kl.f64: 2.0**-1022}.get(dtype, 2.0**-126)
    if item.exactness == "sum":
        wide = expected.astype(np.float64)
        scale = float(np.abs(wide[np.isfinite(wide)]).max(initial=1))
        atol = scale * (dtype.eps if dtype.is_half else 16 * dtype.eps)
    return expected, dtype.eps * (1 if dtype.is_half else 6), atol


def problems(item, dtype, actual, expected):
    """What is wrong with a result, if anything."""
    expected, rtol, atol = expectation(item, dtype, expected)
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return f"got {actual.dtype}{actual.shape}, expected {expected.dtype}{expected.shape}"
    try:
        kl.assert_close(actual, expected, rtol=rtol, atol=atol)
    except AssertionError as error:
        return str(error)
    return None
