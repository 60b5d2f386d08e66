"""Lesson 5: fusion and memory."""

from dataclasses import replace
from typing import Any

from knok_lab.analysis.contest import footprint
from knok_lab.compiler.tuning import Choices
from knok_lab.course.exercises import exercise, normal, require, require_close, traced
from knok_lab.graphs import Graph
from knok_lab.language.ops import OPS
from knok_lab.runtime.memory import format_bytes


def _footprint(graph: Graph) -> tuple[int, int]:
    """On the schedule that the lesson states, which no cache's size affects."""
    instance, _ = graph.with_inputs((), {})
    return footprint(replace(instance, choices=Choices(packs=False, chains=False)))


@exercise("5.1")
def _kernel_count(count: Any) -> None:
    def three_layers(x: Any, w: Any, b: Any) -> Any:
        return OPS["tanh"](OPS["relu"](OPS["relu"](x @ w + b) @ w + b) @ w) * 2

    kernels, _ = _footprint(
        traced(three_layers, x=normal(128, 256), w=normal(256, 256), b=normal(256))
    )
    require(
        count <= kernels, "Too many. An elementwise op joins the kernel that makes its operand."
    )
    require(
        count == kernels,
        "Too few. A product needs whole rows of its operand, so it starts a kernel.",
    )


@exercise("5.2")
def _peak_bytes(count: Any) -> None:
    def feed_forward(x: Any, up: Any, down: Any) -> Any:
        return OPS["relu"](x @ up) @ down

    graph = traced(feed_forward, x=normal(512, 64), up=normal(64, 256), down=normal(256, 64))
    _, peak = _footprint(graph)
    require(count * 4 != peak, "That is the number of elements. Each has four bytes.")
    require(
        count <= peak, "Too many. Arguments do not count, and x @ up is not stored before relu."
    )
    require(count == peak, "Too few. The second kernel reads one tensor while it writes another.")


@exercise("5.3")
def _less_memory(function: Any) -> None:
    q, k, v = (normal(1024, 16, seed=seed) / 4 for seed in range(3))
    graph = traced(function, q=q, k=k, v=v)
    require_close(graph(q, k, v), q @ k.T @ v, "It must still equal (q @ k.T) @ v.", 1e-3)
    peak = _footprint(graph)[1]
    require(peak < 2**18, f"It needs {format_bytes(peak)}. Which product could come first?")
