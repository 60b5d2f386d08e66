"""A plan's kernels on a GPU, at sizes that fill no workgroup evenly. NumPy is the oracle."""

import numpy as np
import pytest
from helpers import graph_for, needs_vulkan, normal, numbers_of_every_size, program_of

import knok_lab as kl


def whole_numbers(*shape, seed=0, dtype=np.float32):
    """Their sums are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def on_vulkan(function, *arrays):
    """The results, and the tiling of each kernel."""
    graph = graph_for(function, *arrays, target="vulkan")
    return graph(*arrays), [kernel.tiling for kernel in program_of(graph).plan.kernels]


@needs_vulkan
@pytest.mark.parametrize(
    ("rows", "terms", "columns", "block"),
    [(17, 9, 33, (1, 1)), (300, 37, 410, (2, 2)), (1409, 19, 1500, (8, 8))],
)
def test_products_of_each_block_size(rows, terms, columns, block):
    a, b = whole_numbers(rows, terms), whole_numbers(columns, terms, seed=1)
    a[-1, 0], b[0, -1] = np.inf, np.nan  # which a strip's spare terms must not spread
    result, (tiling,) = on_vulkan(lambda a, b: a @ b.T + 1, a, b)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(result, (a[:, None] * b).sum(-1) + 1)
    assert tiling.strategy == "product" and tuple(x.each for x in tiling.shares[1:]) == block


@needs_vulkan
def test_batches_convolutions_and_long_epilogues_are_products_too():
    a, b = whole_numbers(3, 70, 150), whole_numbers(3, 70, 330, seed=1)
    images, kernel = whole_numbers(2, 19, 21, 5), whole_numbers(3, 2, 5, 18)

    def both(a, b, images, kernel):
        return kl.tanh(a.mT @ b / 64), kl.conv2d(images, kernel, stride=2)

    (products, features), tilings = on_vulkan(both, a, b, images, kernel)
    np.testing.assert_allclose(products, np.tanh(a.mT @ b / 64), rtol=1e-6)
    windows = np.lib.stride_tricks.sliding_window_view(images, (3, 2), (1, 2))[:, ::2, ::2]
    np.testing.assert_array_equal(features, np.einsum("nyxcij,ijcf->nyxf", windows, kernel))
    assert [tiling.strategy for tiling in tilings] == ["product"] * 2


@needs_vulkan
@pytest.mark.parametrize("shape", [(5, 1999), (1999, 5), (301, 70)])
def test_teams_share_sums_searches_and_running_totals(shape):
    x = whole_numbers(*shape)
    x[-1, -1], x[2, 3] = 9, np.nan

    def along_both_axes(x):
        return tuple(f(axis) for axis in (0, 1) for f in (x.sum, x.max, x.argmax, x.cumsum))

    results, tilings = on_vulkan(along_both_axes, x)
    for result, expected in zip(results, along_both_axes(x), strict=True):
        np.testing.assert_array_equal(result, expected)
    assert max(tiling.team.threads for tiling in tilings if tiling.team) > 8  # several rounds


@needs_vulkan
def test_a_softmax_of_long_rows_is_one_kernel():
    x = 30 * normal(3, 5001)
    result, tilings = on_vulkan(kl.softmax, x)
    weights = np.exp(x - x.max(1, keepdims=True), dtype=np.float64)
    np.testing.assert_allclose(result, weights / weights.sum(1, keepdims=True), 1e-5, 1e-30)
    assert len(tilings) == 1


@needs_vulkan
@pytest.mark.parametrize("width", [(), (3,), (300,)])
def test_updates_that_meet_are_made_in_order(width):
    ids = np.random.default_rng(0).integers(0, 11, 60 if width == (300,) else 700)
    table, rows = normal(11, *width), normal(len(ids), *width, seed=1)
    (added, replaced), _ = on_vulkan(
        lambda table, ids, rows: (table.at[ids].add(rows), table.at[ids].set(rows)),
        table,
        ids,
        rows,
    )
    np.add.at(sums := table.copy(), ids, rows)
    table[ids] = rows
    assert (added == sums).all() and (replaced == table).all()


@needs_vulkan
def test_more_workgroups_than_one_side_of_a_grid_holds():
    x = whole_numbers(65_537, 16, 16, dtype=np.int8)
    result, (tiling,) = on_vulkan(lambda x: x.mT, x)
    assert (result == x.mT).all() and tiling.workgroups > 65_535


def test_no_kernel_has_more_buffers_than_a_gpu_binds():
    arrays = [normal(8)] * 40
    graph = graph_for(lambda *xs: (sum(xs), sum(xs[::2]) * 2), *arrays, target="cuda")
    assert max(len(kernel.buffers) for kernel in program_of(graph).plan.kernels) == 16


def test_loop_nests_say_how_threads_share_the_loops():
    text = graph_for(lambda x: x.sum(1), normal(9, 512), target="cuda").loop_nests()
    assert "range(9):  # 1 for each thread" in text and "range(512):  # shared by 128" in text


@needs_vulkan
def test_a_shader_converts_f16_by_its_bits_as_numpy_does():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        ties = (np.float32(halves[:-1]) + halves[1:]) / 2
        singles = np.concatenate([ties, np.nextafter(ties, 0), numbers_of_every_size(np.float32)])
        expected = np.float32(halves), np.float16(singles)
    graph = graph_for(
        lambda h, s: (h.astype(kl.f32), s.astype(kl.f16)), halves, singles, target="vulkan"
    )
    for result, wanted in zip(graph(halves, singles), expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)
        assert (np.signbit(result) == np.signbit(wanted))[~np.isnan(wanted)].all()
    assert "FConvert" not in graph.assembly()


def test_no_shader_promises_that_a_negative_offset_does_not_wrap():
    """Only a GPU shows the wrong numbers, as `benchmarks/gpu/large_graphs.py` does."""
    code = graph_for(lambda x: kl.pad(x, 1) * 2, normal(45), target="vulkan:ampere").assembly()
    assert "cst-1_i32" in code and "no_unsigned_wrap" not in code
