"""The 8-bit, 16-bit and unsigned types, on their edge values, against NumPy."""

import numpy as np
import pytest
from helpers import graph_for, needs_vulkan, run

import knok_lab as kl
from knok_lab.ir.types import DTYPES

TYPES = kl.i8, kl.i16, kl.u8, kl.u16, kl.u32, kl.u64
INTEGERS = [dtype for dtype in DTYPES.values() if dtype.kind == "int"]


def edges(dtype):
    low, high = dtype.limits
    values = [0, 1, 2, 3, 100, high // 2, high // 2 + 1, high - 1, high, low, low + 1, max(low, -1)]
    return np.array(values, dtype.dtype)


def everything(m, a, b):
    rows, square = a.reshape(12, 12), b.reshape(12, 12)
    return (
        *(a + b, a - b, a * b, a // b, a % b, m.maximum(a, b), a < b, a >= b, a ^ b, ~a, -a),
        *(m.abs(a), m.sign(a), a ** (b & 7), m.where(a > b, a, b), a[::-1], rows @ square),
        *(m.max(square, axis=1), m.min(rows, axis=0), m.argmax(square, axis=1)),
        *(m.sum(a, dtype=a.dtype), m.cumsum(a, dtype=a.dtype)),
        *(a.astype(goal.dtype) for goal in (*INTEGERS, kl.f32, kl.bool)),
        *(a.astype(goal.dtype).astype(np.int64) for goal in (kl.u16, kl.u32)),
    )


@pytest.mark.parametrize(
    ("dtype", "target"),
    [
        *((dtype, "cpu") for dtype in TYPES),
        (kl.u16, "vmvx"),
        pytest.param(kl.u32, "vulkan", marks=needs_vulkan),
    ],
    ids=str,
)
def test_ops_and_conversions_match_numpy(dtype, target):
    a, b = np.repeat(edges(dtype), 12), np.tile(edges(dtype), 12)
    graph = graph_for(lambda a, b: everything(kl, a, b), a, b, target=target)
    with np.errstate(all="ignore"):
        expected = everything(np, a, b)
    for results in (graph.reference(a, b), graph(a, b)):
        for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
            np.testing.assert_array_equal(result, wanted, err_msg=f"result {number}", strict=True)


def test_floats_become_each_type_wherever_they_fit():
    x = np.array([0, 0.9, -0.9, -128.5, 127.9, 255.5, 65535, 3e9, 2.0**63, 1.8e19, np.nan, -1e30])
    graph = graph_for(lambda x: tuple(x.astype(dtype) for dtype in TYPES), x)
    for dtype, result, reference in zip(TYPES, graph(x), graph.reference(x), strict=True):
        fits = (np.trunc(x) >= dtype.limits[0]) & (np.trunc(x) <= dtype.limits[1])
        assert result[fits].tolist() == [int(number) for number in x[fits]]
        assert result.tolist() == reference.tolist()


def test_sums_do_not_wrap_and_huge_indices_are_out_of_range():
    assert run(kl.sum, np.full(1000, 255, np.uint8)) == 255_000
    assert run(kl.sum, np.array([2**63, 5], np.uint64)) == 2**63 + 5
    with pytest.raises(kl.RangeError):
        run(lambda x, i: x[i], np.arange(4.0), np.array([2**64 - 1], np.uint64))


def test_a_number_must_fit_the_type():
    with pytest.raises(kl.DTypeError, match="-1 does not fit in u8"):
        run(lambda x: x + -1, np.zeros(2, np.uint8))
