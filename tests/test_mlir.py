from pathlib import Path

import numpy as np
import oracles
import pytest
from helpers import graph_for, normal
from scipy import special

import knok_lab as kl

JAX = Path(__file__).parent / "fixtures/attention.mlir"
LINALG = """// größe
func.func @product(%a: tensor<4x8xf32>, %b: tensor<8x2xf32>) -> tensor<4x2xf32> {
  %zero = arith.constant dense<0.0> : tensor<4x2xf32>
  %c = linalg.matmul ins(%a, %b : tensor<4x8xf32>, tensor<8x2xf32>)
                     outs(%zero : tensor<4x2xf32>) -> tensor<4x2xf32>
  return %c : tensor<4x2xf32>
}
func.func @twice(%x: tensor<?xi32>) -> tensor<?xi32> {
  %y = tosa.add %x, %x : (tensor<?xi32>, tensor<?xi32>) -> tensor<?xi32>
  return %y : tensor<?xi32>
}
"""
LOOK_UP = """func.func @look_up(%table: tensor<4xf32>, %places: tensor<2xi64>) -> tensor<2xf32> {
  %empty = tensor.empty() : tensor<2xf32>
  %found = linalg.map ins(%places : tensor<2xi64>) outs(%empty : tensor<2xf32>)
    (%place: i64, %old: f32) {
      %index = arith.index_cast %place : i64 to index
      %element = tensor.extract %table[%index] : tensor<4xf32>
      linalg.yield %element : f32
    }
  return %found : tensor<2xf32>
}"""


@pytest.mark.parametrize("target", ["cpu", "vmvx"])
def test_linalg(target):
    graph, a, b = kl.from_mlir(LINALG, "product", target=target), normal(4, 8), normal(8, 2)
    assert str(graph.definition.signature) == "product(a: f32[4, 8], b: f32[8, 2])"
    kl.assert_close(graph(a, b=b), a @ b)


def test_tosa_with_a_size_from_the_call():
    graph = kl.from_mlir(LINALG)
    assert graph([1, 2, 3]).tolist() == [2, 4, 6] and graph([7]).tolist() == [14]


def test_stablehlo_as_jax_prints_it_has_stages_a_profile_and_lines():
    graph, (q, k, v) = kl.from_mlir(JAX), (normal(16, 8, seed=seed) for seed in range(3))
    scores, count = graph(q, k, v, np.uint8(255))
    kl.assert_close(scores, special.softmax(q @ k.T, -1).clip(0) @ v, atol=1e-5)
    assert count.dtype == np.uint8 and count == 0
    assert "linalg.matmul" in graph.mlir() and "flow.dispatch" in graph.mlir("flow")
    lines = JAX.read_text().splitlines()
    products = {n for n, line in enumerate(lines, 1) if "stablehlo.dot_general" in line}
    kernels = [own for own in graph.profile().kernels if products & set(own.lines)]
    assert len(kernels) == 2 and all(own.flops >= 2 * 16 * 16 * 8 for own in kernels)
    assert graph.benchmark().reference is None
    for misuse in (graph.check, graph.optimize, lambda: kl.grad(graph)):
        with pytest.raises(kl.SourceError, match="no NumPy reference"):
            misuse()


@pytest.mark.parametrize(
    "change", [lambda t: t.replace("\n", "\r\n"), lambda t: "\ufeff" + t.replace("  ", "\t")]
)
def test_files_as_people_save_them(change, tmp_path):
    (path := tmp_path / "größe model.mlir").write_bytes(change(LINALG).encode())
    assert kl.from_mlir(str(path), "product").mlir() == kl.from_mlir(LINALG, "product").mlir()


def test_the_magic_says_that_nothing_was_checked(notebook, capsys):
    notebook.run("a = np.eye(4, 8)\nb = np.ones((8, 2))")
    notebook.run(f"%%knok_mlir --entry product -o c\n{LINALG}")
    card = capsys.readouterr().out
    assert "not checked" in card and "no NumPy reference" in card and "matches" not in card
    assert notebook["c"].tolist() == [[1, 1]] * 4 and notebook["product"].name == "product"


def test_a_crash_on_any_call_spares_this_process():
    graph, table = kl.from_mlir(LOOK_UP), np.arange(4.0)
    assert graph(table, [3, 1]).tolist() == [3, 1]
    with pytest.raises(kl.RunError, match="look_up crashed"):
        graph(table, [2**44, 0])
    assert graph(table, [2, 2]).tolist() == [2, 2]


def test_a_module_cannot_write_to_the_callers_array():
    text = """func.func @f(%x: tensor<4xf32>, %y: tensor<2xf32>) -> tensor<4xf32> {
      %z = tensor.insert_slice %y into %x[0] [2] [1] : tensor<2xf32> into tensor<4xf32>
      return %z : tensor<4xf32> }"""
    x = np.zeros(4, np.float32)
    assert kl.from_mlir(text)(x, [1, 2]).tolist() == [1, 2, 0, 0] and not x.any()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("linalg.matmul", "linalg.matmull", r"unknown.*\n.*cell line 5 \|.*linalg.matmull"),
        ("return %c :", "return %d :", r"undeclared SSA.*\n.*cell line 7 \|"),
        ("8x2", "7x2", r"cell line 5 \|"),
        ("(%a:", "(%n: index, %a:", r"cannot take or give index.*\n.*cell line 3 \|"),
        (LINALG, LINALG[:200], "cell line"),
        (LINALG, "module {}", "has no function"),
        ("@product", "@other", "unknown function 'product'"),
    ],
    ids=range(7),
)
def test_mistakes_point_at_the_cells_line(notebook, old, new, message):
    with pytest.raises(kl.KnokError, match=message):
        notebook.run(f"%%knok_mlir --entry product\n{LINALG.replace(old, new)}")


def test_what_iree_cannot_compile_is_blamed_on_its_line():
    text = """func.func @f(%x: tensor<4xf64>) -> tensor<4xf64> {
      %y = stablehlo.custom_call @unknown(%x) : (tensor<4xf64>) -> tensor<4xf64>
      return %y : tensor<4xf64> }"""
    with pytest.raises(kl.KnokError, match=r"text line 2 \|"):
        kl.from_mlir(text)(np.zeros(4))


def test_a_stage_of_imported_mlir_is_edited_resumed_shown_and_exported(tmp_path):
    graph = kl.from_mlir(LINALG, "twice", flags=["--iree-opt-level=O2"]).specialize(x_0=3)
    squares = graph.stage("flow").replace("arith.addi", "arith.muli").resume()
    assert squares([1, 2, 3]).tolist() == [1, 4, 9] and squares.flags == graph.flags
    assert squares.mlir("input") == graph.mlir("input")
    assert "muli" in (squares.export(tmp_path / "out") / "configured.mlir").read_text()


CONVOLUTION = """
func.func @f(%x: tensor<2x12x10x3xf32>, %w: tensor<3x2x3x21xf32>, %b: tensor<2x5x7x21xf32>)
    -> (tensor<2x5x7x21xf32>, tensor<2x5x7x21xf32>) {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<2x5x7x21xf32>
  %start = linalg.fill ins(%zero : f32) outs(%empty : tensor<2x5x7x21xf32>) -> tensor<2x5x7x21xf32>
  %y = CONVOLVE outs(%start : tensor<2x5x7x21xf32>) -> tensor<2x5x7x21xf32>
  %z = CONVOLVE outs(%b : tensor<2x5x7x21xf32>) -> tensor<2x5x7x21xf32>
  return %y, %z : tensor<2x5x7x21xf32>, tensor<2x5x7x21xf32>
}""".replace(
    "CONVOLVE",
    """linalg.conv_2d_nhwc_hwcf
    {strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 3]> : tensor<2xi64>}
    ins(%x, %w : tensor<2x12x10x3xf32>, tensor<3x2x3x21xf32>)""",
)


def test_a_plain_convolution_gets_our_kernel():
    x, w, b = normal(2, 12, 10, 3), normal(3, 2, 3, 21), normal(2, 5, 7, 21)
    graph, expected = kl.from_mlir(CONVOLUTION), oracles.conv2d(x, w, (2, 1), dilation=(1, 3))
    for result, added in zip(graph(x, w, b), (0, b), strict=True):
        kl.assert_close(result, expected + added, atol=1e-5)
    assert "no_pipeline" in graph.mlir("flow") and "no_pipeline" not in graph.mlir()
    assert [kernel.flops for kernel in graph.profile().kernels].count(2 * b.size * 18) == 2


def test_a_resumed_batch_of_products_gets_our_kernel():
    a, b = normal(3, 17, 9), normal(3, 9, 17)
    graph = graph_for(lambda a, b: kl.tanh(a @ b) @ a + (b @ a @ b).mT, a, b).stage().resume()
    kl.assert_close(graph(a, b), np.tanh(a @ b) @ a + (b @ a @ b).mT, rtol=1e-4, atol=1e-4)
    assert "no_pipeline" in graph.mlir("flow")
