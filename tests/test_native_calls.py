"""The native entry, its pool of threads, its memory, and Interrupt."""

import os
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import psutil
import pytest
from helpers import LAYOUTS, graph_for, misaligned, normal, program_of, run, run_script

import knok_lab as kl
from knok_lab import f32
from knok_lab.hardware import processor
from knok_lab.primitives.elementwise import TRANSCENDENTALS
from knok_lab.runtime import memory

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's records")

MODEL = """
@kl.graph
def model(x: f32[301, 517], w: f32[517, 389]):
    h = kl.softmax(kl.tanh(x @ w / 9))
    return h.T @ x, h.sum(), h.cumsum(1), x.at[x.argmax(0) % 7].add(w.T[:1].mean() + x[:1])
generator = np.random.default_rng(0)
x, w = (generator.standard_normal(shape, np.float32) for shape in ((301, 517), (517, 389)))
def thread_count():
    return len(os.listdir("/proc/self/task"))
"""


def python_calls(call):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        call()
    finally:
        sys.setprofile(None)
    return names[1:]


def test_a_call_with_a_loop_and_a_branch_is_one_native_call():
    def function(x):
        return kl.fori_loop(0, 50, lambda i, x: kl.cond(i < 9, lambda: x + 1, lambda: x), x), x * 2

    graph = graph_for(function, x := normal(3))
    graph(x)
    assert python_calls(lambda: graph(x)) == ["__call__"]
    kl.assert_close(graph(x)[0], x + 9)


def test_what_the_entry_rejects_is_converted_or_refused_as_ever():
    @kl.graph
    def g(x: f32["N", 2]):
        return x + 1

    x = normal(3, 2)
    for given in (
        x,
        x[:2],
        x,
        x.astype("f8"),
        x.astype(">f4"),
        np.asfortranarray(x),
        x.tolist(),
        x,
    ):
        np.testing.assert_array_equal(g(given), np.float32(given) + 1, strict=True)
    assert (g(x.view(np.int32)) > 100).any() and type(g(x.view(np.recarray))) is np.ndarray
    for wrong in ((x.T,), (x[0],), (x, x), (), (np.ma.masked_greater(x, 0),)):
        with pytest.raises(kl.ArgumentError):
            g(*wrong)


@pytest.mark.parametrize("layout", [LAYOUTS["read-only"], lambda x: misaligned(x, 1)])
def test_read_only_and_misaligned_arguments_are_not_copied(layout):
    x = normal(700, 300)
    graph, given = graph_for(lambda x: (x.T @ x[:, :9]).sum() + kl.exp(x).max(), x), layout(x)
    expected = graph(x)
    tracemalloc.start()
    assert graph(given) == expected and tracemalloc.get_traced_memory()[1] < x.nbytes / 20
    tracemalloc.stop()


def test_large_results_are_ordinary_arrays_and_their_memory_is_used_again():
    x = normal(10_000_000)
    graph = graph_for(lambda x: x + 1, x)
    first, second = graph(x), graph(x)
    assert first.flags.owndata and first.base is None and not np.shares_memory(first, second)
    view, address = first[5:], first.ctypes.data
    del first
    assert graph(-x).ctypes.data != address and np.array_equal(view, x[5:] + 1)
    del view
    assert graph(x).ctypes.data == address
    second.resize(10_000_100, refcheck=False)
    assert np.array_equal(second[:-100], x + 1) and not second[-100:].any()
    assert np._core.multiarray.get_handler_name() == "default_allocator"


@on_linux
def test_a_call_touches_no_new_pages_and_leaks_nothing():
    import resource

    x = normal(3000, 3000)
    graph = graph_for(lambda x: (x.cumsum(0).T.cumsum(0), x[0, :2]), x)
    graph(x), graph(x)
    references, faults = (
        sys.getrefcount(x.dtype),
        resource.getrusage(resource.RUSAGE_SELF).ru_minflt,
    )
    for _ in range(20):
        graph(x)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults < 100
    assert sys.getrefcount(x.dtype) == references


def test_memory_that_is_only_kept_for_speed_does_not_get_a_call_refused(monkeypatch):
    x, process = normal(5000, 5000), psutil.Process()
    graph = graph_for(lambda x: x.cumsum(0).T.cumsum(0), x)
    expected = graph(x)[::999].copy()
    limit = process.memory_info().rss + x.nbytes // 2
    monkeypatch.setattr(memory, "available_bytes", lambda: limit - process.memory_info().rss)
    assert np.array_equal(graph(x)[::999], expected)


def test_the_arena_is_as_large_as_what_is_alive_at_once():
    def layers(x, w):
        for _ in range(12):
            x = kl.relu(x @ w)
        return x

    x = normal(100, 32)
    assert (
        program_of(graph_for(layers, x, normal(32, 32))).plan.schedule.arena_bytes == 2 * x.nbytes
    )


@on_linux
def test_results_do_not_depend_on_the_number_of_threads():
    code = """
from knok_lab.hardware import processor
processor.cores = lambda: {threads}
model.reference(x, w), model.compile(), time.sleep(1)
before = thread_count()
seen = {{hashlib.sha256(b"".join(map(bytes, map(np.ravel, model(x, w))))).hexdigest()
        for _ in range(200)}}
assert thread_count() - before >= {threads} - 4 and model.check(x, w).passed
print(*seen)
"""
    outputs = {run_script("import hashlib" + MODEL + code.format(threads=n)) for n in (1, 2, 7, 64)}
    assert len(outputs) == 1 and len(outputs.pop().split()) == 1


@on_linux
@pytest.mark.parametrize(
    ("setting", "helpers"),
    [
        ("", processor.cores() - 1),
        ("os.environ['KNOK_LAB_THREADS'] = '1'", 0),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", 0),
    ],
)
def test_one_pool_serves_every_graph_and_sleeps_when_idle(setting, helpers):
    run_script(f"""{setting}{MODEL}
other = model.to("cpu")
model.compile(), time.sleep(2)
before = thread_count()
for _ in range(20):
    model(x, w), other(x, w)
assert thread_count() - before == {helpers}
time.sleep(0.3)
start = time.process_time()
time.sleep(1)
assert time.process_time() - start < 0.02
""")


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, None),
        ({"a/cpu.max": "50000 100000", "a/b/cpu.max": "800000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, files, cores):
    for name, text in (files | {"own": "0::/a/b\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert processor._quota(tmp_path, tmp_path / "own") == cores
    monkeypatch.setattr(processor, "_quota", lambda: 1)
    assert processor.cores.__wrapped__() == 1


@pytest.mark.parametrize("setting", ["0", "-2", "many", "1.5"])
def test_a_bad_number_of_threads_is_refused(monkeypatch, setting):
    monkeypatch.setitem(os.environ, "KNOK_LAB_THREADS", setting)
    with pytest.raises(kl.OptionError, match="KNOK_LAB_THREADS"):
        processor.cores.__wrapped__()


ENDLESS = {
    "tiny steps": "kl.fori_loop(0, 2**31 - 1, lambda i, t: kl.tanh(t) + 1, table[0, :4])",
    "one kernel": "kl.sin(table[:, None, :] * table[None] + table[0]).max(2).sum(0)[:4]",
    "whole updates": "kl.fori_loop(0, 10**6, lambda i, t: kl.sin(t) + 1, table)[0, :4]",
}


@pytest.mark.parametrize("work", ENDLESS)
def test_interrupt_stops_a_call_changes_nothing_and_leaves_nothing_running(work):
    """Each of these would run for far longer than the alarm allows."""
    run_script(f"""
@kl.graph
def endless(table: InOut[f32[3000, 2000]], total: InOut[f32[4]]):
    table[5] = 7
    total += {ENDLESS[work]}
@kl.graph
def product(x: f32[300, 300]):
    return x @ x
endless.compile()
for hold in (np.array, kl.Variable):
    table, total = hold(np.ones((3000, 2000), np.float32)), hold(np.zeros(4, np.float32))
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    signal.alarm(20)
    try:
        endless(table, total)
        raise SystemExit("it was not interrupted")
    except KeyboardInterrupt:
        signal.alarm(0)
    start = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - start < 0.05
    assert (np.asarray(table) == 1).all() and not np.asarray(total).any()
    assert (product(np.ones((300, 300))) == 300).all()
""")


def test_other_threads_and_signal_handlers_run_during_a_call():
    run_script("""
@kl.graph
def slow(x: f32[400, 400]):
    return kl.fori_loop(0, 1500, lambda i, y: y @ x, x)
@kl.graph
def product(x: f32[300, 300]):
    return (x @ x) @ x
x, ones, seen = np.eye(400, dtype=np.float32), np.ones((300, 300), np.float32), []
slow.compile(), product(ones)
signal.signal(signal.SIGINT, lambda *_: seen.append(product(ones)[0, 0]))
threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
assert np.array_equal(slow(x), x) and seen == [90_000]
""")


def test_python_may_exit_while_threads_are_in_calls():
    for _ in range(3):
        run_script(f"""{MODEL}
kept = model(x, w)
def repeat():
    while True:
        model(x, w)
for _ in range(3):
    threading.Thread(target=repeat, daemon=True).start()
time.sleep(0.2)
""")


@pytest.mark.parametrize("dtype", [np.float32, np.float64, ml_dtypes.bfloat16])
def test_subnormals_are_kept_on_every_thread(dtype):
    x = np.full((500, 400), ml_dtypes.finfo(dtype).smallest_subnormal * 4, dtype)
    eye = np.eye(400, dtype=dtype)
    half, larger, product, is_zero = run(lambda x, e: (x / 2, x * 2.0**90, x @ e, x == 0), x, eye)
    assert (half * 2 == x).all() and half.all() and (larger == x * dtype(2.0**90)).all()
    assert np.array_equal(product, x) and not is_zero.any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_take_and_give_subnormals(dtype):
    from scipy.special import erf

    info, names = np.finfo(dtype), [*sorted(set(TRANSCENDENTALS) - {"power"}), "sqrt"]
    tiny = (2.0 ** np.linspace(info.minexp - info.nmant, info.minexp + 1, 301)).astype(dtype)

    def functions(m, x, logs):
        special = {"erf": erf} if m is np else {}
        results = [(special.get(name) or getattr(m, name))(x) for name in names]
        return *results, m.exp(logs), m.exp2(logs * 1.4375), x**0.75, x % x[40], x // x[40]

    logs = np.log(tiny)
    exact = functions(np, tiny.astype("f8"), logs.astype("f8"))
    actual = run(lambda x, logs: functions(kl, x, logs), tiny, logs)
    exact = (*exact[:-4], np.exp2((logs * 1.4375).astype("f8")), *exact[-3:-1], tiny // tiny[40])
    for name, ours, theirs in zip([*names, *"12345"], actual, exact, strict=True):
        error = abs(ours - theirs) - 4 * float(info.eps) * abs(theirs)
        assert (error <= float(info.smallest_subnormal)).all(), name
