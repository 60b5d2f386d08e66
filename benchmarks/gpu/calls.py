"""What a call must do besides computing. Each trial gets a function that runs `SOURCE`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from knok_lab.ir.errors import RangeError
from knok_lab.runtime.variables import Variable

SOURCE = """
def step(w: InOut[f32[1001, 3]], x: f32[1001, 3], ids: i32[2]):
    w += x
    return w[ids], x, x > 0, x[:0]"""
_X = np.arange(3003, dtype=np.float32).reshape(1001, 3)


def _variables_stay_between_calls(step):
    w, x = Variable(0 * _X), Variable(_X)
    results = [step(w, x, [1, -1]) for _ in range(50)]
    for count, (rows, same, signs, nothing) in enumerate(results, 1):
        np.testing.assert_array_equal(rows, count * _X[[1, -1]])
        assert (same == _X).all() and (signs == (_X > 0)).all() and nothing.shape == (0, 3)
    np.testing.assert_array_equal(w.read(), 50 * _X)
    np.testing.assert_array_equal(x.read(), _X)


def _views_are_read_and_written(step):
    table = np.zeros((3, 2002), np.float32)
    step(table.T[::2], _X[::-1], [0, 0])
    np.testing.assert_array_equal(table.T[::2], _X[::-1])
    assert not table.T[1::2].any()


def _a_failed_call_changes_nothing(step):
    w = Variable(_X)
    np.testing.assert_raises(RangeError, step, w, _X, [0, 2**30])
    np.testing.assert_array_equal(step(w, _X, [0, 1])[0], 2 * _X[:2])


def _threads_lose_no_update(step):
    w = Variable(0 * _X)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: step(w, _X, [0, 1]), range(400)))
    np.testing.assert_array_equal(w.read(), 400 * _X)


def _threads_get_their_own_results(step):
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda k: step(k * _X, _X, [4, 5])[0], range(400)))
    for k, rows in enumerate(results):
        np.testing.assert_array_equal(rows, (k + 1) * _X[4:6])


TRIALS = (
    _variables_stay_between_calls,
    _views_are_read_and_written,
    _a_failed_call_changes_nothing,
    _threads_lose_no_update,
    _threads_get_their_own_results,
)
