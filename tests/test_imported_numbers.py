"""Imported MLIR gets the right numbers. Each fixture's first line is the JAX code behind it."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import needs_vulkan, normal
from scipy import special

import knok_lab as kl

TARGETS = ["cpu", "vmvx", pytest.param("vulkan", marks=needs_vulkan)]
EDGES = [0, -0.0, 1, -1, -2, 4, 3, 0.5, -0.999, 1e-20, 1e6, -1e20, 88.5, np.inf, -np.inf, np.nan]


def from_jax(name, target="cpu"):
    return kl.from_mlir(Path(__file__).parent / f"fixtures/jax/{name}.mlir", target=target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_gather_clamps(target):
    x = normal(4, 5)
    rows, columns = [0, 3, 0, 3, 3], [0, 4, 0, 4, 4]
    results = from_jax("gather", target)(x, [0, 7, -9, 2**30, -1])
    for result, expected in zip(results, (x[rows], x[:, columns], x[rows, columns]), strict=True):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("target", TARGETS)
def test_a_scatter_drops_what_does_not_fit(target):
    x, v = normal(4, 5), normal(5)
    added, row, each = from_jax("scatter", target)(x, [0, 1, 9, 3, -20], [5, 2, 1, 2**30, 1], v)
    expected = x.copy(), x, x.copy()
    expected[0][1, 2] += v[1]
    expected[2][[1, 2], [2, 1]] += 1
    for result, wanted in zip((added, row, each), expected, strict=True):
        np.testing.assert_array_equal(result, wanted)


def require_last_places(result, function, *operands):
    dtype = operands[0].dtype
    with np.errstate(all="ignore"):
        expected = function(*(x.astype(np.float64) for x in operands)).astype(dtype)
    info = np.finfo(dtype)
    kl.assert_close(result, expected, rtol=4 * float(info.eps), atol=float(info.tiny))


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_elementary_functions(dtype):
    x, y = (grid.ravel().astype(getattr(kl, dtype).dtype) for grid in np.meshgrid(EDGES, EDGES))
    *results, whole = from_jax(f"functions-{dtype}")(x, y)
    functions = np.power, np.arctan2, np.sin, np.tanh, np.cosh, np.fmod
    for result, function in zip(results, functions, strict=True):
        require_last_places(result, function, *(x, y)[: function.nin])
    assert (
        whole.tolist()
        == np.nan_to_num(np.float64(x)).clip(-(2**31), 2**31 - 1).astype(int).tolist()
    )


BY_HAND = {
    **{name: getattr(np, name) for name in ("log10", "log2", "exp2", "tan", "cbrt", "trunc")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "sinh", "asinh", "acosh")},
    "erfc": special.erfc,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
}


@pytest.mark.parametrize("dtype", [kl.f16, kl.f32, kl.f64], ids=str)
def test_math_ops_that_are_written_by_hand(dtype):
    type = f"tensor<{len(EDGES) + 2}x{dtype}>"
    types, names = ", ".join([type] * len(BY_HAND)), ", ".join(f"%{name}" for name in BY_HAND)
    ops = "\n".join(f"%{name} = math.{name} %x : {type}" for name in BY_HAND)
    text = f"func.func @f(%x: {type}) -> ({types}) {{\n{ops}\nreturn {names} : {types} }}"
    with np.errstate(over="ignore"):
        x = np.array([*EDGES, 2.5, 8]).astype(dtype.dtype)
    for result, function in zip(kl.from_mlir(text)(x), BY_HAND.values(), strict=True):
        require_last_places(result, function, x)


def test_long_and_16_bit_sums_keep_their_digits():
    x, tenth = np.full(4_000_000, 0.1, np.float32), float(np.float32(0.1))
    columns, dot, *halves, product = from_jax("sums")(x, np.ones(3000), [4, 0.25] * 256)
    kl.assert_close(columns, np.full(4, 1e6 * tenth))
    kl.assert_close(dot, 4e6 * tenth**2)
    assert halves == [3000, 3000] and product == 1


def test_fusion_keeps_values_whole():
    x = normal(64, 64)
    differences, spread = from_jax("fusion")(x, [1, 2, 3])
    kl.assert_close(differences, x.max(1)[:, None] - x.max(1))
    assert spread.tolist() == [1, 0, 2, 0, 3, 0]


SQUARES = """func.func @main(%a: tensor<64xf32>, %b: tensor<64xf32>) -> tensor<64xf32> {
  %aa = stablehlo.multiply %a, %a : tensor<64xf32>
  %bb = stablehlo.multiply %b, %b : tensor<64xf32>
  %difference = stablehlo.subtract %aa, %bb : tensor<64xf32>
  return %difference : tensor<64xf32>
}"""


def test_a_product_is_rounded_before_it_is_subtracted():
    assert not kl.from_mlir(SQUARES)(normal(64), normal(64)).any()


PASSED_ON = """func.func @main(%flag: tensor<i1>, %x: tensor<2xf32>)
    -> (tensor<2xf32>, tensor<2xf32>) {
  %y = stablehlo.add %x, %x : tensor<2xf32>
  %chosen = "stablehlo.if"(%flag) ({
    stablehlo.return %y : tensor<2xf32>
  }, {
    %square = stablehlo.multiply %y, %y : tensor<2xf32>
    stablehlo.return %square : tensor<2xf32>
  }) : (tensor<i1>) -> tensor<2xf32>
  %negated = stablehlo.negate %chosen : tensor<2xf32>
  return %negated, %y : tensor<2xf32>, tensor<2xf32>
}"""
LONG_LOOP = """func.func @main(%x: tensor<4xf32>, %n: tensor<i32>)
    -> (tensor<4xf32>, tensor<4xf32>) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %y = stablehlo.add %x, %x : tensor<4xf32>
  %end:2 = stablehlo.while(%i = %zero, %h = %y) : tensor<i32>, tensor<4xf32>
  cond {
    %goes_on = stablehlo.compare LT, %i, %n : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %goes_on : tensor<i1>
  } do {
    %next = stablehlo.add %i, %one : tensor<i32>
    %sum = stablehlo.add %h, %x : tensor<4xf32>
    stablehlo.return %next, %sum : tensor<i32>, tensor<4xf32>
  }
  %negated = stablehlo.negate %end#1 : tensor<4xf32>
  return %negated, %y : tensor<4xf32>, tensor<4xf32>
}"""


@mock.patch("knok_lab.compiler.program.repays_threads", lambda function: True)
def test_branches_and_loops_may_pass_on_a_tensor_that_is_also_a_result():
    branch, loop = kl.from_mlir(PASSED_ON), kl.from_mlir(LONG_LOOP)
    for flag, expected in ((True, [-2, -4]), (False, [-4, -16])):
        np.testing.assert_array_equal(branch(flag, [1, 2]), [expected, [2, 4]])
    for steps in (0, 1, 3000):
        np.testing.assert_array_equal(loop([1] * 4, steps), [[-2 - steps] * 4, [2] * 4])


def test_a_kernel_that_iree_cannot_generate_is_split():
    x = normal(64, 256) / 8
    probabilities, places = from_jax("argmax")(x)
    kl.assert_close(probabilities, special.softmax(np.float64(x.T) @ x, -1))
    assert places.tolist() == probabilities.argmax(1).tolist()


def test_a_lapack_call_is_refused_by_its_name():
    with pytest.raises(kl.SourceError, match=r"custom call lapack_sgetrf_ffi\n.*solve.mlir line"):
        from_jax("solve")


@needs_vulkan
def test_f64_functions_are_refused_where_they_would_lose_digits():
    with pytest.raises(kl.TargetError, match="to the precision of f64"):
        from_jax("functions-f64", "vulkan")(np.ones(256), np.ones(256))
