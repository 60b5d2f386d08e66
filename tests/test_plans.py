"""What a plan fuses, and the module that holds it for IREE's runtime."""

import itertools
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

# Each has its arguments' shapes, and how many kernels it may take, besides those that pack.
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
}


@pytest.mark.parametrize("name", FUSED)
def test_what_shares_a_kernel(name):
    function, shapes, most = FUSED[name]
    arrays = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    graph = graph_for(function, *arrays)
    launches = [x for x in program_of(graph).plan.origins if not x.reason.only_copies]
    assert len(launches) <= most and graph.check(*arrays).passed


def kernels_on_the_card(graph, arrays):
    instance, _ = graph.with_inputs(arrays, {})
    return Explorer(instance, [], None).answer("kernels")


@pytest.mark.parametrize("name", FUSED)
def test_the_loop_nests_on_the_card_compute_the_result_in_python(name):
    function, shapes, _ = FUSED[name]
    arrays = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    graph = graph_for(function, *arrays)
    scope = {**vars(np), "erf": special.erf, "range": range, "f32": np.float32}
    scope |= {f"x{place}": array.ravel() for place, array in enumerate(arrays)}
    for kernel in kernels_on_the_card(graph, arrays):
        target = scope[f"out{kernel['number']}"] = {}
        exec("\n".join(line["text"] for line in kernel["nest"]), scope)
    computed = np.array([target[place] for place in range(len(target))], np.float32)
    kl.assert_close(computed, graph.reference(*arrays).ravel(), atol=1e-4)


def test_each_stored_tensor_says_why_it_did_not_fuse():
    def function(x, w):
        hidden = kl.tanh(x @ w)
        return (hidden @ w).cumsum(1) - kl.exp(x).sum(0)

    arrays = normal(9, 20), normal(20, 20)
    reasons = [x["reason"] for x in kernels_on_the_card(graph_for(function, *arrays), arrays)]
    causes = "read many times", "other loops", "running total", "other loops", "a result"
    for number, (reason, cause) in enumerate(zip(reasons, causes, strict=True), 1):
        assert reason.startswith(f"out{number} is stored, because") and cause in reason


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
    def on_the_left(x: kl.f32[4, 4]):
        return kl.pad(x, ((0, 0), (1, 0)))

    x = normal(4, 4)
    graph = graph_for(lambda x: on_the_left(x) * 2 + kl.pad(x, ((0, 0), (0, 1))), x)
    expected = np.pad(x, ((0, 0), (1, 0))) * 2 + np.pad(x, ((0, 0), (0, 1)))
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
