"""The stages, the cache and the worker process."""

import gc
import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import psutil
import pytest
from helpers import graph_for, normal, program_of, run

import knok_lab as kl
from knok_lab.compiler import cache, client
from knok_lab.hardware import processor
from knok_lab.ir.stages import STAGES
from knok_lab.process import Worker
from knok_lab.workers import compiler_worker, helping_compilers

X = normal(4)
# Each sine is a few hundred operations, so this keeps the compiler busy for many seconds.
SLOW = "def slow(x: f64[64]):\n    for k in range(200):\n        x = sin(x) + k\n    return x"


def fresh(scale=2.0):
    return graph_for(lambda x: kl.exp(x) * scale, X)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("KNOK_LAB_CACHE", str(tmp_path))
    return tmp_path


def test_every_stage_is_mlir_of_its_own():
    texts = {stage: fresh().mlir(stage) for stage in STAGES}
    marks = {"input": "linalg.generic", "flow": "flow.dispatch", "stream": "stream.cmd.execute"}
    marks |= {"executable-targets": "llvm.func", "hal": "hal.command_buffer", "vm": "vm.module"}
    assert all(mark in texts[stage] for stage, mark in marks.items())
    with pytest.raises(kl.OptionError, match="Did you mean flow"):
        fresh().mlir("flwo")


def test_the_kernel_never_imports_the_compiler_or_graphviz():
    code = """
import sys, knok_lab as kl
@kl.graph
def g(x: kl.f32): return -x
assert g(1) == -1 and g.mlir() and not {"iree.compiler", "pygraphviz", "IPython"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True).stderr == b""


def test_the_cache_keys_on_the_ir_the_flags_iree_and_the_processor(folder, monkeypatch):
    def is_compiled(graph):
        graph(X)
        return not program_of(graph).compilation.was_cached

    assert [is_compiled(graph) for graph in (fresh(2.5), fresh(2.5), fresh(3.5))] == [1, 0, 1]
    assert is_compiled(fresh(2.5).to("cpu", ["--iree-opt-level=O1"]))
    for owner, fact in ((processor, "description"), (client, "_compiler_version")):
        changed = getattr(owner, fact)() + " another"
        monkeypatch.setattr(owner, fact, lambda changed=changed: changed)
        assert is_compiled(fresh(2.5))


def layers(count, scale):
    def function(x, w):
        for k in range(count):
            x = kl.softmax(kl.tanh(x @ w[k]))
        return x * scale

    return graph_for(function, normal(9, 23), normal(count, 23, 23))


def test_equal_layers_compile_once_and_an_edit_compiles_what_it_changed(folder, compiles):
    def compiled_kernels(graph):
        compiles.clear()
        assert graph.check().passed
        return compiles.count("compile_kernel")

    assert compiled_kernels(first := layers(30, 2)) == 3
    assert compiled_kernels(layers(30, 3)) == 1 and compiled_kernels(layers(7, 2)) == 0
    for entry in folder.iterdir():
        entry.unlink()
    assert compiled_kernels(layers(30, 2)) == 0, "those of `first` are in memory"
    assert compiled_kernels(layers(30, 4)) == 1 and first


@pytest.mark.skipif(processor.cores() == 1, reason="there is one core")
def test_new_kernels_are_shared_among_compilers(folder, monkeypatch):
    busy, call = set(), Worker.call

    def watched(worker, job, *arguments):
        busy.update([worker] * (job == "compile_kernel"))
        return call(worker, job, *arguments)

    helping_compilers(2)[0].call("warm_up", program_of(fresh()).flags)
    monkeypatch.setattr(Worker, "call", watched)
    results = run(lambda x: [kl.tanh(x) * (k + 0.123) for k in range(20)], X)
    kl.assert_close(results, [np.tanh(X) * (k + 0.123) for k in range(20)])
    assert len(busy) > 1


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_compiled_again(folder, compiles, damage):
    def result():
        gc.collect()  # so that no kernel is left in memory
        return fresh(4.5)(X)

    expected = result()
    for entry in folder.iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        assert (result() == expected).all()
    assert sum(job.startswith("compile") for job in compiles) == 2


def test_the_cache_drops_its_least_recently_used_entries_and_nothing_else(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 3500)
    (folder / "notes.txt").write_bytes(bytes(9000))
    for age, key in enumerate("abc"):
        cache.store(key, bytes(1000))
        os.utime(folder / f"{key}.knokcache", (age, age))
    cache.load("a")
    cache.store("d", bytes(1000))
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c", "d", "notes"]


def test_an_unusable_cache_folder_only_costs_time(folder, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setenv("KNOK_LAB_CACHE", str(folder / "file"))
    kl.assert_close(fresh()(X), fresh().reference(X))


def test_several_processes_share_the_cache(folder):
    code = """
from knok_lab.compiler import cache
cache.MOST_BYTES = 300_000
for n in range(300):
    cache.store(str(n % 7), bytes([n % 7]) * 100_000)
    assert cache.load(str(n % 5)) in (None, bytes([n % 5]) * 100_000)
"""
    processes = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]


def test_a_compiler_crash_is_an_error_and_the_next_compile_works(folder):
    with pytest.raises(kl.CompileError, match="the compiler crashed"):
        fresh().to("cpu", ["--iree-llvmcpu-target-cpu=no-such-processor"])(X)
    (worker := compiler_worker.start()).send_signal(signal.SIGSEGV)
    worker.wait()
    kl.assert_close(fresh(6.5)(X), np.exp(X) * 6.5)


def test_a_fault_in_our_own_code_is_an_error_and_is_not_tried_again(folder, monkeypatch):
    worker = Worker("altered_compiler")
    worker.call("break_our_code_once")
    monkeypatch.setattr(client, "compiler_worker", worker)
    with pytest.raises(kl.CompileError, match=r"a fault in knok-lab.*\n.*ZeroDivisionError"):
        fresh(5.5)(X)
    kl.assert_close(fresh(5.5)(X), np.exp(X) * 5.5)


def test_a_malformed_pass_pipeline_is_an_error(folder):
    with pytest.raises(kl.KnokError, match="no-such-pass"):
        fresh().to("cpu", ["--iree-preprocessing-pass-pipeline=builtin.module(no-such-pass)"])(X)


def test_interrupt_ends_a_compile_and_keeps_the_notebook(notebook, capsys, monkeypatch):
    share_out = client.share_out

    def interrupted(*arguments):
        """Timed from the cell's start, the signal could fall between two of the worker's jobs."""
        monkeypatch.setattr(client, "share_out", share_out)
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
        return share_out(*arguments)

    notebook.run("kept = 1")
    worker = compiler_worker.start()
    monkeypatch.setattr(client, "share_out", interrupted)
    with pytest.raises(KeyboardInterrupt):
        notebook.graph(SLOW, "")
    assert worker.poll() == -signal.SIGKILL and "cpu · interrupted" in capsys.readouterr().out
    notebook.graph("def g(x: f32 = 2):\n    return x + kept + 0.25", "-o y")
    assert notebook["y"] == 3.25


def test_workers_start_with_the_extension_and_die_with_a_killed_kernel():
    code = f"""
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
shell.run_line_magic("load_ext", "knok_lab")
print(flush=True)
shell.run_cell_magic("knok_graph", "", {SLOW!r})
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as kernel:
        kernel.stdout.readline()
        workers = psutil.Process(kernel.pid).children()
        time.sleep(2)
        kernel.kill()
    _, alive = psutil.wait_procs(workers, timeout=5)
    assert len(workers) == 2 and all(w.status() == psutil.STATUS_ZOMBIE for w in alive)
