"""Each kernel's time, cost and source."""

import itertools
import json
import platform
from dataclasses import replace

import numpy as np
import pytest
from helpers import needs_vulkan, normal
from test_explorer import LAYERS

import knok_lab as kl
from knok_lab.analysis.findings import find
from knok_lab.analysis.roofline import Peaks
from knok_lab.frontends.cell import run_cell


def graph_of(code, target="cpu"):
    return run_cell(code, {}, target).entry(None)


@pytest.mark.parametrize("decorator", ["", "@graph(inline=False)"])
def test_kernels_have_their_calls_names_and_their_lines(decorator):
    profile = graph_of(decorator + LAYERS).profile()
    first, second, last = profile.kernels
    assert (first.name, second.name) == ("first: matmul + floor", "second: matmul + floor")
    assert (first.lines, last.lines) == ((3,), (8,))
    assert first.flops == second.flops == 32 * 64 * (2 * 64 + 1)
    assert first.bytes == 4 * (2 * 32 * 64 + 64 * 64)
    assert all(kernel.seconds > 0 for kernel in profile.kernels)
    assert "second: matmul + floor" in repr(profile) and "GFLOP/s" in profile._repr_html_()


@pytest.mark.usefixtures("either_way")
def test_a_kernel_in_a_loop_counts_every_step_and_one_in_a_skipped_branch_none():
    profile = graph_of("""
def g(x: f32[8, 8], go: bool = False):
    x = fori_loop(0, 1000, lambda _, h: tanh(h @ x), x)
    return cond(go, lambda: exp(x), lambda: x)""").profile()
    by_name = {kernel.name: kernel for kernel in profile.kernels}
    step, skipped = by_name["x = matmul + tanh"], by_name["exp"]
    assert (step.runs, step.flops) == (1000, 1000 * 64 * 17)
    assert (skipped.runs, skipped.seconds, skipped.flops) == (0, 0, 0)


@pytest.mark.parametrize("dtype", ["bool", "i32", "f16", "bf16", "f64"])
def test_every_type_and_captured_arrays(dtype):
    code = f"\nw = arange(6.0)\ndef g(x: {dtype}[6], empty: f32[0], s: f32):\n"
    assert graph_of(code + "    return x.astype(f32) * w + s").profile().kernels


def test_the_callers_arrays_are_left_alone():
    @kl.graph
    def double(x: kl.InOut[kl.f32[64]]):
        x += x

    x = normal(64)
    assert double.profile(x).kernels and np.array_equal(x, normal(64))


@pytest.mark.usefixtures("either_way")
def test_packed_products_are_profiled():
    graph = graph_of("\ndef g(a: f32[130, 70], b: f32[70, 1030]):\n    return a @ b")
    kernels = graph.profile().kernels
    assert "(copy)" in kernels[0].name and kernels[0].seconds > 0
    assert sum(kernel.flops for kernel in kernels) == 2 * 130 * 1030 * 70


@needs_vulkan
def test_on_a_gpu():
    kernels = graph_of(LAYERS, "vulkan").profile().kernels
    assert kernels[0].name == "first: matmul + floor" and all(
        kernel.seconds > 0 for kernel in kernels
    )


def findings(code, seconds, whole):
    """For made-up times, on a machine of 100 GFLOP/s and 10 GB/s."""
    graph = graph_of(code)
    profile = graph.profile()
    timed = tuple(replace(k, seconds=s) for k, s in zip(profile.kernels, seconds, strict=True))
    kernels = graph.job({}, {}).explorer.kernels
    return find(replace(profile, kernels=timed, seconds=whole), kernels, Peaks(100e9, (10e9,) * 4))


def test_findings_follow_from_the_times_and_the_ir():
    code = "\ndef g(a: f32[512, 512]):\n    return softmax(a @ a)"
    rows, product, between = findings(code, [1e-9, 3e-3, 1e-3], 4e-3)  # the first only packs
    assert [x.seconds for x in (rows, product, between)] == pytest.approx(
        [1e-3 - 2**21 / 10e9, 3e-3 - 2**28 / 100e9, 2**21 / 10e9]
    )
    assert (product.kind, rows.kind) == ("compute-bound", "below the roof")
    assert "89 GFLOP/s" in product.text and "75% of the time" in product.text
    assert between.kernels == (2, 3) and "1 MiB is written out" in between.text
    assert "memory-bound" in [x.kind for x in findings(code, [1e-9, 1e-3, 2.5e-4], 2e-3)]
    assert findings(code, [5e-3, 3e-3, 1e-3], 9e-3)[0].kind == "packing"
    assert all("100% of the roof" in x.text for x in findings(code, [0, 1e-6, 1e-6], 2e-6)[1:])
    assert findings(code, [1e-9, 1e-3, 1e-3], 1)[0].kind == "overhead"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it reads x86 code")
def test_a_kernel_of_scalar_instructions_is_found():
    (found,) = findings("\ndef g(a: f32[2000]):\n    return cumsum(a)", [1e-3], 1e-3)
    assert found.kind == "not vectorized"


@pytest.mark.usefixtures("either_way")
def test_a_softmax_that_is_written_out_keeps_each_of_its_lines():
    @kl.graph
    def written_out(x: kl.f32[4, 64, 64]):
        largest = x.max(axis=-1, keepdims=True)
        weights = kl.exp(x - largest)
        total = weights.sum(axis=-1, keepdims=True)
        return weights / total

    (kernel,) = written_out.profile().kernels
    assert len(kernel.lines) == 4 and kernel.flops == 5 * 4 * 64 * 64
    assert written_out.check().passed


MODEL = """
def mlp(x, up):
    hidden = tanh(x @ up)
    return hidden @ up.T

def block(x, up):
    return x + mlp(layer_norm(x), up)

def model(x: f32[64, 128], ups: f32[6, 128, 1024], head: f32[128, 4]):
    for up in ups:
        x = block(x, up)
    return x @ head"""


def test_totals_group_equal_layers_and_add_up():
    profile = graph_of(MODEL).profile()
    whole = sum(kernel.seconds for kernel in profile.kernels)
    for kind in ("line", "op", "kernel"):
        seconds = [total.seconds for total in profile.by(kind)]
        assert sum(seconds) == pytest.approx(whole) and seconds == sorted(seconds, reverse=True)
    assert {x.line: x.count for x in profile.by("line")} == {3: 6, 4: 6, 7: 6, 12: 1}
    layers = {x.name: x for x in profile.by("layer")}
    assert {k: x.count for k, x in layers.items()} == {
        "block": 6,
        "block/mlp": 6,
        "(in no layer)": 1,
    }
    assert layers["block"].share + layers["(in no layer)"].share == pytest.approx(1)
    assert {x.name: x.count for x in profile.by("op")}["matmul"] == 13
    assert {x.name: x.count for x in profile.by("kernel")}["block/mlp: hidden = matmul + tanh"] == 6
    assert "slowest lines" in repr(profile) and "hidden = tanh(x @ up)" in profile._repr_html_()
    with pytest.raises(kl.OptionError, match="Did you mean layer"):
        profile.by("layers")


@pytest.mark.usefixtures("either_way")
def test_a_trace_has_every_kernel_and_no_thread_does_two_things_at_once(tmp_path):
    profile = graph_of(MODEL).profile()
    profile.save_trace(path := tmp_path / "trace.json")
    events = [x for x in json.loads(path.read_text())["traceEvents"] if x["ph"] == "X"]
    numbers = {number for event in events for number in event["args"]["kernels"]}
    assert numbers == {number for kernel in profile.kernels for number in kernel.numbers}
    for first, second in itertools.pairwise(sorted(events, key=lambda x: (x["tid"], x["ts"]))):
        assert first["tid"] < second["tid"] or first["ts"] + first["dur"] <= second["ts"] + 0.002
    with pytest.raises(kl.KnokError, match="cannot write"):
        profile.save_trace(tmp_path / "absent" / "trace.json")


def test_the_timeline_of_a_long_loop_is_cut_and_says_so():
    code = "\ndef g(x: f32[8]):\n    return fori_loop(0, 5000, lambda _, h: tanh(h), x)"
    timeline = graph_of(code).profile().timeline
    assert len(timeline.events) == 2000 and "first 2,000" in timeline.remark


@pytest.mark.usefixtures("either_way")
def test_a_gather_is_charged_the_rows_that_it_reads():
    code = "\ndef g(ids: i32[8], table: f32[30000, 256]):\n    return table[ids] * 2"
    assert 2 * 8 * 1024 <= max(x.bytes for x in graph_of(code).profile().kernels) < 3 * 8 * 1024
