import re
from unittest import mock

import numpy as np
import pytest
from helpers import graph_for, normal, run, run_on_irees_runtime

import knok_lab as kl
from knok_lab import f32, i32


@kl.graph
def rnn(xs: f32["T", 4], w: f32[4, 4]):
    def step(h, x):
        h = kl.tanh(h @ w + x)
        return h, h

    return kl.scan(step, kl.zeros(4), xs)


def test_a_long_loop_is_as_small_as_a_short_one():
    short, long = rnn.specialize(T=2), rnn.specialize(T=1000)
    assert short.ir.size == long.ir.size and long.mlir().count("scf.for") == 1
    for stage in ("input", "flow"):
        assert short.mlir(stage).count("\n") == long.mlir(stage).count("\n")


@pytest.mark.parametrize("steps", [0, 1, 5])
def test_an_exported_loop_gives_the_same(steps):
    xs, w = normal(steps, 4), normal(4, 4, seed=1) / 4
    np.testing.assert_equal(run_on_irees_runtime(*rnn.with_inputs((xs, w), {})), rnn(xs, w))


@pytest.mark.parametrize("steps", [0, 1, 2, 1000])
def test_an_rnn_matches_numpy(steps):
    xs, w = normal(steps, 4), normal(4, 4, seed=1) / 4
    states = [np.zeros(4)]
    for x in xs:
        states.append(np.tanh(states[-1] @ w + x))
    last, every = rnn(xs, w)
    kl.assert_close(last, states[-1])
    kl.assert_close(every, np.array(states)[1:])


def test_nested_structures_and_nested_loops():
    def function(xs, flags):
        def step(carry, item):
            (a, b), count = carry
            x, flag = item
            inner = kl.fori_loop(0, 3, lambda i, total: total + x * i.astype(f32), a)
            a, b = kl.cond(flag, lambda p, q: (q, p), lambda p, q: (p, q), inner, b)
            return ((a, b), count + 1), (a, None, kl.zeros(0), (count,))

        last, stacks = kl.scan(step, ((0.0, 1.0), 0), (xs, flags))
        return last, stacks[::3]

    ((a, b), count), (every, (counts,)) = run(function, np.float32([1, 2, 3]), [False, True, False])
    assert (a, b, count, every.tolist(), counts.tolist()) == (10, 9, 3, [3, 1, 10], [0, 1, 2])


def test_stacks_and_carries_of_one_type_stay_apart_and_arguments_stay_whole():
    def function(x, xs):
        def step(carry, row):
            a, b = carry
            return (b.at[0].add(1), a.at[1].set(row[0])), (a, b, row)

        return kl.scan(step, (x, x), xs)

    x, xs = np.zeros(2, np.float32), normal(3, 2)
    graph = graph_for(function, x, xs)
    assert graph.check(x, xs).passed and not x.any() and (xs == normal(3, 2)).all()


def test_only_the_chosen_branch_runs():
    @kl.graph
    def lookup(table: f32[3], i: i32):
        return kl.cond(i < 3, lambda: table[i], lambda: -1)

    assert "scf.if" in lookup.mlir()
    for call in (lookup, lookup.reference):
        assert [call([5, 6, 7], i) for i in (1, 9)] == [6, -1]
        with pytest.raises(kl.RangeError, match=r"table\[i\]"):
            call([5, 6, 7], -9)


def test_an_index_out_of_range_in_any_step_is_reported():
    @kl.graph(inline=False)
    def fetch(table: f32[3], i: i32):
        return table[i]

    @kl.graph
    def total(table: f32[3], ids: i32[4]):
        return kl.scan(lambda t, i: (t + fetch(table, i), None), 0.0, ids)[0]

    assert total([1, 2, 3], [0, 1, 2, 2]) == 9 and total.check().passed
    with pytest.raises(kl.RangeError, match=r"table\[i\]"):
        total([1, 2, 3], [0, 3, 2, 2])


def test_a_branch_that_returns_an_argument_gives_a_copy():
    @kl.graph
    def g(flag: kl.bool, x: f32[4]):
        return kl.cond(flag, lambda: x + 1, lambda: x)

    x = normal(4)
    assert not any(np.shares_memory(g(flag, x), x) for flag in (True, True, False))


def test_loops_and_branches_are_boxes_in_the_picture():
    svg = rnn.specialize(T=1000).job({}, {}).draw().svg
    assert 'class="cluster region"' in svg and "1,000 steps" in svg and ">tanh<" in svg
    branching = graph_for(lambda x: kl.cond(x > 0, lambda: -x, lambda: kl.exp(x)), normal())
    assert all(text in branching.job({}, {}).draw().svg for text in ("if true", "if false"))


@pytest.mark.usefixtures("either_way")
def test_a_step_does_not_copy_the_whole_stack():
    stream = rnn.specialize(T=1000).mlir("stream")
    assert "stream.cmd.copy" in stream and not re.search(r"stream.cmd.copy .*\], %c16000 :", stream)


@pytest.mark.usefixtures("either_way")
def test_each_step_waits_for_the_one_before():
    """Queued all at once, the steps crash the thread pool only now and then."""
    stream = rnn.specialize(T=1000).mlir("stream")
    step = re.search(r"cf.cond_br(.*?)cf.br", stream, re.DOTALL)[1]
    assert "stream.timepoint.await" in step


@mock.patch("knok_lab.compiler.program.repays_threads", lambda function: True)
@pytest.mark.usefixtures("either_way")
def test_a_long_loop_on_the_thread_pool():
    xs, w = normal(3000, 4), normal(4, 4) / 4
    gradient = kl.grad(graph_for(lambda xs, w: rnn(xs, w)[1].mean(), xs, w), 1)
    kl.assert_close(gradient(xs, w), gradient.reference(xs, w), atol=1e-5)


@mock.patch("knok_lab.compiler.program.repays_threads", lambda function: True)
@pytest.mark.usefixtures("either_way")
def test_a_branch_may_pass_on_a_tensor_that_is_also_a_result():
    def function(flag, x):
        y = x + 1
        return kl.cond(flag, lambda: y, lambda: y * y).sum(), y

    for flag, expected in ((True, 5), (False, 13)):
        total, y = run(function, np.array(flag), np.float32([1, 2]))
        assert total == expected and y.tolist() == [2, 3]


@pytest.mark.usefixtures("either_way")
def test_two_stacks_of_one_type_stay_apart():
    xs = normal(5, 3)
    _, (doubles, squares) = run(lambda xs: kl.scan(lambda c, x: (c, (x * 2, x * x)), None, xs), xs)
    assert (doubles == xs * 2).all() and (squares == xs * xs).all()


@pytest.mark.usefixtures("either_way")
def test_a_loops_result_can_be_joined_to_another_tensor():
    def function(x):
        other = -x
        return kl.concat([kl.fori_loop(0, 2, lambda i, y: y * y, x), other])

    assert run(function, np.float32([2])).tolist() == [16, -2]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32])
def test_a_number_takes_the_type_that_the_body_gives_it(dtype):
    def function(x):
        total = kl.fori_loop(0, 3, lambda i, total: total + x[i], 0)
        return (
            total,
            kl.scan(lambda c, v: (c * v, c), 1, x)[0],
            kl.cond(x[0] < 0, lambda: 0, lambda: x[1]),
        )

    results = run(function, np.array([1, 2, 3], dtype))
    assert results == (6, 6, 2) and {result.dtype for result in results} == {np.dtype(dtype)}
