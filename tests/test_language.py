"""What a cell means. The first table has the expected values of knok's own examples."""

import numpy as np
import pytest
from helpers import normal

import knok_lab as kl
from knok_lab import f32

X, Y = [1, 2, 3, 4], [[1, 2], [3, 4]]
SOFT = [0.032058604, 0.08714432, 0.23688284, 0.6439143]
KNOK_EXAMPLES = [
    ("x + y", [X, [10, 20, 30, 40]], [11, 22, 33, 44]),
    ("((x - y) * 2.0) / 4.0", [[9, 10, 11, 12], X], [4, 4, 4, 4]),
    ("-x", [[1, -2, 3.5, -4.5]], [-1, 2, -3.5, 4.5]),
    ("relu(x)", [[-1, 2, -3, 4]], [0, 2, 0, 4]),
    ("matmul(x, y)", [Y, [[5, 6], [7, 8]]], [[19, 22], [43, 50]]),
    ("transpose(x)", [[[1, 2, 3], [4, 5, 6]]], [[1, 4], [2, 5], [3, 6]]),
    ("reshape(x, Tensor2[f32, 2, 2])", [X], Y),
    ("reshape(x, T1[f32, 4])", [Y], X),
    ("broadcast(x, Tensor1[f32, 4])", [[7]], [7, 7, 7, 7]),
    ("sum(x)", [X], [10]),
    ("sum(x)", [Y], [10]),
    ("reshape(x, (2, 2, 2))", [[1, 2, 3, 4, 5, 6, 7, 8]], [Y, [[5, 6], [7, 8]]]),
    ("reshape(x, f32[4])", [[[[[1], [2]], [[3], [4]]]]], X),
    ("exp(x)", [[0, 1, 2, 3]], [1, np.e, 7.389056, 20.085537]),
    ("log(x)", [[1, np.e, 4, 8]], [0, 1, 1.3862944, 2.0794415]),
    ("sqrt(x)", [[1, 4, 9, 16]], X),
    ("tanh(x)", [[0, 1, -1, 2]], [0, 0.7615942, -0.7615942, 0.9640276]),
    ("sigmoid(x)", [[0, 2, -2, 4]], [0.5, 0.880797, 0.11920292, 0.98201376]),
    ("softmax(x)", [X], SOFT),
    ("softmax(x)", [[1000, 1001, 1002, 1003]], SOFT),
    ("mean(x)", [X], [2.5]),
    ("argmax(x).astype(f32)", [[1, 10, 3, 4]], [1]),
    ("x @ y", [[[[1, 2, 3], [4, 5, 6]]], [[[7, 8], [9, 10], [11, 12]]]], [[[58, 64], [139, 154]]]),
    ("conv2d(x, y)", [[[[[1], [2]], [[3], [4]]]], [[[[2]]]]], [[[[2], [4]], [[6], [8]]]]),
]


def knok_type(values):
    return f"Tensor{np.ndim(values)}[f32, {', '.join(map(str, np.shape(values)))}]"


@pytest.mark.parametrize(("body", "arguments", "expected"), KNOK_EXAMPLES)
def test_knok_examples(notebook, body, arguments, expected):
    parameters = ", ".join(f"{n}: {knok_type(a)}" for n, a in zip("xy", arguments, strict=False))
    notebook.graph(f"def g({parameters}) -> {knok_type(expected)}:\n    return {body}")
    for run in (notebook["g"], notebook["g"].reference):
        kl.assert_close(run(*arguments), np.array(expected, np.float32))


def test_let_chain(notebook):
    notebook.graph("""
def chain(x: f32[4], y: f32[4]):
    sum = x + y
    shifted = sum - 1.0
    return relu(shifted)""")
    assert notebook["chain"]([1, 2, -3, 4], [1, -10, 10, -2]).tolist() == [1, 0, 6, 1]


def test_graphs_call_graphs_from_earlier_cells(notebook):
    notebook.graph("def layer(x: f32[4]):\n    return relu(x)")
    notebook.graph("""
def once(x: f32[4], y: f32[4]):
    return layer(x + y)

def twice(x: f32[4], y: f32[4]):
    return layer(once(x, y) - 2.0)""")
    arguments = [-1, 2, -3, 4], [0.5, 1, 10, -10]
    assert notebook["once"](*arguments).tolist() == [0, 3, 7, 0]
    assert notebook["twice"](*arguments).tolist() == [0, 1, 5, 0]


def test_the_decorator_gives_the_cells_ir(notebook):
    @kl.graph
    def layer(x: f32[2, 3], w: f32[3, 4]) -> f32[2, 4]:
        h = x @ w + 1
        return kl.softmax(h)

    notebook.graph("""
def layer(x: f32[2, 3], w: f32[3, 4]) -> f32[2, 4]:
    h = x @ w + 1
    return softmax(h)""")
    assert str(layer.ir) == str(notebook["layer"].ir)
    assert str(layer.ir).startswith("""graph layer(x: f32[2, 3], w: f32[3, 4]):
  %0: f32[2, 4] = matmul(x, w)
  %1: f32[2, 4] = constant(value=1.0)
  h: f32[2, 4] = add(%0, %1)
  %2: f32[2, 4] = call softmax(h)
  return %2
""")


def test_nodes_know_their_line_their_callers_and_their_name(notebook):
    notebook.graph("""def helper(x):
    return exp(x) + x
def g(x: f32[2]):
    größe = helper(x)
    return größe""")
    first, second = notebook["g"].ir.nodes
    assert [(span.line, span.text) for span in first.origin.path] == [
        (3, "exp(x)"),
        (5, "helper(x)"),
    ]
    assert (first.result.name, second.result.name) == (None, "größe")


def test_ops_do_not_leak_and_the_users_names_win(notebook):
    notebook.run("def relu(x): return x * 2")
    notebook.graph("def helper(x):\n    return relu(x)\ndef g(x: f32[2]):\n    return helper(x)")
    assert notebook["g"]([-1, 1]).tolist() == [-2, 2]
    assert "helper" in notebook and "f32" not in notebook and "exp" not in notebook


def test_pythons_builtins_keep_their_meaning_on_pythons_values(notebook):
    notebook.graph("""
facts = sum([1, 2]), max(1, 5), min([4, 3]), abs(-2), round(2.567, 1), pow(2, 3), bool(3), all([])
columns = sum(np.ones((2, 3)), axis=0)
def g(x: f32[2]):
    return sum(x * k for k in range(3))""")
    assert notebook["facts"] == (3, 5, 3, 2, 2.6, 8, True, True)
    assert notebook["columns"].tolist() == [2, 2, 2]
    assert notebook["g"]([1, 2]).tolist() == [3, 6]


def test_what_a_graph_reads_is_frozen_for_later_sizes_too(notebook):
    notebook.run("w = np.array([1.0, 2.0]); settings = {'scale': 3}")
    cell = "def g(x: f32['B', 2]):\n    return x * w * settings['scale']"
    notebook.graph(cell)
    notebook.run("w[:] = 0; settings['scale'] = 5")
    assert notebook["g"](np.ones((3, 2))).tolist() == [[3, 6]] * 3
    notebook.run("w += 1")
    notebook.graph(cell)
    assert notebook["g"](np.ones((1, 2))).tolist() == [[5, 5]]


def test_named_dimensions_follow_the_arguments():
    @kl.graph
    def g(x: f32["B", "N"], y: f32["N"]) -> f32["B"]:
        return x @ y

    for batch in (0, 1, 5):
        x, y = normal(batch, 3), normal(3)
        kl.assert_close(g(x, y), x @ y)
    with pytest.raises(kl.ArgumentError, match=r"y must be .* but got f32\[4\]\n.*N is 3"):
        g(x, normal(4))
    assert "tensor<32x7xf32>" in g.specialize(B=32, N=7).mlir()


def test_results_may_be_nested_tuples_and_graphs_need_no_parameters(notebook):
    notebook.graph("def g() -> (i64[2], (f32, bool)):\n    return arange(2), (1.5, True)")
    numbers, (half, truth) = notebook["g"]()
    assert (numbers.tolist(), half, truth) == ([0, 1], 1.5, True)


def test_numpy_code_traces_unchanged():
    def standardized(x):
        centred = x - np.mean(x, axis=1, keepdims=True)
        return np.where(x > 0, centred / np.sqrt(np.sum(centred**2, axis=1))[:, None], np.exp(x))

    @kl.graph
    def g(x: f32[3, 5]):
        return standardized(x) / np.sqrt(64)

    kl.assert_close(g(normal(3, 5)), standardized(normal(3, 5)) / 8)


def test_weights_are_in_neither_the_mlir_nor_the_ir():
    weights = normal(300, 300)

    @kl.graph
    def g(x: f32[1, 300]):
        return x @ weights

    assert len(g.mlir()) < 2000 and len(str(g.ir)) < 300
    kl.assert_close(g(np.eye(1, 300)), weights[:1])


def test_a_notebook_array_can_be_indexed_by_a_tensor(notebook):
    notebook.run("table = np.arange(10.0).reshape(5, 2)")
    notebook.graph("def g(ids: i32[2]):\n    return table[ids] + table[0]")
    assert notebook["g"]([4, -4]).tolist() == [[8, 10], [2, 4]]
