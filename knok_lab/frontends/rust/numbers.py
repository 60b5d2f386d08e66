"""Rust's own numbers, which a graph computes with while it is traced."""

import math
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

_INTEGER_SUFFIX = re.compile(r"[iu](8|16|32|64|128|size)$")

CONSTANTS = {
    **{f"{type}::INFINITY": math.inf for type in ("f32", "f64")},
    **{f"{type}::NEG_INFINITY": -math.inf for type in ("f32", "f64")},
    "consts::PI": math.pi,
    "consts::E": math.e,
    "consts::SQRT_2": math.sqrt(2),
    "f32::EPSILON": 2.0**-23,
    "f64::EPSILON": 2.0**-52,
    "f32::MAX": float(np.finfo("f4").max),
    "f32::MIN": float(np.finfo("f4").min),
}
METHODS: dict[str, Callable[..., Any]] = {"sqrt": math.sqrt, "recip": lambda x: 1 / x}


def literal(text: str) -> int | float:
    digits = text.replace("_", "")
    if digits[:2] in ("0x", "0o", "0b"):
        return int(_INTEGER_SUFFIX.sub("", digits), 0)
    if (whole := _INTEGER_SUFFIX.sub("", digits)).isdecimal():
        return int(whole)
    return float(re.sub(r"f(32|64)$", "", digits))


def converted(number: float, type: str) -> int | float | None:
    """`number as type`, or None if that is not a number's type."""
    return (
        float(number)
        if type in ("f32", "f64")
        else int(number)
        if _INTEGER_SUFFIX.match(type)
        else None
    )


def _divide(a: Any, b: Any) -> Any:
    if isinstance(a, float) or isinstance(b, float):
        return a / b
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": lambda a, b: math.fmod(a, b) if isinstance(a, float) else a - _divide(a, b) * b,
}
