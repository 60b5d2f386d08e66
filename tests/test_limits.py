"""Large graphs. How long they take is in benchmarks/."""

import gc
import re

import pytest

import knok_lab as kl
from knok_lab import f32, i32
from knok_lab.language import tracer


def test_doubling_stays_one_node_a_step():
    @kl.graph
    def g(x: f32[2]):
        for _ in range(100):
            x = x + x
        return x

    assert len(g.ir.nodes) == len(g.optimize().ir.nodes) == 100
    assert g.mlir().count("arith.addf") == 100
    assert g([1, 0]).tolist() == g.reference([1, 0]).tolist() == [2.0**100, 0]


def test_nothing_recurses_down_a_graph_100_000_deep():
    @kl.graph
    def deep(x: i32[2], step: i32[2]):
        for _ in range(100_000):
            x = x + step
        return x

    assert str(deep.ir).count("= add(") == 100_000
    assert deep.optimize().reference([0, 5], [1, 2]).tolist() == [100_000, 200_005]
    assert deep.mlir().count("arith.addi") == 100_000
    svg = deep.job({}, {}).draw().svg
    assert re.search(r">[\d,]+ × ", svg)
    del deep
    gc.collect()


def test_past_the_limit_the_loop_is_named(notebook):
    with pytest.raises(kl.LimitError, match=r"limit of 150,000 nodes\n.*for step in range"):
        notebook.graph("""def g(x: f32[2]):
    y = -x
    for step in range(10**9):
        y = y + x
    return y""")


def test_calls_count_as_their_bodies(notebook):
    levels = "".join(f"def g{n + 1}(x: f32[2]): return g{n}(g{n}(x))\n" for n in range(60))
    with pytest.raises(kl.LimitError, match=f"{tracer.MAX_NODES:,} nodes"):
        notebook.graph(f"def g0(x: f32[2]): return -x\n{levels}")
