"""What a plan fuses, and the module that holds it for IREE's runtime."""

import ctypes
import itertools
import mmap
import random
from dataclasses import replace

import numpy as np
import oracles
import pytest
from helpers import graph_for, normal, program_of, run_on_irees_runtime
from scipy import special

import knok_lab as kl
from knok_lab.card.explorer import Explorer
from knok_lab.compiler.tuning import Choices
from knok_lab.schedule.indices import Index, Loop, flattened, unflattened

# Each has its arguments' shapes, and how many kernels it takes, besides those that pack.
FUSED = {
    "elementwise": (lambda x, b: kl.tanh(x * b + 1) / 2, [(30, 50), (50,)], 1),
    "views": (lambda x: (x.T[::2, 1:] + 1).reshape(5, 5, -1)[::-1], [(30, 50)], 1),
    "a layer": (lambda x, w, b: kl.gelu(x @ w + b), [(4, 9, 20), (20, 30), (30,)], 1),
    "a residual": (lambda x, w: x + kl.relu(x @ w) @ w, [(9, 20), (20, 20)], 2),
    "a softmax": (lambda x: kl.softmax(x * 0.5), [(3, 9, 50)], 1),
    "a norm": (lambda x, g: kl.layer_norm(x + 1, g, g), [(9, 50), (50,)], 1),
    "a sum of products": (lambda x, y: kl.sqrt(((x - y) ** 2).sum(0)), [(9, 50), (9, 50)], 1),
    "distances": (lambda x, y: abs(x[:, None] - y).sum(-1), [(9, 50), (11, 50)], 1),
    "a convolution": (lambda x, w: kl.relu(kl.conv2d(x, w)), [(2, 9, 9, 3), (3, 3, 3, 8)], 1),
    "a pool": (lambda x: kl.max_pool2d(kl.relu(x)) * 2, [(2, 8, 8, 16)], 1),
    "attention": (lambda x: kl.attention(x, x, x, causal=True), [(2, 40, 16)], 3),
    "a stencil": (lambda u: u[2:, 1:-1] + u[:-2, 1:-1] - 2 * u[1:-1, 2:], [(30, 50)], 1),
    "a padded stencil": (lambda u: (p := kl.pad(u, 1))[2:, 1:-1] - p[1:-1, :-2], [(30, 50)], 1),
    "rotary positions": (lambda x: kl.concat([-x[:, 32:], x[:, :32]], 1) * x + x, [(9, 64)], 1),
    "a padded pool": (lambda x: kl.max_pool2d(x, 3, 2, padding=1), [(2, 8, 8, 16)], 1),
}


@pytest.mark.parametrize("name", FUSED)
def test_what_shares_a_kernel(name):
    function, shapes, count = FUSED[name]
    arrays = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    graph = graph_for(function, *arrays)
    launches = [x for x in program_of(graph).plan.origins if not x.only_copies]
    assert len(launches) == count and graph.check(*arrays).passed


def kernels_on_the_card(graph, arrays):
    instance, _ = graph.with_inputs(arrays, {})
    return Explorer(instance, [], None).answer("kernels")


@pytest.mark.parametrize("name", FUSED)
def test_the_loop_nests_on_the_card_compute_the_result_in_python(name):
    function, shapes, _ = FUSED[name]
    arrays = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    graph = graph_for(function, *arrays)
    scope = {**vars(np), "erf": special.erf, "range": range, "f32": np.float32, "i32": int}
    scope |= {f"x{place}": array.ravel() for place, array in enumerate(arrays)}
    for kernel in kernels_on_the_card(graph, arrays):
        target = scope[f"out{kernel['number']}"] = {}
        exec(text := "\n".join(line["text"] for line in kernel["nest"]), scope)
        assert f"# {kernel['reason']}\n{text}" in graph.loop_nests()
    computed = np.array([target[place] for place in range(len(target))], np.float32)
    kl.assert_close(computed, graph.reference(*arrays).ravel(), atol=1e-4)


def shifted_every_way(m, x):
    padded = m.pad(x, ((1, 2), (3, 70)), constant_values=1)
    return m.maximum(padded[:-3, :-73], padded[3:, 73:]), padded[:, 2:-1].max(1), padded.min(0)


PARTS = {
    "a pad": shifted_every_way,
    "a pad of a roll": lambda m, x: (m.maximum(m.pad(m.roll(x, (2, -5), (0, 1)), 2), x[0, 0]),),
    "three parts": lambda m, x: (
        m.concatenate([x[:, 40:], x[:, :1], x[::-1]], 1)[:, 5:] == x[:, :1],
    ),
    "counted": lambda m, x: (m.pad(m.arange(x.shape[1]), (9, 0))[:-9].astype(x.dtype) > x,),
    "small and turned": lambda m, x: (m.pad(x[:9, :20:2], 2).T[::-1, ::2] == x[0, 0],),
    "a stored pad": lambda m, x: (m.pad(x[None], ((1, 0), (0, 2), (3, 3)), constant_values=1),),
}


@pytest.mark.usefixtures("any_x86")
@pytest.mark.parametrize("target", ["cpu:x86-64", "cpu:avx2", "cpu:avx512"])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_a_reader_indexes_through_pads_and_concatenations(dtype, target):
    def function(m, x):
        return tuple(result for case in PARTS.values() for result in case(m, x))

    x = (normal(37, 203) * 30).astype(dtype)
    instance, _ = graph_for(lambda x: function(kl, x), x, target=target).with_inputs([x], {})
    for results in (instance.run([x]), run_on_irees_runtime(instance, [x])):
        np.testing.assert_equal(list(results), list(function(np, x)))
    assert (instance.program.plan.schedule.arena_bytes < x.nbytes) == (dtype is np.float32)


@pytest.mark.parametrize("at_the_end", [False, True])
def test_a_pad_reads_nothing_beyond_its_tensor(at_the_end):
    """The pages on either side of the array cannot be read."""
    pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.float32).reshape(3, -1)
    x = (pages[1, -900:] if at_the_end else pages[1, :900]).reshape(9, 100)
    x[...] = normal(9, 100)
    for page in pages[::2]:
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(page.ctypes.data), page.nbytes, 0)
    results = graph_for(lambda x: shifted_every_way(kl, x), x)(x)
    np.testing.assert_equal(results, shifted_every_way(np, x))


def adam(m, weights, mean, square, gradient):
    mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient * gradient
    return weights - 0.1 * mean / (m.sqrt(square) + 0.01), mean, square


# Each has its arguments' shapes, and how many results each of its kernels stores.
SEVERAL_RESULTS = {
    "an optimizer": (adam, [(33, 70)] * 4, [3]),
    "siblings": (lambda m, x: (m.sin(x), x > 0.5, m.exp(x)), [(1001,)], [3]),
    "shared work": (lambda m, x: ((y := m.tanh(x)) * x, y + x), [(9, 50)], [2]),
    "a norm": (lambda m, x: ((y := x / x.sum(1)[:, None]), m.exp(y).T @ x), [(9, 50)], [2, 1]),
    "a layer": (lambda m, x: ((z := x @ x / 50), m.tanh(z) @ x), [(50, 50)], [2, 1]),
    "a neighbour": (lambda m, x: ((y := m.exp(x)), y[::-1] + y), [(9, 50)], [1, 1]),
}


@pytest.mark.parametrize("name", SEVERAL_RESULTS)
def test_a_kernel_may_have_several_results(name):
    function, shapes, counts = SEVERAL_RESULTS[name]
    arrays = [abs(normal(*shape, seed=seed)) for seed, shape in enumerate(shapes)]
    instance, _ = graph_for(lambda *xs: function(kl, *xs), *arrays).with_inputs(arrays, {})
    plan = instance.program.plan
    assert [len(plan.targets(launch)) for launch, _ in plan.launches] == counts
    for results in (instance.run(arrays), run_on_irees_runtime(instance, arrays)):
        for result, expected in zip(results, function(np, *map(np.float64, arrays)), strict=True):
            np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)


def test_several_results_are_written_in_place_and_undone_together():
    state = kl.InOut[kl.f32[33, 70]]

    @kl.graph
    def steps(weights: state, mean: state, square: state, ids: kl.i32[4]):
        def step(i, old):
            return adam(kl, *old, old[0] * old[1] * old[0][0][ids[i]])

        weights[...], mean[...], square[...] = kl.fori_loop(0, 4, step, (weights, mean, square))

    arrays = [abs(normal(33, 70, seed=seed)) for seed in range(3)]
    expected = [array.copy() for array in arrays]
    with pytest.raises(kl.RangeError):
        steps(*arrays, np.int32([0, 1, 70, 2]))
    np.testing.assert_equal(arrays, expected)
    steps(*arrays, np.arange(4, dtype=np.int32))
    for i in range(4):
        expected = adam(np, *expected, expected[0] * expected[1] * expected[0][0, i])
    np.testing.assert_allclose(arrays, expected, rtol=1e-4, atol=1e-5)
    plan = program_of(steps).plan
    assert max(len(plan.targets(launch)) for launch, _ in plan.launches) == 3


def test_each_stored_tensor_says_why_it_did_not_fuse():
    def function(x, w):
        hidden = kl.tanh(x @ w)
        return (hidden @ w).cumsum(1) - kl.exp(x).sum(0)

    arrays = normal(9, 20), normal(20, 20)
    reasons = [x["reason"] for x in kernels_on_the_card(graph_for(function, *arrays), arrays)]
    causes = "read many times", "other loops", "running total", "other loops", "a result"
    for number, (reason, cause) in enumerate(zip(reasons, causes, strict=True), 1):
        assert reason.startswith(f"out{number} is stored, because") and cause in reason


def test_a_costly_part_is_stored_and_a_cheap_reader_of_a_result_is_not():
    def function(x, w):
        shifted = (product := x @ w) + 1
        return kl.concat([kl.exp(x), x], 1) * 2, product, shifted.sum(0), shifted.max(1)

    graph = graph_for(function, normal(9, 64), normal(64, 64))
    counts = map(graph.loop_nests().count, ("is stored", "it is a result", "it is one part"))
    assert list(counts) == [5, 4, 1]
    with pytest.raises(kl.OptionError, match="no plan"):
        graph.to("vmvx").loop_nests()


def test_running_a_graph_reads_none_of_irees_stages(compiles):
    x = normal(7, 11)
    kl.assert_close(graph_for(lambda x: (x @ x.T).max(1) * 0.37, x)(x), (x @ x.T).max(1) * 0.37)
    assert set(compiles) - {"describe_processor"} == {"compile_kernel"}


def test_many_operands_and_many_parts():
    arrays = [normal(5, 3, seed=seed) for seed in range(90)]
    graph = graph_for(lambda *xs: (sum(xs[1:], xs[0]), kl.concat(xs)), *arrays)
    total, joined = graph(*arrays)
    kl.assert_close(total, sum(arrays), atol=1e-5)
    assert (
        np.array_equal(joined, np.concatenate(arrays)) and len(program_of(graph).plan.kernels) < 9
    )


def test_a_position_is_split_into_axes_exactly_or_not_at_all():
    generator, split = random.Random(0), 0
    for _ in range(3000):
        shape = tuple(generator.randint(1, 6) for _ in range(3))
        loops = [Loop(number, generator.randint(2, 3)) for number in range(2)]
        steps = tuple((loop, generator.choice([-6, -1, 1, 2, 5, 12])) for loop in loops)
        position = Index(steps, generator.randrange(np.prod(shape)))
        if (indices := unflattened(position, shape)) is None:
            continue
        split += 1
        assert flattened(indices, shape) == position
        for at in itertools.product(*(range(loop.length) for loop in loops)):
            flat, *axes = (
                index.offset + np.dot(list(map(index.step, loops)), at)
                for index in (position, *indices)
            )
            assert tuple(axes) == np.unravel_index(flat, shape)
    assert split > 100


def test_an_export_keeps_equal_tensors_apart():
    @kl.graph(inline=False)
    def in_odd_columns(x: kl.f32[4, 4]):
        return kl.zeros((4, 8), kl.f32).at[:, 1::2].set(x)

    x = normal(4, 4)
    graph = graph_for(
        lambda x: in_odd_columns(x) * 2 + kl.zeros((4, 8), kl.f32).at[:, ::2].set(x), x
    )
    expected = np.stack([x, 2 * x], -1).reshape(4, 8)
    kl.assert_close(run_on_irees_runtime(*graph.with_inputs([x], {}))[0], expected)


def test_an_export_reads_a_tensor_before_it_updates_it():
    def function(x, ids):
        row = x[-1]
        centred = row - row.mean(0, keepdims=True)
        return row.at[ids % 8].add(1), centred

    arguments = normal(10, 8, 8), np.arange(6)
    instance, _ = graph_for(function, *arguments).with_inputs(arguments, {})
    for pair in zip(
        run_on_irees_runtime(instance, arguments), instance.run(arguments), strict=True
    ):
        kl.assert_close(*pair)


def test_an_export_leaves_its_arguments_alone():
    x = normal(6, 5)
    graph = graph_for(lambda x: x.at[1].set(5) * 2, x)
    (result,) = run_on_irees_runtime(*graph.with_inputs([given := x.copy()], {}))
    np.testing.assert_equal([given, result], [x, graph.reference(x)])


@pytest.mark.parametrize("shape", [(1,), (1, 1), (1, 70), (4,), (4, 70), (4, 1), (4, 601)])
@pytest.mark.parametrize("count", [6, 2000])
def test_updates_that_all_go_to_one_row(shape, count):
    def function(x, ids, one, values):
        same = kl.broadcast_to(one, (count,))
        return [f for at in (x.at[ids], x.at[same]) for f in (at.add(values), at.set(values))]

    x, values = np.ones(shape, np.int32), np.int32(normal(count, *shape[1:]) * 99)
    arguments = x, np.zeros(count, int), np.array(0), values
    added, replaced = x.copy(), x.copy()
    added[0], replaced[0] = 1 + values.sum(0), values[-1]
    instance, _ = graph_for(function, *arguments).with_inputs(arguments, {})
    for results in (instance.run(arguments), run_on_irees_runtime(instance, arguments)):
        np.testing.assert_equal(results, [added, replaced] * 2)


def by_hand(m, q, k, v):
    scores = (q @ k.mT / 4).reshape(-1, k.shape[-2])
    weights = m.exp(scores - scores.max(-1, keepdims=True))
    return (weights / weights.sum(-1, keepdims=True)).reshape(*q.shape[:-1], -1) @ v


def causal(m, q, k, v):
    if m is kl:
        return kl.attention(q, k, v, causal=True)
    scores = np.where(np.tri(q.shape[-2], k.shape[-2]), q @ k.mT / q.shape[-1] ** 0.5, -np.inf)
    return special.softmax(scores, -1) @ v


CHAINS = {
    "attention": (lambda m, *x: (kl if m is kl else oracles).attention(*x), *[(2, 3, 301, 24)] * 3),
    "causal": (causal, (2, 700, 20), (2, 333, 20), (2, 333, 7)),
    "by hand": (by_hand, (5, 2, 130, 16), (5, 2, 257, 16), (5, 2, 257, 40)),
    "one tensor thrice": (lambda m, x: causal(m, x[::-1], x, x), (4, 260, 16)),
    "an MLP": (lambda m, x, u, d: x + m.tanh(x @ u / 7) @ d / 20, (1001, 50), (50, 400), (400, 50)),
}


@pytest.mark.usefixtures("any_x86")
@pytest.mark.parametrize("target", ["cpu:avx2", "cpu:avx512"])
@pytest.mark.parametrize("name", CHAINS)
def test_what_passes_along_a_chain_is_never_stored_whole(name, target):
    function, *shapes = CHAINS[name]
    arrays = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    graph = graph_for(lambda *xs: function(kl, *xs), *arrays, target=target)
    instance, _ = graph.with_inputs(arrays, {})
    expected = function(np, *map(np.float64, arrays))
    for (result,) in (instance.run(arrays), run_on_irees_runtime(instance, arrays)):
        kl.assert_close(result, expected, rtol=1e-4, atol=1e-5)
    assert instance.program.plan.schedule.arena_bytes < 2 * sum(x.nbytes for x in arrays)
    whole = replace(instance, choices=Choices(chains=False))
    assert whole.program.plan.schedule.arena_bytes > 4 * sum(x.nbytes for x in arrays)


def test_a_chain_is_profiled_stored_and_run_inside_a_loop(tmp_path):
    def function(x):
        return kl.fori_loop(
            0, 3, lambda i, x: kl.cond(i > 0, lambda: kl.attention(x, x, x), lambda: -x), x
        )

    graph = graph_for(function, x := normal(4, 200, 16))
    graph.compile().save(tmp_path / "a.knok")
    expected = oracles.attention(*[oracles.attention(*[-np.float64(x)] * 3)] * 3)
    kl.assert_close(kl.Engine().run(kl.Artifact.load(tmp_path / "a.knok"), x), expected, atol=1e-5)
    kl.assert_close(run_on_irees_runtime(*graph.with_inputs([x], {}))[0], expected, atol=1e-5)
    products = [kernel for kernel in graph.profile().kernels if kernel.flops > 10**7]
    assert [(kernel.runs, kernel.seconds > 0) for kernel in products] == [(2, True)] * 2


MASKS = {
    "causal": lambda: np.tri(300, 277, dtype=bool),
    "a band": lambda: np.tri(300, 277, 5, bool) & ~np.tri(300, 277, -40, bool),
    "padding": lambda: np.arange(277) < np.array([200, 1, 277]).reshape(3, 1, 1),
    "a row sees nothing": lambda: np.arange(277) < np.arange(300)[:, None] // 2 - 100,
    "one late key": lambda: (np.arange(277) < 3) | np.eye(300, 277, 250, bool),
}


@pytest.mark.usefixtures("any_x86")
@pytest.mark.parametrize("target", ["cpu:avx2", "cpu:avx512"])
@pytest.mark.parametrize("name", MASKS)
def test_attention_skips_masked_keys_and_still_gives_every_nan(name, target):
    q, k, v, mask = normal(3, 300, 20), normal(3, 277, 20, seed=1), normal(3, 277, 9), MASKS[name]()
    graph = graph_for(kl.attention, q, k, v, mask, target=target)
    instance, _ = graph.with_inputs([q, k, v, mask], {})
    assert sum(x.formula.stop is not None for x in instance.program.plan.kernels) == 3
    broken_k, broken_v = k.copy(), v.copy()
    broken_k[0, 270], broken_v[1, 250, 3], broken_v[2, 276, 8] = np.nan, np.inf, np.nan
    for arrays in ([q, k, v, mask], [q, broken_k, broken_v, mask]):
        with np.errstate(invalid="ignore"):
            scores = np.where(mask, np.float64(q) @ arrays[1].mT / 20**0.5, -np.inf)
            expected = special.softmax(scores, -1) @ arrays[2]
        for (result,) in (instance.run(arrays), run_on_irees_runtime(instance, arrays)):
            np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("hidden", [-3.0, 0.0])
def test_keys_are_not_skipped_when_their_weights_are_not_zero(hidden):
    def function(m, x):
        scores = m.where(np.tri(300, dtype=bool), x @ x.mT / 4, hidden)
        return (kl.softmax if m is kl else special.softmax)(scores, -1) @ x

    x = normal(3, 300, 16)
    result = graph_for(lambda x: function(kl, x), x)(x)
    kl.assert_close(result, function(np, np.float64(x)), rtol=1e-4, atol=1e-5)


def test_a_loop_packs_what_it_does_not_change_only_once():
    def function(start, xs, w):
        return kl.scan(lambda h, x: (kl.tanh(h @ w / 17 + x), None), start, xs)[0]

    arrays = h, xs, w = normal(7, 300), normal(5, 7, 300, seed=1), normal(300, 300, seed=2)
    instance, _ = graph_for(function, *arrays).with_inputs(arrays, {})
    for x in xs:
        h = np.tanh(np.float64(h) @ w / 17 + x)
    for (result,) in (instance.run(arrays), run_on_irees_runtime(instance, arrays)):
        kl.assert_close(result, h, rtol=1e-4, atol=1e-5)
    assert [repeats for _, repeats in instance.program.plan.launches] == [1, 5]


@pytest.mark.parametrize("crowded", [0, 1, 2])
def test_many_updates_to_a_large_table_keep_their_digits_and_its_type(crowded):
    table, updates = normal(90_000, 8), np.full((80_000, 8), 0.1, np.float32)
    table[0], ids = -0.0, np.random.default_rng(0).integers(1, 90_000, 80_000)
    for row in range(crowded):
        ids[row::2] = 89_999 - 7 * row
    arrays, expected = (table, ids, updates), np.float64(table)
    np.add.at(expected, ids, updates)
    instance, _ = graph_for(kl.index_add, *arrays).with_inputs(arrays, {})
    for (result,) in (instance.run(arrays), run_on_irees_runtime(instance, arrays)):
        kl.assert_close(result, expected, rtol=3e-7, atol=1e-6)
        assert np.signbit(result[0]).all()
    assert kl.f64[table.shape] not in [x.type for x in instance.program.plan.schedule.buffers]
