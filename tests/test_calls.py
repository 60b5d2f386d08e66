"""What a call accepts, and what it gives back."""

import gc
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import misaligned, normal

import knok_lab as kl
from knok_lab import f32, i32


@kl.graph
def doubled(x: f32[8, 16]):
    return x * 2


@kl.graph
def successor(n: i32[2]):
    return n + 1


@kl.graph
def threaded(x: f32[256, 256]):
    return x @ x


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


X = np.arange(128, dtype=np.float32).reshape(8, 16)
FORMS = {
    "column-major": np.asfortranarray(X),
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "reversed": X[::-1].copy()[::-1],
    "read-only": np.frombuffer(X.tobytes(), np.float32).reshape(8, 16),
    "big-endian": X.astype(">f4"),
    "float64": X.astype(np.float64),
    "integers": X.astype(np.uint8),
    "list": X.tolist(),
    "DLPack": OnlyDLPack(X),
    **{f"offset {offset}": misaligned(X, offset) for offset in (1, 4, 16, 48)},
}


@pytest.mark.parametrize("form", FORMS)
def test_arrays_as_users_have_them(form):
    for run in (doubled, doubled, doubled.reference):
        np.testing.assert_array_equal(run(FORMS[form]), X * 2, strict=True)


@pytest.mark.usefixtures("either_way")
def test_arrays_on_any_16_byte_boundary():
    for offset in (16, 32, 48):
        np.testing.assert_array_equal(doubled.to("cpu")(misaligned(X, offset)), X * 2)


@pytest.mark.parametrize(
    ("argument", "reason"),
    [
        ([1, 2, 3], r"n must be i32\[2\], but got i64\[3\]"),
        ([1.5, 2], "n must be .* without loss"),
        (np.array([1, 2**31], np.uint32), "n must be .* 2147483648 does not fit"),
        (["a", "b"], "n must be .* expected real numbers"),
        ([1j, 2], "n must be .* expected real numbers"),
        ([[1], [2, 3]], "n must be .* not an array"),
        (None, "n must be"),
    ],
)
def test_lossy_or_misshapen_arguments_are_refused_by_name(argument, reason):
    with pytest.raises(kl.ArgumentError, match=reason):
        successor(argument)


def test_keywords_defaults_and_counts():
    @kl.graph
    def g(x: f32[2], scale: f32 = 3):
        return x * scale

    assert g([1, 2]).tolist() == [3, 6] and g(scale=2, x=[1, 2]).tolist() == [2, 4]
    with pytest.raises(kl.ArgumentError, match="missing its argument x"):
        g()
    with pytest.raises(kl.ArgumentError, match="takes 2 arguments, not 3"):
        g([1, 2], 1, 1)


@pytest.mark.usefixtures("either_way")
def test_results_share_memory_with_nothing():
    weights = np.ones(4, np.float32)

    @kl.graph
    def g(x: f32[4]):
        y = x + 1
        return x, x.reshape(2, 2), x[1:], y, y, y[:2], kl.asarray(weights), kl.zeros(4)

    x = normal(4)
    for run in (g, g.reference):
        arrays = [x, weights, *run(x), *run(x)]
        assert all(type(a) is np.ndarray and a.flags.writeable for a in arrays)
        assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])


def test_results_outlive_their_graph_and_later_calls():
    graph = doubled.to("cpu")
    results = [graph(X + n) for n in range(50)]
    del graph
    gc.collect()
    doubled(X)
    assert all(np.array_equal(result, (X + n) * 2) for n, result in enumerate(results))


@pytest.mark.usefixtures("either_way")
def test_updates_leave_arguments_and_weights_alone():
    weights = np.zeros((4, 2), np.float32)

    @kl.graph
    def g(x: f32[4, 2], ids: i32[2]):
        return x.at[1].set(5), (x * 1).T.T.at[ids].add(1), kl.asarray(weights).at[ids].add(x[0] + 1)

    x = np.zeros((4, 2), np.float32)
    for _ in range(2):
        assert [result.sum() for result in g(x, [0, 0])] == [10, 4, 4]
    assert not x.any()


def test_threads_may_share_a_graph():
    inputs = [normal(256, 256, seed=n) for n in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for x, result in zip(inputs, pool.map(threaded.to("cpu"), inputs), strict=True):
            kl.assert_close(result, x @ x, atol=1e-4)


def corner():
    return float(threaded(np.ones((256, 256), np.float32))[0, 0])


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_call_a_graph():
    assert corner() == 256
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(corner).get(60) == 256


def test_benchmark_reports_both_times():
    timing = doubled.benchmark()
    assert timing.runs > 1 and timing.median > 0 and timing.spread >= 0 and timing.reference > 0
    assert "than the reference, which runs op by op" in repr(timing)
