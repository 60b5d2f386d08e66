"""Each kernel's time, cost and source."""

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
    step, skipped = by_name["matmul + tanh"], by_name["exp"]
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
    product, rows, between = findings(code, [1e-9, 3e-3, 1e-3], 4e-3)  # the first only packs
    assert (product.kind, rows.kind) == ("compute-bound", "below the roof")
    assert "89 GFLOP/s" in product.text and "75% of the time" in product.text
    assert between.kernels == (2, 3) and "1 MiB is written out" in between.text
    assert findings(code, [1e-9, 1e-3, 2.5e-4], 2e-3)[1].kind == "memory-bound"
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
