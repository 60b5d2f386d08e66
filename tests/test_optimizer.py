import numpy as np
import pytest
from cases import edges
from helpers import graph_for, normal

import knok_lab as kl
from knok_lab import f32


def ops_of(graph):
    return [node.op for node in graph.ir.nodes if node.op not in ("constant", "captured")]


@pytest.mark.parametrize(
    ("function", "left", "rule"),
    [
        (lambda x: (kl.exp(x), x)[1], [], "dead_code"),
        (lambda x: kl.exp(x) + kl.exp(x), ["exp", "add"], "common_subexpression"),
        (lambda x: x * (kl.ones(()) + 2), ["multiply"], "fold_constants"),
        (lambda x: -((-((x * 1 - 0) / 1)) ** 1), [], "remove_identity"),
        (lambda x: x[None].T.T[0], [], "merge_reshapes"),
        (lambda x: kl.outer(x, x).T.T, ["reshape", "broadcast", "multiply"], "merge_transposes"),
        (lambda x: x.astype(kl.f64).astype(f32), [], "merge_conversions"),
        (lambda x: kl.relu(x), ["less_equal", "select"], "inline"),
    ],
)
def test_rules(function, left, rule):
    x = edges(f32, None)
    graph = graph_for(function, x)
    assert set(ops_of(graph.optimize())) <= set(left) and rule in [s.rule for s in graph.steps]
    assert graph.optimize().reference(x).tobytes() == graph.reference(x).tobytes()


@pytest.mark.parametrize(
    "function", [lambda x: x * 0, lambda x: x - x, lambda x: x / x, lambda x: x + 0.0]
)
def test_identities_that_fail_for_nan_infinity_or_minus_zero_are_not_used(function):
    graph = graph_for(function, normal(3))
    assert ops_of(graph.optimize()) == ops_of(graph)


def test_batch_norm_and_scales_fold_into_constant_weights():
    kernel, dense = normal(3, 3, 2, 6), normal(6, 5)
    bias, mean, variance, gain, shift = (normal(6, seed=n) for n in range(5))

    @kl.graph
    def net(images: f32[2, 8, 8, 4]):
        h = kl.conv2d(images, kernel, groups=2) + bias
        h = kl.relu(kl.batch_norm(h, mean, variance**2, gain, shift))
        return ((h @ dense) - mean[:5]) / np.sqrt(variance[:5] ** 2 + 1e-5) * gain[:5] * 2 + 1

    arithmetic = [op for op in ops_of(net.optimize()) if op not in ("reshape", "broadcast")]
    assert arithmetic == ["conv", "add", "less_equal", "select", "matmul", "add"]
    assert net.check().passed
    step = next(step for step in net.steps if step.rule == "fold_scale")
    assert {origin.op for origin in step.origins} >= {"conv2d", "batch_norm"}
    assert "conv" in [node.op for node in step.added]
    convolution = next(node for node in net.optimize().ir.nodes if node.op == "conv")
    assert "conv2d" in [origin.op for origin in (convolution.origin, *convolution.origin.merged)]


@pytest.mark.parametrize("scale", [0.0, np.inf, 1e38, 1e-38, normal(4, 1)], ids=str)
def test_a_scale_that_would_change_the_result_is_not_folded(scale):
    weights = normal(3, 4) * [[1], [10], [0.1]]
    graph = graph_for(lambda x: (x @ weights) * scale, normal(4, 3))
    assert "multiply" in ops_of(graph.optimize())


@pytest.mark.parametrize(
    "rounded",
    [
        lambda h: (h + 12582912) - 12582912,
        lambda h: (h + 0.5 + 12582912) - 12582912,
        lambda h: (h + 12582912) - (12582912 - 32768),
        lambda h: ((h + 12582912) - 12582912) * 0.1,
        lambda h: (h + 48) - 48,
    ],
)
def test_shifts_that_round_are_not_merged(rounded):
    x, weights = normal(16, 64), np.eye(64, dtype=np.float32) * 4
    graph = graph_for(lambda x: rounded(x @ weights), x)
    np.testing.assert_array_equal(graph(x), rounded(x @ weights))


def test_a_product_with_another_reader_is_not_computed_twice():
    weights = normal(3, 4)
    graph = graph_for(lambda x: ((h := x @ weights) * 2, h), normal(4, 3))
    assert ops_of(graph.optimize()).count("matmul") == 1


RULES = """
def double_by_adding(t):
    "Adding is no dearer than multiplying."
    if t.op == "multiply" and t.operands[1].number == 2:
        return t.operands[0] + t.operands[0]

def times_zero(t):
    if t.op == "multiply" and t.operands[1].number == 0:
        return zeros_like(t)

def relu_twice(t):
    if t.op == "relu" and t.operands[0].op == "relu":
        return t.operands[0]

def g(x: f32[4], y: f32[4]):
    return relu(relu(x * 2)) + y * 0
"""


def test_check_tells_a_sound_rule_from_an_unsound_one(notebook):
    notebook.graph(RULES)
    sound = notebook["g"].optimize(notebook["double_by_adding"], notebook["relu_twice"])
    assert sound.check().passed and ops_of(sound) == [
        "add",
        "less_equal",
        "select",
        "multiply",
        "add",
    ]
    assert repr(sound.steps[0]).splitlines() == [
        "double_by_adding at cell line 17",
        "  - %0: f32[4] = constant(value=2.0)",
        "  - %1: f32[4] = multiply(x, %0)",
        "  - return %1",
        "  + %0: f32[4] = add(x, x)",
        "  + return %0",
    ]
    report = sound.optimize(notebook["times_zero"]).check()
    assert not report.passed and "The rule times_zero is unsound with nan in y" in repr(report)
    assert report.faults[0].node.origin.span.text == "y * 0"
    assert "matched nothing" in repr(sound.optimize(lambda t: None).check())


def test_a_broken_rule_is_a_short_error():
    graph = graph_for(lambda x: x + 1, normal(3))
    with pytest.raises(kl.SourceError, match=r"the rule <lambda> replaced f32\[3\]"):
        graph.optimize(lambda t: t[0])
    with pytest.raises(kl.SourceError, match=r"IndexError(.|\n)*t.operands\[5\]"):
        graph.optimize(lambda t: t.operands[5])


def test_channels_stay_last_between_convolutions():
    kernel, bias, x = normal(3, 3, 4, 4), normal(4, 1, 1, seed=1), normal(2, 4, 6, 5)

    def conv(x):
        return kl.conv2d(x.transpose(0, 2, 3, 1), kernel, padding=1).transpose(0, 3, 1, 2)

    def model(x):
        h = kl.relu(conv(x) + bias)
        return kl.mean(kl.concat([conv(h) * h, h], axis=1), axis=(2, 3))

    graph = graph_for(model, x)
    assert [node.op for node in graph.optimize().ir.nodes].count("transpose") == 1
    assert graph.check(x).passed
