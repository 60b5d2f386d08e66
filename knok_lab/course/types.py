"""Lesson 1: types and graphs."""

from typing import Any

from knok_lab.course.exercises import evaluated, exercise, normal, require, require_close


@exercise("1.1")
def _broadcast_shape(shape: Any) -> None:
    require(isinstance(shape, tuple | list), "Give the sizes as a tuple, such as (2, 3).")
    require(len(shape) == 3, "The result has as many axes as the operand that has most.")
    expected = (normal(4, 1, 64) + normal(128, 1)).shape
    require(tuple(shape) == expected, "Line the shapes up at the right. A size of 1 stretches.")


@exercise("1.2")
def _centre(function: Any) -> None:
    for x in (normal(128, 256), normal(16, 16)):
        hint = "Each row's mean must go back to its own row. Try keepdims."
        require_close(evaluated(function, x=x), x - x.mean(1, keepdims=True), hint)


@exercise("1.3")
def _scores(function: Any) -> None:
    q, k = normal(4, 128, 64), normal(4, 128, 64, seed=1)
    hint = "Entry [h, i, j] is query i times key j, over 8. Only the last two axes of k swap."
    require_close(evaluated(function, q=q, k=k), q @ k.mT / 8, hint)


@exercise("1.4")
def _split_heads(function: Any) -> None:
    x = normal(128, 256)
    hint = "Head h is columns 64h to 64h + 63. A reshape never moves data; a transpose does."
    require_close(evaluated(function, x=x), x.reshape(128, 4, 64).swapaxes(0, 1), hint)
