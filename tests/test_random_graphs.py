"""EXAMPLES=5000 searches for longer, and with other graphs each time."""

import os

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from random_graphs import arguments_for, build, random_source, with_gradient

import knok_lab as kl

SEARCH = settings(
    max_examples=int(os.environ.get("EXAMPLES", 60)),
    derandomize="EXAMPLES" not in os.environ,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
TYPES = st.sampled_from([kl.f32, kl.f32, kl.f32, kl.f64, kl.f16, kl.bf16])
SOURCES = st.builds(random_source, st.randoms(use_true_random=True), TYPES)


@SEARCH
@given(SOURCES)
def test_the_reference_the_optimized_graph_and_the_compiled_code_agree(source):
    graph = build(source)
    arguments = arguments_for(graph)
    before = [array.tobytes() for array in arguments]
    report = graph.check(*arguments)
    assert report.passed, f"{source}\n{report}"
    assert [array.tobytes() for array in arguments] == before


@settings(SEARCH, max_examples=SEARCH.max_examples // 3)
@given(SOURCES)
def test_gradient_graphs_agree_too(source):
    graph = build(with_gradient(source))
    report = graph.check(*arguments_for(graph))
    assert report.passed, f"{source}\n{report}"
