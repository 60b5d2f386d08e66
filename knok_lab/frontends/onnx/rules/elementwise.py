"""Ops that work on each element alone."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

from knok_lab.frontends.onnx.rules.table import Either, Known, Typed, rule
from knok_lab.frontends.truncation import quotient
from knok_lab.ir.errors import SourceError
from knok_lab.ir.types import DType, boolean, f64
from knok_lab.language.operands import cast, constant, floats, widened
from knok_lab.language.ops import OPS, elementwise
from knok_lab.language.ops.elementwise import clip, exp, log1p, where
from knok_lab.language.ops.networks import gelu
from knok_lab.language.tensor import Tensor
from knok_lab.primitives.formulas import FORMULAS

_UNARY = {
    **{name: name.lower() for name in ("Abs", "Ceil", "Cos", "Erf", "Exp", "Expm1", "Floor")},
    **{name: name.lower() for name in ("IsNaN", "Log1p", "Reciprocal", "Relu", "Sigmoid")},
    **{name: name.lower() for name in ("Sign", "Sin", "Sqrt", "Tan", "Tanh")},
    "BitwiseNot": "invert",
    "Neg": "negative",
    "Not": "logical_not",
    "Round": "rint",
}
_BINARY = {
    "Add": "add",
    "Sub": "subtract",
    "Mul": "multiply",
    "Equal": "equal",
    "Less": "less",
    "LessOrEqual": "less_equal",
    "Greater": "greater",
    "GreaterOrEqual": "greater_equal",
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Xor")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
}
_FOLDS = {"Max": "maximum", "Min": "minimum", "Sum": "add"}


def _unary(op: Callable[..., Any]) -> Any:
    return lambda x: op(x)


def _binary(op: Callable[..., Any]) -> Any:
    return lambda a, b: op(a, b)


def _fold(op: Callable[..., Any]) -> Any:
    return lambda first, *others: functools.reduce(op, others, first)


for _names, _adapt in ((_UNARY, _unary), (_BINARY, _binary), (_FOLDS, _fold)):
    for _name, _ours in _names.items():
        rule(_name)(_adapt(OPS[_ours]))
rule("Div")(quotient)


@rule("Mean")
def _mean(first: Tensor, *others: Tensor) -> Tensor:
    return cast(sum(map(widened, others), widened(first)) / (1 + len(others)), first.dtype)


@rule("Mod")
def _mod(a: Tensor, b: Tensor, *, fmod: Literal[0, 1]) -> Tensor:
    if not fmod:
        return a % b
    if a.dtype.kind == "int":
        return where(b == 0, 0, a - quotient(a, b) * b)
    rest = abs(a) % abs(b)
    return where(a > 0, rest, where(a < 0, -rest, a - rest))


@rule("Pow")
def _pow(base: Tensor, exponent: Tensor) -> Tensor:
    if base.dtype.kind == "int":
        common = base.dtype if exponent.dtype.kind == "int" else f64
    else:
        common = f64 if exponent.dtype is f64 else base.dtype.working
    return cast(cast(base, common) ** cast(exponent, common), base.dtype)


@rule("BitShift")
def _shift(x: Tensor, places: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    """A shift that is negative, or as long as the type, moves all the bits out."""
    bits = 8 * x.dtype.itemsize
    places = where((places < 0) | (places > bits), bits, places)
    # In three steps, since 2 to the power of the type's width does not fit in it.
    for part in (places // 3, (places + 1) // 3, (places + 2) // 3):
        factor = 2**part
        x = x * factor if direction == "LEFT" else x // factor
    return x


@rule("Where")
def _where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return where(condition, x, y)


@rule("Clip")
def _clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return clip(x, low, high)


@rule("IsInf")
def _is_infinite(x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    return (x == -math.inf) & bool(detect_negative) | (x == math.inf) & bool(detect_positive)


@rule("Cast")
def _cast(x: Tensor, *, to: DType, saturate: int, round_mode: str) -> Tensor:
    """The last two attributes matter only for 8-bit floats."""
    return cast(x, to)


@rule("CastLike")
def _cast_like(x: Tensor, model: Typed, *, saturate: int, round_mode: str) -> Tensor:
    return cast(x, model.dtype)


@rule("Identity")
def _identity(x: Either) -> Any:
    return x


@rule("Dropout", outputs=2)
def _dropout(
    x: Tensor, ratio: Either | None = None, training: Known | None = None, *, seed: int = 0
) -> tuple[Tensor, Tensor]:
    if training is not None and training.any():
        raise SourceError("Dropout in training mode is not supported", "Export it in eval mode.")
    return x, constant(True, boolean, x.shape)


@rule("Gelu")
def _gelu(x: Tensor, *, approximate: Literal["none", "tanh"]) -> Tensor:
    return gelu(x, approximate)


def _formula(name: str) -> Callable[[Callable[[Tensor], Tensor]], Callable[[Tensor], Tensor]]:
    """Registers a function of floats, to be computed in at least f32."""

    def register(formula: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        rule(name)(lambda x: cast(formula(widened(floats(x)[0])), x.dtype))
        return formula

    return register


@_formula("Softplus")
def _softplus(x: Tensor) -> Tensor:
    """ONNX's own body overflows."""
    return where(x > 0, x, 0) + log1p(exp(where(x > 0, -x, x)))


for _name, _function in FORMULAS.items():
    _formula(_name.capitalize())(functools.partial(_function, elementwise))
