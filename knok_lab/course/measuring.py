"""Lesson 4: measuring."""

import itertools
import math
import numbers
import time
from typing import Any

from knok_lab.course.exercises import exercise, require

_USUAL, _DISTURBED = 0.002, 0.06  # seconds


def _is_near(answer: Any, expected: float) -> bool:
    require(isinstance(answer, numbers.Real), "Give a number in place of the dots.")
    return math.isclose(answer, expected, rel_tol=0.02)


@exercise("4.1")
def _time_a_call(timer: Any) -> None:
    turns = itertools.count()
    seconds = timer(lambda: time.sleep(_USUAL if next(turns) % 5 else _DISTURBED))
    require(isinstance(seconds, numbers.Real), "Return the seconds that one call takes.")
    hint = f"You report {seconds * 1e3:.2f} ms for a call that usually takes 2."
    require(seconds > _USUAL / 2, f"{hint} Give seconds, for one call.")
    require(seconds < 6 * _USUAL, f"{hint} The first call, and some later ones, are slow.")


@exercise("4.2")
def _intensity(function: Any) -> None:
    for m, k, n in ((128, 256, 1024), (1, 256, 64)):
        flops, moved, answer = 2 * m * k * n, 4 * (m * k + k * n + m * n), function(m, k, n)
        require(not _is_near(answer, flops / moved / 2), "A term is a multiply and an add.")
        require(not _is_near(answer, flops / moved * 4), "An f32 has four bytes.")
        require(_is_near(answer, flops / moved), "Count both operands and the result once each.")


@exercise("4.3")
def _predict(seconds: Any) -> None:
    computing, moving = 2 * 4096**2 / 100e9, 4 * (4096**2 + 2 * 4096) / 20e9
    require(not _is_near(seconds, computing), "That is the arithmetic. How long do the bytes take?")
    require(not _is_near(seconds, computing + moving), "The two overlap, so do not add them.")
    require(
        _is_near(seconds, moving), "Take the larger of FLOPs over rate and bytes over bandwidth."
    )
