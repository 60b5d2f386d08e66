"""Memory stays alive and whole: for awkward arguments, after Ctrl-C, across threads and forks."""

import copy
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from helpers import LAYOUTS, graph_for, needs_vulkan, normal, run_script

import knok_lab as kl
from knok_lab import InOut, f32


@pytest.mark.parametrize("size", [1000, 3_000_000])
@pytest.mark.parametrize("way", ["cpu", "vmvx", "engine"])
def test_several_arguments_that_must_be_copied(way, size):
    a, b = normal(size), normal(size, seed=1)
    call = graph = graph_for(lambda a, b: (a - b, b), a, b, target=way.replace("engine", "cpu"))
    if way == "engine":
        engine, artifact = kl.Engine(), graph.compile()
        call = lambda *arrays: engine.run(artifact, *arrays)  # noqa: E731
    layouts = list(LAYOUTS.values())
    pairs = itertools.product(layouts, layouts) if size == 1000 else [layouts[2:4]]
    for first, second in pairs:
        difference, same = call(first(a), second(b))
        assert np.array_equal(difference, a - b) and np.array_equal(same, b)


def test_captured_arrays_that_must_be_copied():
    w = normal(40, 30)
    graph = graph_for(lambda x: (x @ kl.asarray(w).T, x * kl.asarray(w)[::2, :][0]), w)
    for _ in range(2):
        product, scaled = graph(np.asfortranarray(w))
        kl.assert_close(product, w @ w.T, atol=1e-4)
        kl.assert_close(scaled, w * w[0])


def is_in_memory(weight):
    return weight.storage._latest() is not None


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_packed_weight_is_kept_once_and_comes_back_bit_for_bit(dtype, tmp_path):
    first, turned, tied = (normal(300, 301, seed=seed).astype(dtype) / 17 for seed in range(3))
    filters = normal(3, 3, 301, 40).astype(dtype) / 50
    first[5, 300], first[0, 0] = np.finfo(dtype).smallest_subnormal, -0.0

    def function(x):
        hidden = x @ first @ kl.asarray(turned).T @ tied + kl.asarray(tied)[kl.argmax(x, 1)]
        return kl.conv2d(hidden.reshape(1, 3, 3, 301), filters)

    graph = graph_for(function, x := normal(9, 300).astype(dtype))
    expected, result = graph.reference(x), graph(x)
    weights = [node.attributes["data"] for node in graph.ir.nodes if node.op == "captured"]
    assert list(map(is_in_memory, weights)) == [False, False, True, False]
    for weight, original in zip(weights, (first, turned, tied, filters), strict=True):
        assert weight.array.tobytes() == original.tobytes()
    assert np.array_equal(graph.reference(x), expected) and graph.check(x).passed
    graph.compile().save(tmp_path / "a.knok")
    assert np.array_equal(kl.Engine().run(kl.Artifact.load(tmp_path / "a.knok"), x), result)
    assert not is_in_memory(weights[0])


def test_a_models_sizes_share_its_one_packed_weight():
    model = onnx.parser.parse_model(
        '<opset_import: ["" : 17]> g (float[N, 400] x) => (float[N, 300] y)'
        "{ y = Gemm <transB = 1> (x, w) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(w := normal(300, 400), "w"))
    graph, storages = kl.from_onnx(model), set()
    for rows in (1, 7, 64):
        kl.assert_close(graph(x := normal(rows, 400)), np.float64(x) @ w.T, atol=1e-4)
        (weight,) = graph.with_inputs([x], {})[0].program.binary.weights
        assert not is_in_memory(weight)
        storages.add(weight.storage)
    assert len(storages) == 1


def test_an_interrupted_run_on_irees_runtime_keeps_its_arrays_until_it_ends():
    run_script("""
from knok_lab.runtime.instance import Instance
Instance.has_plan = False
@kl.graph
def slow(x: f32[4_000_000], y: f32[4_000_000]):
    return kl.fori_loop(0, 60, lambda i, total: kl.sin(total + x) * y, x)
def arguments():
    return np.ones(4_000_000, np.float32), np.ones((4_000_000, 2), np.float32)[:, 0]
start = time.perf_counter()
expected = slow(*arguments())
for is_last in (False, True):  # the last one is still running when Python exits
    x, y = arguments()
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        slow(x, y)
        raise SystemExit("it was not interrupted")
    except KeyboardInterrupt:
        pass
    del x, y
    gc.collect()
    assert is_last or np.array_equal(slow(*arguments()), expected)
del slow
gc.collect()
""")


def test_a_fork_while_other_threads_are_in_calls():
    run_script("""
@kl.graph
def step(v: InOut[f32[64]]):
    v[...] = kl.fori_loop(0, 300, lambda i, v: v * 1 + i.astype(f32) * 0, v) + 1
@kl.graph
def product(x: f32[300, 300]):
    return x @ x
v, x = kl.Variable(np.zeros(64, np.float32)), np.ones((300, 300), np.float32)
engine, artifact = kl.Engine(), product.compile()
calls = lambda: step(v), lambda: product(x), lambda: engine.run(artifact, x)
def repeat(call):
    while not done.is_set():
        call()
done, kept = threading.Event(), [call() for call in calls]
threads = [threading.Thread(target=repeat, args=[call]) for call in calls]
for thread in threads:
    thread.start()
try:
    for _ in range(12):
        if not (child := os.fork()):
            signal.alarm(60)
            before = v.read()
            kept = [call() for call in calls]
            os._exit(not ((v.read() == before + 1).all() and kept[1][0, 0] == kept[2][0, 0] == 300))
        assert os.waitpid(child, 0)[1] == 0
finally:
    done.set()
""")


@needs_vulkan
def test_a_forked_process_is_refused_its_parents_gpu():
    run_script("""
@kl.graph(target="vulkan")
def g(x: f32[4]):
    return -x
g(np.ones(4))
if not (child := os.fork()):
    signal.alarm(60)
    try:
        g(np.ones(4))
    except kl.RunError as error:
        os._exit("spawn" not in str(error))
    os._exit(1)
assert os.waitpid(child, 0)[1] == 0
""")


@kl.graph
def count(a: InOut[f32[5000]], b: InOut[f32[5000]]):
    a += 1
    b += 1


@kl.graph
def total(a: f32[5000]):
    return a.sum()


@pytest.mark.parametrize("hold", [kl.Variable, np.array])
def test_threads_that_share_what_they_update_lose_nothing(hold):
    a, b = (hold(np.zeros(5000, np.float32)) for _ in range(2))
    engine, artifact = kl.Engine(), count.compile()
    calls = [lambda: count(a, b), lambda: count(b, a), lambda: engine.run(artifact, a, b)]
    calls += [lambda: count.reference(b, a), lambda: total(a)]
    with ThreadPoolExecutor(5) as pool:
        for work in [pool.submit(lambda f=f: [f() for _ in range(500)]) for f in calls]:
            work.result()
    assert (np.asarray(a) == 2000).all() and (np.asarray(b) == 2000).all()


def test_a_variable_is_never_read_without_a_copy_and_can_be_copied():
    variable = kl.Variable([1.0, 2.0])
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(variable, copy=False)
    for other in (copy.deepcopy(variable), pickle.loads(pickle.dumps(variable))):
        assert other.read().tolist() == [1, 2] and other.type == variable.type
