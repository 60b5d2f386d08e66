"""Lesson 3: ops as loops."""

from typing import Any

from knok_lab.course.exercises import exercise, normal, require, require_close
from knok_lab.frontends.importing import from_mlir
from knok_lab.ir.types import Array


def _run(text: str, *arrays: Array) -> Any:
    require("?" not in text, "Replace each ? with a loop's name, or with a kind of loop.")
    require("linalg.generic" in text, "Write it as a linalg.generic.")
    return from_mlir(text)(*arrays)


@exercise("3.1")
def _matmul(text: Any) -> None:
    a, b = normal(8, 8), normal(8, 8, seed=1)
    hint = "In Python the body is c[i, j] += a[i, k] * b[k, j]. Which loop is missing from c?"
    require_close(_run(text, a, b), a @ b, hint)


@exercise("3.2")
def _scores(text: Any) -> None:
    q, k = normal(2, 8, 8), normal(2, 8, 8, seed=1)
    hint = "The body is s[h, i, j] += q[h, i, d] * k[h, j, d]. No transpose is needed."
    require_close(_run(text, q, k), q @ k.mT, hint)
