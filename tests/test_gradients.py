"""Gradients against finite differences in f64."""

import itertools

import cases
import numpy as np
import pytest
from helpers import graph_for, normal, program_of
from scipy import special

import knok_lab as kl
from knok_lab import f32, f64
from knok_lab.primitives import PRIMITIVES
from knok_lab.transforms.derivatives import DERIVATIVES, FLAT

STEP = 1e-6


def slope(function, arrays, directions):
    """By central differences."""
    ahead, behind = (
        function(
            *(
                x if d is None else x + sign * STEP * d
                for x, d in zip(arrays, directions, strict=True)
            )
        )
        for sign in (1, -1)
    )
    return (ahead - behind) / (2 * STEP)


def smooth_inputs(item):
    """The case's inputs, with edge values replaced by ones where every op is smooth."""
    generator = np.random.default_rng(1)
    pairs = zip(item.inputs, item.arrays(f64), strict=True)
    return [
        generator.uniform(0.2, 1.4, x.shape) if callable(given) and x.dtype.kind == "f" else x
        for given, x in pairs
    ]


def loss_of(item):
    def loss(*xs):
        y = item.function(kl, *xs).astype(f64)
        return kl.sum(kl.sin(y / 4) * normal(*y.shape, dtype=np.float64))

    return loss


def differentiable(family):
    members = (item for item in cases.CASES if item.family == family)
    return [m for m in members if {f32, f64} & set(m.dtypes) and m.name != "stop_gradient"]


@pytest.mark.parametrize("family", dict.fromkeys(item.family for item in cases.CASES))
def test_first_and_second_derivatives_of_every_op(family):
    members = differentiable(family)
    inputs = list(map(smooth_inputs, members))
    failures, graphs = [], []
    for item, arrays in zip(members, inputs, strict=True):
        loss = graph_for(loss_of(item), *arrays)
        wrt = tuple(k for k, x in enumerate(arrays) if x.dtype.kind == "f")
        ways = [
            normal(*x.shape, seed=k, dtype="f8") if k in wrt else None for k, x in enumerate(arrays)
        ]
        graphs.append(first := kl.grad(loss, wrt))

        def along(*xs, first=first, wrt=wrt, ways=ways):
            return sum(kl.sum(g * ways[k]) for k, g in zip(wrt, first(*xs), strict=True))

        directional = graph_for(along, *arrays)
        for order, (outer, gradient) in enumerate(
            [(loss, first), (directional, kl.grad(directional, wrt))], 1
        ):
            found = sum(
                np.sum(g * ways[k]) for k, g in zip(wrt, gradient.reference(*arrays), strict=True)
            )
            expected = slope(outer.reference, arrays, ways)
            if not abs(found - expected) <= 1e-5 * max(1, abs(expected)):
                failures.append(f"{item.name}, order {order}: {found} against {expected}")
    assert not failures, "\n".join(failures)

    def together(*tensors):
        remaining = iter(tensors)
        return tuple(
            g(*itertools.islice(remaining, len(x))) for g, x in zip(graphs, inputs, strict=True)
        )

    arrays = [array for given in inputs for array in given]
    report = graph_for(together, *arrays).check(*arrays)
    assert report.passed, report


def test_every_primitive_has_a_derivative_or_is_flat():
    assert {*DERIVATIVES} ^ {*FLAT} == {*PRIMITIVES}


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (kl.prod, [2, 0, 3], [0, 6, 0]),
        (kl.max, [1, 3, 3], [0, 0.5, 0.5]),
        (lambda x: kl.maximum(x, 1).sum(), [0, 1, 2], [0, 0.5, 1]),
        (lambda x: (kl.relu(x) + abs(x)).sum(), [-1, 0, 1], [-1, 0, 2]),
        (lambda x: (x**0 + x**2 + x**x).sum(), [1], [3]),
        (lambda x: kl.sigmoid(x).sum(), [-1000, 0, 1000], [0, 0.25, 0]),
        (lambda x: kl.cross_entropy(x, 0), [1000, 1000, -np.inf], [-0.5, 0.5, 0]),
        (lambda x: (x * kl.stop_gradient(x)).sum(), [3], [3]),
        (lambda x: kl.ones(()), [3, 4], [0, 0]),
    ],
)
def test_gradients_at_kinks_zeros_and_extremes(function, x, expected):
    gradient = kl.grad(graph_for(function, np.float32(x)))
    kl.assert_close(gradient(x), np.float32(expected))


@kl.graph
def loss(w: f32[3], b: f32, x: f32["B", 3]):
    errors = x @ w + b
    return kl.mean(errors**2)


def test_wrt_is_a_position_a_name_or_a_tuple_and_needs_no_size():
    arguments = [1, 0, 0], 1, [[1, 2, 3], [3, 2, 1]]
    assert kl.grad(loss)(*arguments).tolist() == [14, 12, 10]
    value, (for_b, for_w) = kl.value_and_grad(loss, wrt=("b", 0))(*arguments)
    assert (value, for_b, for_w.tolist()) == (10, 6, [14, 12, 10])
    assert kl.grad(kl.grad(loss, "b"), "b")(*arguments) == 2


def test_inside_a_cell_of_graphs_and_of_helpers(notebook):
    notebook.graph("""
def cube(x: f32):
    return x**3

curvature = grad(grad(cube))

def g(x: f32, scale: f32):
    def scaled(pair):
        return scale * pair[0] * cube(pair[1])

    return grad(cube)(x), value_and_grad(scaled)((x, x)), grad(grad(lambda y: x * sin(y)))(x)""")
    assert notebook["curvature"](2) == 12
    first, (value, (for_first, for_second)), second = notebook["g"](2, 10)
    assert (first, value, for_first, for_second) == (12, 160, 80, 240)
    assert second == pytest.approx(-2 * np.sin(2))


def test_through_a_function_that_is_not_inlined():
    @kl.graph(inline=False)
    def layer(x: f64[3], w: f64[3, 3]):
        return kl.tanh(x @ w)

    @kl.graph
    def deep(x: f64[3], w: f64[3, 3]):
        return layer(layer(layer(x, w), w), w).sum()

    arrays, way = [normal(3, dtype="f8"), normal(3, 3, dtype="f8")], normal(3, 3, seed=1)
    gradient = kl.grad(deep, (0, 1))
    assert np.sum(gradient(*arrays)[1] * way) == pytest.approx(slope(deep, arrays, [None, way]))
    assert gradient.mlir().count("func.func private") == 2


def test_backward_nodes_are_set_apart_and_tied_to_their_lines():
    gradient = kl.grad(loss).specialize(B=2)
    backward = [node.origin for node in gradient.ir.nodes if node.origin.is_backward]
    assert {origin.span.text for origin in backward} >= {"x @ w", "errors**2"}
    svg = gradient.job({}, {}).draw().svg
    line = next(origin.span.line for origin in backward if origin.op == "matmul")
    assert "node backward" in svg and f"∂ matmul, line {line}" in svg
    assert gradient.values([1, 0, 0], 1, [[1, 2, 3], [3, 2, 1]])["d_errors"].tolist() == [2, 4]


def attention_by_hand(q, k, v, bias):
    weights = kl.exp(q @ k.mT / 4 + bias)
    return weights / weights.sum(-1, keepdims=True) @ v


ATTENTIONS = {
    "causal": (lambda q, k, v, bias: kl.attention(q, k, v, causal=True), 1),
    "with a learnt bias": (kl.attention, 0),
    "by hand": (attention_by_hand, 0),
}


@pytest.mark.parametrize("name", ATTENTIONS)
@pytest.mark.parametrize(("queries", "values"), [(2560, (3, 2300, 8)), (2601, (2300, 8))])
def test_the_gradient_of_long_attention_does_not_keep_its_scores(name, queries, values):
    function, is_causal = ATTENTIONS[name]
    shapes = (3, queries, 16), (3, 2300, 16), values, (3, 1, 2300), (3, queries, 8)
    *arrays, seed = (normal(*shape, seed=seed) for seed, shape in enumerate(shapes))
    gradient = kl.grad(lambda xs: (function(*xs) * seed).sum())
    graph = graph_for(lambda *xs: gradient(xs), *arrays)

    q, k, v, bias = map(np.float64, arrays)
    scores = q @ k.mT / 4
    scores = np.where(np.tri(queries, 2300), scores, -np.inf) if is_causal else scores + bias
    weights, d_weights = special.softmax(scores, -1), seed @ v.mT
    d_scores = weights * (d_weights - (weights * d_weights).sum(-1, keepdims=True))
    d_bias = d_scores.sum(1, keepdims=True) * (not is_causal)
    d_v = (weights.mT @ seed).reshape(-1, *values).sum(0)
    expected = d_scores @ k / 4, d_scores.mT @ q / 4, d_v, d_bias
    for result, wanted in zip(graph(*arrays), expected, strict=True):
        kl.assert_close(result, wanted, rtol=1e-4, atol=2e-5)
    assert program_of(graph).plan.schedule.arena_bytes < scores.size * 4 / 2
