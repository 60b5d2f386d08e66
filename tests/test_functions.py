"""Parameter modes, calls and Variables. The values are those of Poplar's function tests."""

import numpy as np
import psutil
import pytest
from helpers import normal

import knok_lab as kl
from knok_lab import In, InOut, Out, f32, i32

PAIRS = [([5, 3, 1, 7, 9], [55, 3, 2, 8, 4]), ([99, 2, 0, 3, 6], [23, 1, 66, 8, 22])]
SUMS = [[60, 6, 3, 15, 13], [122, 3, 66, 11, 28]]
T = f32[5]


def add_in_place(x: InOut[T], y: In[T]):
    x += y


def add_into(x: T, y: T, z: Out[T]):
    z[...] = x
    z += y


def add_created(x: T, y: T):
    return x + y


def add_beside(x: InOut[T], y: T):
    z = x.copy()
    z += y
    return z


# How to use each function, between graphs and at the top alike, to get x + y.
USES = {
    add_in_place: lambda f, x, y, z, **name: (f(x, y, **name), x)[1],
    add_into: lambda f, x, y, z, **name: (f(x, y, z, **name), z)[1],
    add_created: lambda f, x, y, z, **name: f(x, y, **name),
    add_beside: lambda f, x, y, z, **name: f(x, y, **name),
}
by_name = pytest.mark.parametrize("function", USES, ids=lambda function: function.__name__)


@by_name
@pytest.mark.parametrize("holder", [np.array, kl.Variable])
def test_at_the_top(function, holder):
    graph = kl.graph(function)
    for call in (graph, graph.reference):
        for (x, y), expected in zip(PAIRS, SUMS, strict=True):
            held = [holder(np.float32(values)) for values in (x, y, [np.nan] * 5)]
            assert np.asarray(USES[function](call, *held)).tolist() == expected
            assert np.asarray(held[0]).tolist() == (expected if function is add_in_place else x)
            assert np.asarray(held[1]).tolist() == y


@by_name
@pytest.mark.parametrize("inline", [True, False])
@pytest.mark.parametrize("names", [({}, {}), ({"name": "call1"}, {"name": "call2"})])
def test_between_graphs(function, inline, names):
    callee, use = kl.graph(inline=inline)(function), USES[function]

    @kl.graph
    def both(x1: InOut[T], y1: T, x2: InOut[T], y2: T):
        return use(callee, x1, y1, kl.zeros(5), **names[0]), use(
            callee, x2, y2, kl.zeros(5), **names[1]
        )

    arrays = [np.float32(values) for pair in PAIRS for values in pair]
    assert both.check(*arrays).passed
    assert [result.tolist() for result in both(*arrays)] == SUMS
    assert arrays[2].tolist() == (SUMS[1] if function is add_in_place else PAIRS[1][0])

    first, second = (node.attributes["body"] for node in both.ir.nodes if node.op == "call")
    assert first is second and str(both.ir).count(f"graph {function.__name__}(") == 1
    mlir = both.mlir()
    assert (mlir.count("func.func"), mlir.count("call @")) == ((1, 0) if inline else (2, 2))
    svg = both.job({}, {}).draw().svg
    assert (f"call1: {function.__name__}" in svg) == bool(names[0])


def test_a_function_is_traced_once():
    traces = []

    @kl.graph
    def step(x: T):
        traces.append(1)
        return x + 1

    @kl.graph
    def many(x: T):
        for _ in range(50):
            x = step(x)
        return x

    assert many(np.zeros(5))[0] == 50 and len(traces) == 1


def test_values_read_before_a_write_keep_their_value():
    bump = kl.graph(add_in_place)

    @kl.graph
    def g(x: InOut[T], y: T):
        before, first, local = x.astype(f32), x[0], y * 1
        kept = local.copy()
        x *= 2
        x[1:3] -= 100
        bump(local, x)
        return before, first, kept, local

    x = np.arange(5, dtype=np.float32)
    results = [result.tolist() for result in g(x, np.ones(5))]
    assert results == [[0, 1, 2, 3, 4], 0, [1] * 5, [1, -97, -95, 7, 9]]
    assert x.tolist() == [0, -98, -96, 6, 8]


def test_an_out_may_be_filled_piece_by_piece():
    @kl.graph
    def fibonacci(y: Out[i32[6]]):
        y[:2] = 1
        for i in range(2, 6):
            y[i] = y[i - 1] + y[i - 2]

    memory = np.zeros(12, np.int32)
    assert fibonacci(memory[::-2]) is None
    assert memory[::-2].tolist() == [1, 1, 2, 3, 5, 8] and not memory[::2].any()


@kl.graph
def swap(a: InOut[f32[2]], b: InOut[f32[2]], at: i32):
    a[...], b[...] = b + a[at], a.copy()


def test_arguments_that_cannot_be_written_are_refused():
    good, variable = np.ones(2, np.float32), kl.Variable([1, 1], f32)
    swap(good.copy(), good.copy(), np.array(0, np.int32))  # so that the fast path is ready
    for arguments, reason in [
        ((good, good), "a and b are both written"),
        ((good, good[::-1]), "a and b are both written"),
        ((variable, variable), "a and b are both written"),
        ((good, np.broadcast_to(good.copy(), 2)), r"b: InOut\[f32\[2\]\] .* read-only"),
        ((good, np.ones(2)), "an array of float64"),
        ((good, [1, 1]), "a list"),
    ]:
        with pytest.raises(kl.ArgumentError, match=reason):
            swap(*arguments, np.array(0, np.int32))
    assert good.tolist() == variable.read().tolist() == [1, 1]


def test_a_call_that_fails_changes_nothing():
    a, b = np.float32([1, 2]), kl.Variable([3, 4], f32)
    with pytest.raises(kl.RangeError):
        swap(a, b, 2)
    assert (a.tolist(), b.read().tolist()) == ([1, 2], [3, 4])
    swap(b=b, at=0, a=a)
    assert (a.tolist(), b.read().tolist()) == ([4, 5], [1, 2])


def test_only_the_users_own_call_changes_their_data(notebook):
    notebook.run("x = np.ones(3, 'f4'); v = __import__('knok_lab').Variable(x)")
    notebook.graph("def g(x: InOut[f32[3]], v: InOut[f32[3]]):\n    x += 1\n    v *= 5", "-o new")
    notebook.run("g.check(x, v); g.benchmark(x, v); g.values(x, v); g")
    assert notebook["x"].tolist() == notebook["v"].read().tolist() == [1, 1, 1]
    assert [array.tolist() for array in notebook["new"]] == [[2, 2, 2], [5, 5, 5]]


def test_a_variable_shares_memory_with_nothing():
    @kl.graph
    def g(v: InOut[f32[2]], x: f32[2]):
        v[...] = x
        return v

    source = np.float32([1, 2])
    variable = kl.Variable(source)
    source[:] = variable.read()[:] = 0
    assert variable.read().tolist() == [1, 2]
    g(variable, source)[:] = source[:] = 7
    assert variable.read().tolist() == [0, 0]
    variable.write([3, 4])
    with pytest.raises(kl.ShapeError):
        variable.write([1, 2, 3])
    assert variable.read().tolist() == [3, 4]
    with pytest.raises(kl.SourceError, match="Make it a parameter"):

        @kl.graph
        def stale(x: f32[2]):
            return x + variable


def test_a_loop_of_steps_copies_nothing_and_keeps_memory_flat(monkeypatch):
    @kl.graph
    def decay(w: InOut[f32[128, 128]], x: f32[128]):
        w -= 0.001 * (w - x)
        return w.mean()

    weights, x = kl.Variable(normal(128, 128)), kl.Variable(np.ones(128, np.float32))
    for _ in range(200):
        decay(weights, x)
    monkeypatch.setattr("knok_lab.runtime.on_host.aligned_copy", None)
    monkeypatch.setattr(kl.Variable, "read", None)
    before = psutil.Process().memory_info().rss
    means = [decay(weights, x) for _ in range(10_000)]
    assert psutil.Process().memory_info().rss - before < 10_000 * 400  # the list, and no more
    assert means[-1] == pytest.approx(1, 1e-3)


@pytest.mark.parametrize("inline", [True, False])
@pytest.mark.parametrize("in_loop", [True, False])
def test_a_range_error_names_the_call_that_failed(inline, in_loop):
    @kl.graph(inline=inline)
    def look_up(table: kl.f32[4], place: kl.i32):
        if in_loop:
            return kl.fori_loop(0, 2, lambda _, total: total + table[place], table[0])
        return table[place]

    @kl.graph
    def both(table: kl.f32[4], a: kl.i32, b: kl.i32, c: kl.i32):
        return look_up(table, a, name="first") + table[b] + look_up(table, c, name="second")

    for call in (both, both.reference):
        for places, name in (((9, 0, 9), "first"), ((0, 9, 9), ""), ((0, 0, 9), "second")):
            with pytest.raises(kl.RangeError) as caught:
                call(np.ones(4), *places)
            assert "".join(span.call_name for span in caught.value.path) == name
            assert f"({name})" in str(caught.value) or not name
