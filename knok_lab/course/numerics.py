"""Lesson 7: numerics and gradients."""

from typing import Any

import numpy as np

from knok_lab.course.exercises import evaluated, exercise, normal, require, require_close, traced


@exercise("7.1")
def _stable_log_softmax(function: Any) -> None:
    x = np.array([[1, 2, 3], [1000, 0, -1000], [-500, -501, -502]], np.float32)
    graph = traced(function, x=x)
    built_in = {"softmax", "log_softmax", "logsumexp"} & {n.origin.op for n in graph.ir.nodes}
    require(not built_in, "Write it with exp, log, max and sum.")
    result, shifted = graph.reference(x), x - x.max(1, keepdims=True)
    hint = "Shift each row by its own maximum, and take the log only of the sum."
    require(np.isfinite(result).all(), f"For {x[1:].tolist()} it is not finite. {hint}")
    require_close(result, shifted - np.log(np.exp(shifted).sum(1, keepdims=True)), hint)


@exercise("7.2")
def _planted_fault(function: Any) -> None:
    hints = {
        0: "It must still be a layer norm, with 1e-5 added to the variance.",
        3000: "It fails when a row's mean is 3000. Which subtraction has two nearly equal sides?",
    }
    for offset, hint in hints.items():
        wide = (x := normal(8, 256) + offset).astype(np.float64)
        expected = (wide - wide.mean(1, keepdims=True)) / np.sqrt(wide.var(1, keepdims=True) + 1e-5)
        require_close(evaluated(function, x=x), expected, hint, 2e-3)


@exercise("7.3")
def _backward(function: Any) -> None:
    x, w, dy = normal(3, 4), normal(4, 5, seed=1), normal(3, 5, seed=2)
    results = evaluated(function, x=x, w=w, dy=dy)
    require(isinstance(results, tuple) and len(results) == 2, "Return the pair dx, dw.")
    passed = dy * (x @ w > 0)
    for name, result, expected in zip(
        ("dx", "dw"), results, (passed @ w.T, x.T @ passed), strict=True
    ):
        hint = f"For {name}: relu passes dy on only where x @ w is positive. Then match the shapes."
        require_close(result, expected, hint)
