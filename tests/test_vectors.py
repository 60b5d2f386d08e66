"""Our own vector code, at sizes on each side of every tile's edge."""

import random

import numpy as np
import oracles
import pytest
from helpers import graph_for, normal, program_of, run, run_on_irees_runtime

import knok_lab as kl
from knok_lab.runtime.native import weights

SIZES = (1, 2, 3, 5, 7, 8, 9, 13, 15, 16, 17, 25, 31, 33, 48, 49, 63, 64, 65, 81, 127, 130)
TARGETS = ("cpu:avx2", "cpu:avx512")


def product(draw):
    rows, terms, columns = draw(), draw(), draw()
    shapes = (rows, terms), (terms, columns), (columns,)
    return shapes, lambda a, b, c: kl.tanh(a @ b / 8 + c), lambda a, b, c: np.tanh(a @ b / 8 + c)


def batched(draw):
    rows, terms, columns = draw(), draw(), draw()
    return ((3, terms, rows), (3, terms, columns)), *[lambda a, b: a.mT @ b] * 2


def convolution(draw):
    side, channels = 3 + draw() % 20, 1 + draw() % 6
    shapes = (2, side, side + 1, channels), (3, 2, channels, draw())
    return (
        shapes,
        lambda x, w: kl.conv2d(x, w, stride=(1, 2)),
        lambda x, w: oracles.conv2d(x, w, (1, 2)),
    )


def pool(draw):
    return ((2, 7, 6, draw()),), kl.max_pool2d, lambda x: oracles.pool(np.max, x, (2, 2), (2, 2))


def norm(draw):
    length = 1 + draw()
    return ((draw(), length), (length,)), kl.layer_norm, oracles.layer_norm


def masked_softmax(draw):
    shape = draw(), draw()

    def expected(x):
        weights = np.tril(np.exp(x))
        return weights / weights.sum(-1, keepdims=True)

    return (
        (shape,),
        lambda x: kl.softmax(kl.where(kl.tril(kl.ones(shape)) > 0, x, -np.inf)),
        expected,
    )


def sums(draw):
    return ((draw(), draw()),), *[lambda x: x.sum(0)[None] * x.max(1)[:, None]] * 2


@pytest.mark.usefixtures("any_x86")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("make", [product, batched, convolution, pool, norm, masked_softmax, sums])
def test_drawn_sizes(make, target):
    generator = random.Random(f"{make.__name__} {target}")
    cases = [make(lambda: generator.choice(SIZES)) for _ in range(8)]
    inputs = [[normal(*shape, seed=k) for k, shape in enumerate(case[0])] for case in cases]

    def every_case(*tensors):
        given = iter(tensors)
        return [ours(*(next(given) for _ in shapes)) for shapes, ours, _ in cases]

    arrays = [array for own in inputs for array in own]
    graph = graph_for(every_case, *arrays, target=target)
    for result, own, (_, _, expected) in zip(graph(*arrays), inputs, cases, strict=True):
        kl.assert_close(result, expected(*map(np.float64, own)), rtol=1e-4, atol=1e-4)
    assert {k.tiling.strategy for k in program_of(graph).plan.kernels} & {"blocks", "rows"}


@pytest.mark.parametrize("length", [5, 16, 77])
def test_a_nan_anywhere_in_a_row_or_column_reaches_its_extremes(length):
    x = normal(length + 1, length)
    x[range(length), range(length)] = np.nan
    graph = graph_for(lambda x: (x.max(1), x.min(1), x.max(0), (-abs(x)).max(1)), x)
    for result, expected in zip(
        graph(x), (x.max(1), x.min(1), x.max(0), (-abs(x)).max(1)), strict=True
    ):
        np.testing.assert_array_equal(result, expected)


def test_exp_is_within_one_unit_in_the_last_place_over_its_whole_range():
    x = np.linspace(-110, 90, 2**18, dtype=np.float32)
    x[:6] = np.nan, np.inf, -np.inf, 0, 88.7228, 88.7229
    pairs = np.stack([x, x], 1)
    graph = graph_for(lambda x: kl.exp(x).max(1), pairs)
    assert "math.exp" not in graph.mlir("executable-configurations")
    exact = np.exp(np.float64(x))
    is_finite = exact < np.finfo(np.float32).max
    result = graph(pairs)
    assert (
        abs(result[is_finite] - exact[is_finite]) < np.spacing(np.float32(exact[is_finite]))
    ).all()
    np.testing.assert_array_equal(result[:4], [np.nan, np.inf, 0, 1])
    assert (result[exact > 3.40283e38] == np.inf).all()


@pytest.mark.parametrize("length", [8191, 8193])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_long_rows_keep_their_digits(length, is_transposed):
    x = np.full((length, 3) if is_transposed else (3, length), 0.1, np.float32)
    result = graph_for(lambda x: (x.T if is_transposed else x).sum(1), x)(x)
    kl.assert_close(result, np.full(3, length * np.float64(np.float32(0.1))), rtol=5e-6, atol=0)


@pytest.mark.parametrize("target", ["cpu", "cpu:avx2"])
def test_constant_weights_in_panels(target):
    x, kernel, dense = (
        normal(1, 9, 11, 32),
        normal(3, 3, 32, 128) / 17,
        normal(128, 320, seed=1) / 11,
    )

    def model(m, conv2d, x):
        return m.tanh(conv2d(x, kernel, stride=(2, 1), dilation=(1, 2))) @ dense

    graph = graph_for(lambda x: model(kl, kl.conv2d, x), x, target=target)
    kl.assert_close(graph(x), model(np, oracles.conv2d, x.astype("f8")), rtol=1e-4, atol=1e-5)
    roles = [buffer.role for buffer in program_of(graph).plan.schedule.buffers]
    assert roles.count("packed") == 2
    kl.assert_close(run_on_irees_runtime(*graph.with_inputs([x], {}))[0], graph(x))
    kl.assert_close(kl.Engine().run(graph.compile(), x), graph(x))
    assert all(kernel.runs == 1 and kernel.flops for kernel in graph.profile().kernels)


@pytest.mark.parametrize("columns", [1024, 1001])
def test_products_of_all_sizes_share_one_packed_copy_of_a_weight(columns):
    w, x = normal(2000, columns) / 45, normal(100, 2000)
    graph = graph_for(lambda x: [x[:rows] @ w for rows in (1, 2, 5, 33, 100)], x)
    variants = [graph, graph.to("cpu")]
    for result in (result for variant in variants for result in variant(x)):
        kl.assert_close(result, np.float64(x[: len(result)]) @ w, atol=1e-4)
    (weight,) = program_of(graph).binary.weights
    assert len(weights._known[weight.storage]) == 1


@pytest.mark.usefixtures("any_x86")
@pytest.mark.parametrize("target", [*TARGETS, "cpu:x86-64"])
@pytest.mark.parametrize("types", [("i1", "i1"), ("u1", "i1"), ("i2", "i2"), ("u2", "i1")])
def test_narrow_integers_are_multiplied_exactly(types, target):
    generator = np.random.default_rng(0)
    for *batch, rows, terms, columns in ((70, 300, 301), (2, 9, 14, 5), (33, 51, 40), (1, 64, 64)):
        a, b = (
            generator.integers(np.iinfo(t).min, np.iinfo(t).max, (*batch, *shape), t, endpoint=True)
            for t, shape in zip(types, ((rows, terms), (terms, columns)), strict=True)
        )
        a[..., 0, :], b[..., 0] = np.iinfo(a.dtype).min, np.iinfo(b.dtype).min
        graph = graph_for(lambda a, b: kl.matmul(a, b, dtype=kl.i32), a, b, target=target)
        np.testing.assert_array_equal(graph(a, b), np.matmul(a, b, dtype=np.int32), strict=True)


@pytest.mark.parametrize(
    ("cpu", "dtype", "instruction"),
    [
        ("cascadelake", kl.i8, "vpdpwssd"),
        ("apple-m1", kl.i8, "sdot"),
        ("znver4", kl.bf16, "vdpbf16ps"),
        ("apple-m2", kl.bf16, "bfdot"),
    ],
)
def test_narrow_products_use_the_cpus_dot_instructions(cpu, dtype, instruction):
    def assembly(function):
        return graph_for(function, np.ones((64, 64), dtype.dtype), target=f"cpu:{cpu}").assembly()

    assert instruction in assembly(
        lambda x: kl.matmul(x, x, dtype=kl.i32 if dtype is kl.i8 else None)
    )
    assert instruction not in assembly(lambda x: kl.matmul(x, x, dtype=kl.f32))


def test_matmul_refuses_a_type_that_would_lose_the_fractions():
    with pytest.raises(kl.DTypeError, match="astype"):
        kl.matmul(normal(2, 2), normal(2, 2), dtype=kl.i32)
    assert kl.matmul(np.int8([[100]]), [[100]], dtype=kl.f32) == 10_000


def transposes(draw):
    rows, columns = draw(), draw()
    return ((2, rows, columns), (columns, rows)), *[lambda a, b: a.mT * 2 + b] * 2


def views(draw):
    def function(x):
        return x[::-1, ::2] + x[:, ::-2] * x[:, :1] + x.cumsum(1)[:, ::-3].mean()

    return ((draw(), 2 * draw()),), function, function


@pytest.mark.usefixtures("any_x86")
@pytest.mark.parametrize("target", [*TARGETS, "cpu:x86-64"])
@pytest.mark.parametrize("make", [transposes, views])
def test_drawn_sizes_of_views(make, target):
    generator = random.Random(f"{make.__name__} {target}")
    for _ in range(8):
        shapes, ours, expected = make(lambda: generator.choice(SIZES))
        arrays = [normal(*shape, seed=k) for k, shape in enumerate(shapes)]
        result = graph_for(ours, *arrays, target=target)(*arrays)
        kl.assert_close(result, expected(*map(np.float64, arrays)), rtol=1e-4, atol=1e-4)


@pytest.mark.usefixtures("any_x86")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_ragged_operand_is_packed(is_transposed, target):
    a, b = normal(2, 61, 301), normal(2, 301, 301)
    graph = graph_for(lambda a, b: a @ (b.mT if is_transposed else b)[..., 2:], a, b, target=target)
    expected = np.float64(a) @ (b.mT if is_transposed else b)[..., 2:]
    kl.assert_close(graph(a, b), expected, atol=1e-3)
    assert program_of(graph).plan.origins[0].only_copies


@pytest.mark.usefixtures("without_plans")
def test_a_deep_packed_product_shares_its_panels():
    a, b, c = normal(530, 1500), normal(1500, 1210), normal(1210)
    graph = graph_for(lambda a, b, c: kl.relu(a @ b + c), a, b, c)
    kl.assert_close(graph(a, b, c), np.maximum(a.astype(np.float64) @ b + c, 0), atol=1e-3)
    assert "mmt4d" in graph.mlir("executable-configurations")
    kernels = graph.with_inputs((a, b, c), {})[0].program.compilation.report.kernels.values()
    (product,) = (loops for loops, _ in kernels if loops.summed)
    assert min(product.tiles["distribution"][:2]) > 1


@pytest.mark.usefixtures("any_x86")
@pytest.mark.parametrize("target", TARGETS)
def test_sines_near_every_multiple_of_a_right_angle_and_beside_huge_angles(target):
    multiples = np.float32(np.arange(-60_000, 60_000) * np.pi / 2)
    x = np.concatenate([multiples, np.nextafter(multiples, 0), normal(99_999) * 9, [-0.0, 1e-40]])
    graph = graph_for(lambda x: (kl.sin(x), kl.cos(x)), x := np.float32(x), target=target)
    expected = np.sin(np.float64(x)), np.cos(np.float64(x))
    np.testing.assert_allclose(alone := graph(x), expected, rtol=2 * np.finfo(np.float32).eps)
    assert np.signbit(alone[0][-2])
    x[::3] = 1e30
    assert np.array_equal(np.array(graph(x))[:, 1::3], np.array(alone)[:, 1::3])


def test_a_softmax_keeps_its_smallest_weights():
    x = np.zeros((3000, 2), np.float32)
    x[:, 1] = np.linspace(-110, -20, 3000)
    weights, expected = graph_for(kl.softmax, x)(x)[:, 1], np.exp(np.float64(x[:, 1]))
    np.testing.assert_allclose(weights, expected, rtol=3e-7, atol=2.0**-149)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
@pytest.mark.parametrize(("shape", "axis"), [((7, 5000), 1), ((5000, 37), 0), ((70_000,), 0)])
def test_a_long_running_total_is_one_kernel_and_rounds_once(shape, axis, dtype):
    x = (normal(*shape) * 9).astype(dtype)
    graph = graph_for(lambda x: kl.cumsum(x, axis, x.dtype), x)
    expected = np.cumsum(x, axis, np.int64 if dtype is np.int8 else np.float64).astype(dtype)
    kl.assert_close(graph(x), expected)
    assert dtype is np.float16 or len(program_of(graph).plan.launches) == 1


def test_transposed_weights_are_right_whether_they_are_packed_or_read_as_they_are(tmp_path):
    packed, added, both = normal(300, 200), normal(300, 9, seed=1), normal(300, 300, seed=2)

    def function(m, x):
        turned = [m.asarray(w).T for w in (packed, added, both)]
        return (x @ turned[0] + turned[1]) @ turned[2], turned[2] * x[0, 0]

    graph = graph_for(lambda x: function(kl, x), x := normal(9, 200) / 99)
    assert not any(w.array.flags.c_contiguous for w in program_of(graph).binary.weights)
    graph.compile().save(tmp_path / "a.knok")
    stored = kl.Engine().run(kl.Artifact.load(tmp_path / "a.knok"), x)
    for results in (graph(x), stored, run_on_irees_runtime(*graph.with_inputs([x], {}))):
        for result, expected in zip(results, function(np, np.float64(x)), strict=True):
            kl.assert_close(result, expected, atol=1e-4)


@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_long_product_of_a_transpose_stores_the_transpose(batch):
    a, b = normal(*batch, 333, 77), normal(*batch, 333, 261, seed=1)
    graph = graph_for(lambda a, b: a[..., ::-1, 3:].mT @ b + a[..., 2:].mT[..., 1:, :] @ b, a, b)
    expected = np.float64(a[..., ::-1, 3:] + a[..., 3:]).mT @ b
    kl.assert_close(graph(a, b), expected, atol=1e-4)
    assert "TURNED" in [origins.reasons[0].name for origins in program_of(graph).plan.origins]


@pytest.mark.parametrize("shapes", [((2001,), (2001, 603)), ((2, 5, 9001), (2, 9001, 130))])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_deep_product_with_a_small_result_is_added_up_in_parts(shapes, dtype):
    a, b = ((normal(*shape) * 9).astype(dtype) for shape in shapes)
    graph = graph_for(lambda a, b: a @ b, a, b)
    kl.assert_close(graph(a, b), (np.float64(a) @ b).astype(dtype), rtol=1e-5, atol=0.02)
    assert max(kernel.formula.depth for kernel in program_of(graph).plan.kernels) <= 512


@pytest.mark.parametrize("shape", [(2,), (3, 9), (4, 1, 3), (1, 2)])
def test_short_running_totals_that_are_converted_at_once(shape):
    def function(m, x):
        totals = [m.cumsum(x, axis, np.int8) for axis in range(x.ndim)]
        return *totals, m.cumsum(x * 2, -1).astype(np.float32), m.cumsum(x, 0) > 3

    x = np.int8(normal(*shape) * 50)
    np.testing.assert_equal(graph_for(lambda x: function(kl, x), x)(x), function(np, x))


def test_a_cumsum_of_one_term_leaves_the_reduction_before_it_alone():
    x, w = normal(1, 33, 6), normal(6, 4)

    def totals(x, w):
        return (x @ w).cumsum(0), x.sum(2).cumsum(0), (x - x.max(2, keepdims=True)).cumsum(0)

    for result, expected in zip(run(totals, x, w), totals(x, w), strict=True):
        np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize("columns", [2, 10, 15])
def test_a_transposed_product_with_few_columns_runs_along_its_rows(columns):
    a, b, w = normal(2, 131, 203), normal(2, 131, columns, seed=1), normal(203, columns)
    graph = graph_for(lambda a, b, w: w - a.mT @ b, a, b, w)
    kl.assert_close(graph(a, b, w), np.float32(w - np.float64(a).mT @ b), atol=1e-4)
    assert program_of(graph).plan.kernels[-1].tiling.lane.length == 203


def test_a_chain_may_start_with_a_product_of_one_term():
    x, up, down = (
        normal(*shape, dtype=np.float64) for shape in ((256, 1, 1), (1, 256), (256, 128))
    )
    kl.assert_close(run(lambda x: x @ up @ down, x), x @ up @ down, rtol=1e-9, atol=1e-9)
