"""Lesson 8: GPUs."""

from typing import Any

import numpy as np

from knok_lab.course.exercises import exercise, normal, require, require_close, traced
from knok_lab.experiments.compare import compare
from knok_lab.language.ops import OPS

_SPEEDUP = 1.5


@exercise("8.1")
def _element_of_a_thread(function: Any) -> None:
    owned = [function(group, thread, 32, 100) for group in range(4) for thread in range(32)]
    require(... not in owned, "Return an index, or None for a thread with nothing to do.")
    indices = [index for index in owned if index is not None]
    require(max(indices, default=0) < 100, "100 is no multiple of 32. The spare threads get None.")
    require(sorted(indices) == list(range(100)), "Each element needs exactly one thread.")
    require(indices == list(range(100)), "Neighbouring threads should read neighbouring elements.")


def slow_attention(q: Any, k: Any, v: Any) -> Any:
    """As the lesson has it."""
    q, k, v = (x.astype("f64") for x in (q, k, v))
    scores = OPS["where"](np.tri(128, dtype=bool), q @ k.mT / 8, -np.inf)
    weights = np.e ** (scores - scores.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True) @ v).astype("f32")


@exercise("8.2")
def _faster_attention(function: Any) -> None:
    given = {name: normal(4, 128, 64, seed=seed) for seed, name in enumerate("qkv")}
    slow, graph = traced(slow_attention, **given), traced(function, **given)
    hint = "Query i must see keys 0 to i, with the scores divided by 8."
    require_close(graph(**given), slow.reference(**given), hint)
    loud = given | {"q": given["q"] * 100}
    require(np.isfinite(graph(**loud)).all(), "Large scores give NaN. Mask first, then shift.")
    speedup = compare(slow, graph, inputs=list(given.values()))[1].speedup
    hint = f"It is right, but {speedup:.1f} times as fast. Does it need f64, or a general power?"
    require(speedup >= _SPEEDUP, hint)
