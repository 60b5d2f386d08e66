"""Each case here is one that IREE, as it comes, gets wrong or crashes on."""

import ml_dtypes
import numpy as np
import oracles
import pytest
from helpers import graph_for, needs_vulkan, normal, numbers_of_every_size, program_of, run
from scipy import special

import knok_lab as kl
from knok_lab.hardware import processor
from knok_lab.ir.nodes import flatten
from knok_lab.primitives.elementwise import TRANSCENDENTALS

F32, F64, BF16 = np.float32, np.float64, ml_dtypes.bfloat16
IREES_VECTORS = "cpu:x86-64" if processor.family() == "x86_64" else "cpu"  # and none of ours


def exactly(actual, expected):
    kl.assert_close(actual, np.asarray(expected), rtol=0, atol=0)


@pytest.mark.usefixtures("either_way")
def test_f64_is_not_computed_in_f32():
    exactly(run(lambda x: (x + 1e-12) - 1, F64(1)), (1 + 1e-12) - 1)


EVERYWHERE = [
    (F32, "cpu"),
    (F64, "cpu"),
    (F32, "vmvx"),
    pytest.param(F32, "vulkan", marks=needs_vulkan),
]
if processor.family() == "x86_64":  # a CPU without FMA
    EVERYWHERE += [(F32, "cpu:x86-64"), (F64, "cpu:x86-64")]


@pytest.mark.parametrize(("dtype", "target"), EVERYWHERE)
@pytest.mark.usefixtures("either_way")
def test_elementary_functions_are_good_to_a_few_last_places_everywhere(dtype, target):
    names = [name for name in TRANSCENDENTALS if name != "power"]
    x, info = numbers_of_every_size(dtype), np.finfo(dtype)
    results = run(lambda x: tuple(getattr(kl, name)(x) for name in names), x, target=target)
    errors = {}
    for name, result in zip(names, results, strict=True):
        with np.errstate(all="ignore"):
            expected = getattr(np, name, special.erf)(x.astype(F64)).astype(dtype)
        try:
            kl.assert_close(result, expected, rtol=4 * info.eps, atol=info.tiny)
        except AssertionError as error:
            errors[name] = str(error)
    assert not errors, errors


@pytest.mark.parametrize(("dtype", "target"), EVERYWHERE)
@pytest.mark.usefixtures("either_way")
def test_power_and_remainder_everywhere(dtype, target):
    x, info = numbers_of_every_size(dtype), np.finfo(dtype)
    y = np.random.default_rng(1).permutation(x)
    powers, rests = run(lambda x, y: (abs(x) ** y, x % y), x, y, target=target)
    with np.errstate(all="ignore"):
        expected = (np.abs(x).astype(F64) ** y).astype(dtype)
    kl.assert_close(powers, expected, rtol=4 * info.eps, atol=info.tiny)
    is_normal = np.abs(np.fmod(x, y)) >= info.tiny  # a subnormal remainder counts as zero
    kl.assert_close(rests, x % y, rtol=0, atol=info.tiny, where=is_normal)


@pytest.mark.usefixtures("either_way")
def test_powers_at_the_edges():
    exactly(run(lambda x, y: x**y, F32([-2, 0, 1, -2]), F32([2, 0, np.nan, 3])), [4, 1, 1, -8])
    exactly(run(lambda x, y: x**y, np.int32([-2, 0, 3]), np.int32([3, 0, 19])), [-8, 1, 3**19])
    with pytest.raises(kl.RangeError, match="negative power"):
        run(lambda x, y: x**y, np.int32([2]), np.int32([-1]))


@pytest.mark.parametrize("shape", [(10**7,), (10**7 + 19,), (3, 10**6 + 3), (10**6 + 3, 3)])
@pytest.mark.usefixtures("either_way")
def test_long_sums(shape):
    axis = int(np.argmax(shape))
    total = run(lambda x: x.sum(axis), np.full(shape, 0.1, F32))
    kl.assert_close(total, np.full(total.shape, max(shape) * float(F32(0.1))), rtol=2e-5)


@pytest.mark.usefixtures("either_way")
def test_long_products_running_sums_and_scatters():
    count = 1_000_003
    x, expected = np.full(count, 0.1, F32), count * float(F32(0.1))

    def totals(x, ones, rows):
        images, kernel = x.reshape(1, 1, -1, 1), ones.reshape(1, -1, 1, 1)
        convolved = kl.conv2d(images, kernel).reshape(())
        return x @ ones, x.cumsum()[-1], kl.zeros(2).at[rows].add(x)[0], convolved

    found = run(totals, x, np.ones(count, F32), np.zeros(count, np.int32))
    kl.assert_close(np.array(found), np.full(4, expected), rtol=1e-4)


@pytest.mark.parametrize("dtype", [np.float16, BF16])
@pytest.mark.usefixtures("either_way")
def test_16_bit_sums_do_not_stall(dtype):
    ones = np.ones(10_000, dtype)
    for total in run(lambda x: (x.sum(), x @ x, x.cumsum()[-1], x.mean() * 10_000), ones):
        assert total == dtype(10_000)
    exactly(run(lambda a: a @ a.T, np.ones((4, 4096), dtype)), np.full((4, 4), 4096))
    exactly(run(lambda a: a.sum(0), np.ones((1000, 3), dtype)), np.full(3, 1000))


@pytest.mark.usefixtures("either_way")
def test_rounding_to_bf16_is_kept():
    x = normal(100)
    exactly(run(lambda x: x.astype(kl.bf16).astype(kl.f32), x), x.astype(BF16).astype(F32))
    exactly(run(lambda x: (x + 1) - 1, x.astype(BF16)), (x.astype(BF16) + BF16(1)) - BF16(1))


@pytest.mark.usefixtures("either_way")
def test_nan_wins_in_maximum_and_argmax():
    x = F32([1, np.nan, 3, np.nan] * 64)
    larger, largest, place = run(lambda x: (kl.maximum(x, 2)[:4], x.max(), x.argmax()), x)
    exactly(larger, [2, np.nan, 3, np.nan])
    assert np.isnan(largest) and place == 1


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.usefixtures("either_way")
def test_integer_division_never_traps(dtype):
    least = np.iinfo(dtype).min
    results = run(
        lambda x, y: (x // y, x % y, x // 0, kl.ones(2, dtype) // 0),
        dtype([7, least]),
        dtype([0, -1]),
    )
    assert [result.tolist() for result in results] == [[0, least], [0, 0], [0, 0], [0, 0]]


@pytest.mark.parametrize("index", [5, -6, 2**32, -(2**63), 2**63 - 1])
@pytest.mark.usefixtures("either_way")
def test_an_index_out_of_range_is_an_error_at_its_line(index):
    @kl.graph
    def g(x: kl.f32[5], safe: kl.i64[2], ids: kl.i64[2], places: kl.i64[2]):
        first = x[safe]
        second = x[ids]
        return x.at[places].set(first + second)

    x, good, bad = normal(5), [0, -5], [1, index]
    for call in (g, g.reference):
        with pytest.raises(kl.RangeError, match=r"second = x\[ids\]"):
            call(x, good, bad, good)
        with pytest.raises(kl.RangeError, match=r"x.at\[places\]"):
            call(x, good, good, bad)
        assert call(x, good, good, good)[0] == 2 * x[0]


@pytest.mark.usefixtures("either_way")
def test_a_product_of_no_terms():
    exactly(run(lambda a, b: a @ b, normal(3, 0), normal(0, 2)), np.zeros((3, 2)))


def test_on_irees_runtime_subnormals_count_as_zero_and_check_says_so():
    x = F32([1e-40, 1])
    graph = graph_for(lambda x: x * 1e30, x).stage("flow").resume()
    report = graph.check(x)
    assert graph(x)[0] == 0 and report.passed and "subnormal" in repr(report)


@pytest.mark.usefixtures("either_way")
def test_a_product_is_rounded_before_it_is_subtracted():
    x = normal(100)
    exactly(run(lambda a, b: a * a - b * b, x, x), np.zeros(100))


FUSED_WRONGLY = {
    "outer difference": lambda m, x: (s := m.max(x, axis=(1, 2)))[:, None] - s,
    "outer product": lambda m, x: (s := m.sum(x * x, axis=2)[..., None]) @ s.mT,
    "own transpose": lambda m, x: (s := x[0] / m.sum(m.abs(x[0]), axis=1)[:, None]) + s.T,
    "strided read": lambda m, x: m.concatenate([(s := m.tanh(x[0]))[:, ::2], s], axis=1),
    "gather from a stride": lambda m, x: x[0, :, ::-3],
}


@pytest.mark.parametrize("size", [3, 64])
@pytest.mark.parametrize("name", FUSED_WRONGLY)
@pytest.mark.usefixtures("either_way")
def test_fusion_keeps_values_whole(name, size):
    x, function = normal(size, size, size), FUSED_WRONGLY[name]
    graph = graph_for(lambda x: function(kl, x), x)
    kl.assert_close(graph(x), function(np, x))
    assert not program_of(graph).compilation.unfused


@pytest.mark.usefixtures("either_way")
def test_a_kernel_that_iree_cannot_generate_is_split():
    def both(x):
        negated = -kl.attention(x, x, x)
        return kl.softmax(negated), kl.sin(negated)

    x = normal(64, 256) / 4
    assert graph_for(both, x).check(x).passed
    probabilities, places = run(lambda x: (p := kl.softmax(x.T @ x), p.argmax(1)), x)
    exactly(places, probabilities.argmax(1))


@pytest.mark.parametrize("target", ["cpu", IREES_VECTORS])
@pytest.mark.usefixtures("either_way")
def test_a_constant_term_is_added_every_time(target):
    def totals(x, whole):
        always = (whole <= whole).astype(kl.f32)  # IREE folds this to a constant itself
        return kl.ones(40).sum(), always.sum(), (x**0).sum(), x**0 @ kl.ones(40)

    exactly(np.array(run(totals, normal(40), np.int32(range(40)), target=target)), [40] * 4)


@pytest.mark.usefixtures("either_way")
def test_an_update_may_read_the_tensor_that_it_updates():
    exactly(run(lambda x: (y := x.at[0].set(9)).at[1:].set(y[:-1]), F32([1, 2, 3])), [9, 9, 2])


@pytest.mark.usefixtures("either_way")
def test_nested_insertions_keep_their_strides():
    exactly(
        run(lambda v: kl.pad(kl.zeros(5).at[::2].set(v), (0, 1)), F32([1, 2, 3])),
        [1, 0, 2, 0, 3, 0],
    )


def qkv_attention(m, x, w, heads):
    q, k, v = (x @ w).reshape(-1, 3, heads, 512 // heads).transpose(1, 2, 0, 3)
    return m.attention(q, k, v)


def require_packed_attention(rows, heads, target):
    x, w = normal(rows, 512), normal(512, 1536, seed=1) / 22
    graph = graph_for(lambda x, w: qkv_attention(kl, x, w, heads), x, w, target=target)
    assert "mmt4d" in graph.mlir("executable-configurations")
    kl.assert_close(graph(x, w), qkv_attention(oracles, F64(x), w, heads), atol=2e-5)


@pytest.mark.usefixtures("any_x86")
@pytest.mark.parametrize(
    ("rows", "heads", "target"),
    [*((rows, 8, "cpu:avx512") for rows in (79, 95, 111, 127, 143, 255)), (79, 4, "cpu:avx2")],
)
@pytest.mark.usefixtures("without_plans")
def test_each_head_is_padded_when_attention_is_packed(rows, heads, target):
    require_packed_attention(rows, heads, target)


ANY_TARGET = ["cpu", "vmvx", pytest.param("vulkan", marks=needs_vulkan)]


@pytest.mark.parametrize("target", ANY_TARGET)
@pytest.mark.usefixtures("either_way")
def test_float_arithmetic_is_not_simplified(target):
    def arithmetic(x):
        undone = (x + 12582912) - 12582912, x * 3e38 * 0.25
        return x * 0, 0 / x, x / 0, x + 0, x - x, x / x, x == x, x >= x, *undone

    x = F32([np.nan, np.inf, -1.25, -0.0] * 4)
    with np.errstate(all="ignore"):
        for result, expected in zip(run(arithmetic, x, target=target), arithmetic(x), strict=True):
            exactly(result, expected)
            assert (np.signbit(result) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("target", ANY_TARGET)
def test_a_division_does_not_undo_an_overflow(target):
    x = np.int32([2**30, 5])
    exactly(run(lambda x: x * 3 // 3, x, target=target), x * 3 // 3)


@pytest.mark.parametrize("target", ANY_TARGET)
def test_nan_is_not_equal_to_itself(target):
    exactly(run(kl.isnan, F32([np.nan, 1]), target=target), [True, False])


@pytest.mark.parametrize("target", ANY_TARGET)
@pytest.mark.usefixtures("either_way")
def test_threads_of_a_shader_do_not_race(target):
    def scaled(x):
        weights = kl.softmax(x)
        return x * (weights - weights.mean(0))

    x = normal(64, 100)
    weights = special.softmax(F64(x), 1)
    graph = graph_for(scaled, x, target=target)
    kl.assert_close(graph(x), x * (weights - weights.mean(0)))
    assert not program_of(graph).compilation.unfused


@pytest.mark.parametrize("target", ["cpu", pytest.param("vulkan", marks=needs_vulkan)])
@pytest.mark.usefixtures("either_way")
def test_threads_do_not_race_in_the_gradient_of_a_pool(target):
    x = normal(1, 6, 6, 1, dtype=np.float16)
    pooled = kl.grad(lambda x: kl.max_pool2d(x, 2).sum())
    windows = x.reshape(3, 2, 3, 2)
    wins = windows == windows.max((1, 3), keepdims=True)
    shares = wins / wins.sum((1, 3), keepdims=True)
    exactly(run(lambda x: pooled(x), x, target=target), shares.reshape(x.shape))


@pytest.mark.parametrize("target", ANY_TARGET)
def test_a_product_is_stored_beside_other_results(target):
    x = F32([1, 2, 3, 4, 5])
    negated, product = run(lambda x: (-x, x.prod()), x, target=target)
    assert negated[0] == -1 and product == 120


@pytest.mark.parametrize("target", ANY_TARGET)
def test_float_remainders_at_a_size_that_iree_splits_into_vectors_of_one(target):
    a, b = normal(1296) * 100, normal(1296, seed=1)
    rest, quotient = run(lambda a, b: (a % b, a // b), a, b, target=target)
    exactly(rest, a % b)
    exactly(quotient, a // b)


@pytest.mark.parametrize("target", ANY_TARGET)
def test_floats_are_multiplied_in_order(target):
    def products(x, rows):
        return x.prod(), rows.prod(1), rows.T.prod(0), rows.prod()

    x = F32([1e3, 1e-3] * 256)
    rows = np.tile(x, (3, 10))
    for result in run(products, x, rows, target=target):
        exactly(result, np.ones_like(result))


@pytest.mark.usefixtures("either_way")
def test_the_gradient_of_a_product_multiplies_in_order():
    x = F32(2) ** F32([-100, 100, 100, -100, -100, 100])
    exactly(run(lambda x: kl.grad(kl.prod)(x), x), 1 / x)


@pytest.mark.skipif(processor.family() != "x86_64", reason="it is for x86")
@pytest.mark.usefixtures("either_way")
def test_f16_is_converted_exactly_by_a_cpu_without_f16c():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        between = F32(halves[:-1]) / 2 + F32(halves[1:]) / 2
        singles = np.concatenate([between, np.nextafter(between, 0), F32([65520, 1e9, 1e-9])])
        narrowed = singles.astype(np.float16)
    convert = lambda h, s: (h.astype(kl.f32), s.astype(kl.f16))  # noqa: E731
    wide, narrow = run(convert, halves, singles, target="cpu:x86-64")
    exactly(wide, halves.astype(F32))
    exactly(narrow, narrowed)


def centred(x):
    return (c := x - x.mean(1)[:, None]) / (c * c).mean(1)[:, None]


def normed_with_totals(m, x):
    norms, sums = (kl, kl) if m is kl else (oracles, special)
    return sums.logsumexp(rows := norms.layer_norm(x), 0), rows


def two_residuals(m, x, square, up, down):
    x = x + x @ square / 22
    return x + (kl if m is kl else oracles).layer_norm(x) @ up @ down / 700


def doubled_rows(m, x):
    return x.at[kl.arange(100)].add(x * 2) if m is kl else 3 * x


# Each has its target, its element type and the shapes of its arguments.
UNGENERATED = {
    "two outputs": (lambda m, a, b: (m.exp(h := a @ b / 9), h), "cpu", F32, (140, 96), (96, 1152)),
    "a residual": (two_residuals, "cpu", F32, (79, 512), (512, 512), (512, 1024), (1024, 512)),
    "large updates": (doubled_rows, "cpu", F32, (100, 300)),
    "a 16-bit rest": (lambda m, x: x.max(), IREES_VECTORS, np.float16, (17, 289, 4)),
    "16-bit factors": (lambda m, x: (x * 0 + 1).prod(1), "cpu", np.float16, (100, 300)),
    "nested pads": (lambda m, x: m.pad(m.pad(x, 1)[None, ..., None], 1), "cpu", F32, (2, 3)),
    "long rows": (normed_with_totals, IREES_VECTORS, F64, (278, 1025)),
    "long formulas": (lambda m, a, b: centred(m.sin(a) * m.tanh(b)), "cpu", F64, *[(74, 1025)] * 2),
}


@pytest.mark.parametrize("name", UNGENERATED)
@pytest.mark.usefixtures("either_way")
def test_what_iree_cannot_generate_is_foreseen(name):
    function, target, dtype, *shapes = UNGENERATED[name]
    arrays = [normal(*shape, seed=seed, dtype=dtype) for seed, shape in enumerate(shapes)]
    graph = graph_for(lambda *xs: function(kl, *xs), *arrays, target=target)
    pairs = (flatten(side)[0] for side in (graph(*arrays), function(np, *map(F64, arrays))))
    for result, expected in zip(*pairs, strict=True):
        kl.assert_close(result, expected, rtol=1e-4, atol=1e-4)
    assert not program_of(graph).compilation.unfused


@pytest.mark.usefixtures("either_way")
def test_the_gradient_of_a_classifier_takes_one_compile():
    def loss(x, labels, w1, b1, w2, b2):
        return kl.cross_entropy(kl.relu(x @ w1 + b1) @ w2 + b2, labels)

    weights = normal(64, 256) / 8, normal(256), normal(256, 10) / 16, normal(10)
    arguments = normal(128, 64), np.arange(128) % 10, *weights
    graph = kl.value_and_grad(graph_for(loss, *arguments), (2, 3, 4, 5))
    assert graph.check(*arguments).passed and not program_of(graph).compilation.unfused


@pytest.mark.usefixtures("either_way")
def test_a_product_does_not_write_its_columns_as_rows():
    """That would halve its speed."""
    a, b = normal(48, 32), normal(32, 80)
    graph = graph_for(lambda a, b: (a @ b).T, a, b)
    assert graph.mlir("flow").count("flow.dispatch @") == 2
    kl.assert_close(graph(a, b), (F64(a) @ b).T, atol=1e-5)


@pytest.mark.usefixtures("either_way")
def test_a_long_chain_is_cut_into_kernels():
    """IREE's time to compile one kernel grows with the square of its length."""

    def chain(x):
        for _ in range(150):
            x = abs(x - 1)
        return x

    x = F32([150, 200, 3])
    graph = graph_for(chain, x)
    assert graph.mlir("flow").count("flow.dispatch @") > 1
    exactly(graph(x), chain(x))


# Each has the op that must get a kernel apart from its neighbour, and its argument's shape.
KEPT_APART = {
    "a product's right side": (lambda x: x @ x.T, (64, 64)),
    "windows": (lambda x: kl.max_pool2d(kl.tanh(x), 2, 3), (1, 9, 9, 4)),
    "running totals": (lambda x: x[1:, 3:].cumsum(0), (30, 20)),
}


@pytest.mark.parametrize("name", KEPT_APART)
@pytest.mark.usefixtures("without_plans")
def test_what_iree_would_fuse_badly_gets_two_kernels(name):
    function, shape = KEPT_APART[name]
    graph = graph_for(function, x := normal(*shape))
    assert graph.mlir("flow").count("flow.dispatch @") == 2 and graph.check(x).passed


@pytest.mark.usefixtures("either_way")
def test_a_call_that_iree_inlines_keeps_its_result_whole():
    @kl.graph(inline=False)
    def peaks(x: kl.f32[64, 64]):
        return x.max(1)

    x = normal(64, 64)
    differences = run(lambda x: (s := peaks(x))[:, None] - s, x)
    exactly(differences, x.max(1)[:, None] - x.max(1))


@pytest.mark.usefixtures("either_way")
def test_each_call_computes_a_constant_result_anew():
    """IREE would compute it once, into a global that every call hands out."""
    graph = graph_for(lambda _: kl.sin(kl.arange(100_000).astype(kl.f32)), F32(0))
    assert "util.global.load" not in graph.mlir("flow")
    kl.assert_close(graph(0), np.sin(np.arange(100_000)))
