"""Lesson 2: rewrites."""

from typing import Any

import numpy as np

from knok_lab.course.exercises import exercise, normal, require, traced
from knok_lab.language.ops import OPS


def _divisions_left(rule: Any, divisor: float) -> int:
    x = normal(1000)
    graph = traced(lambda x: x / divisor, x=x).optimize(rule)
    hint = (
        f"With your rule, x / {divisor} changes in its last bits. Is 1 / {divisor} exact in binary?"
    )
    require(np.array_equal(graph.reference(x), x / np.float32(divisor)), hint)
    return sum(node.op == "divide" for node in graph.ir.nodes)


@exercise("2.1")
def _multiply_for_divide(rule: Any) -> None:
    for divisor in (8, 0.25, 3, 10):
        is_left = _divisions_left(rule, divisor) and divisor in (8, 0.25)
        require(
            not is_left,
            f"x / {divisor} is still a division. Look at t.op and t.operands[1].number.",
        )
    x = normal(4)
    graph = traced(lambda x, y: x / y + x * 8, x=x, y=x).optimize(rule)
    require(np.array_equal(graph.reference(x, x), 1 + x * 8), "Leave x / y and x * 8 as they are.")


@exercise("2.2")
def _break_relu(number: Any) -> None:
    x = np.float32(number)
    before, after = OPS["relu"](x), OPS["where"](x > 0, x, np.float32(0))
    hint = f"Both give {before}. For which value are x > 0 and x <= 0 both false?"
    require(not np.array_equal(before, after, equal_nan=True), hint)


@exercise("2.3")
def _break_association(numbers: Any) -> None:
    a, b, c = np.asarray(numbers, np.float32)
    require(np.isfinite([a, b, c]).all(), "Use three finite numbers.")
    hint = f"Both give {(a + b) + c}. f32 keeps about seven digits: let two large numbers cancel."
    require((a + b) + c != a + (b + c), hint)
