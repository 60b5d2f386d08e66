"""Lesson 6: tiling and vectors."""

import itertools
from typing import Any

import numpy as np

from knok_lab.course.exercises import exercise, normal, require, require_close


@exercise("6.1")
def _tiled_product(function: Any) -> None:
    sizes: list[int] = []

    class Watched(np.ndarray):
        def __matmul__(self, other: Any) -> Any:
            sizes.extend((*self.shape, *other.shape))
            return np.asarray(self) @ np.asarray(other)

    for rows, terms, columns, tile in ((8, 8, 8, 4), (10, 7, 9, 4)):
        a, b = normal(rows, terms), normal(terms, columns, seed=1)
        hint = "Add up a[i:i+t, k:k+t] @ b[k:k+t, j:j+t] over k. The last tiles may be short."
        require_close(function(a.view(Watched), b.view(Watched), tile), a @ b, hint)
        require(sizes and max(sizes) <= tile, "Use @, but only on pieces of at most tile by tile.")


def _loads(rows: int, vectors: int) -> float:
    return (rows + vectors) / (rows * vectors)


@exercise("6.2")
def _best_block(block: Any) -> None:
    def registers(rows: int, vectors: int) -> int:
        return rows * vectors + vectors + 1

    rows, vectors = block
    require(min(block) >= 1, "Give (rows, vectors), each at least 1.")
    needed = registers(rows, vectors)
    require(needed <= 16, f"That needs {needed} registers, so some sums would spill to memory.")
    fitting = (
        block for block in itertools.product(range(1, 16), repeat=2) if registers(*block) <= 16
    )
    hint = (
        f"That fits, with {_loads(rows, vectors):.2f} loads per multiply-add. Try a squarer block."
    )
    require(_loads(rows, vectors) <= min(itertools.starmap(_loads, fitting)), hint)
