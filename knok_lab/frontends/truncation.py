"""Integer division as C, Rust and ONNX have it."""

from knok_lab.language.operands import Operand, cast, numbers
from knok_lab.language.tensor import Tensor


def quotient(dividend: Operand, divisor: Operand) -> Tensor:
    """`/`, which for integers rounds toward zero. An integer divided by 0 gives 0."""
    a, b = numbers(dividend, divisor)
    if a.dtype.kind == "float":
        return a / b
    if a.dtype.is_unsigned:
        return a // b
    return a // b + cast((a % b != 0) & ((a < 0) ^ (b < 0)), a.dtype)
