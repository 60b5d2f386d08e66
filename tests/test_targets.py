"""Choosing a target, its code, and running on a GPU."""

import base64
import ctypes
import gzip
import re
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from helpers import graph_for, needs_vulkan, normal

import knok_lab as kl
from knok_lab import InOut, f32
from knok_lab.cli import main
from knok_lab.compiler.targets import find_target
from knok_lab.hardware import gpus, processor, vulkan
from knok_lab.runtime.devices import device_for
from knok_lab.runtime.transfers import Resident, download

X = normal(64, 64)
SOFTWARE = gpus.Gpu("llvmpipe", 1, is_software=True)
H100 = gpus.Gpu("NVIDIA H100", 1, "sm_90")


@kl.graph
def layer(x: f32[64, 64]):
    return kl.relu(x @ x + 1)


@pytest.fixture
def machine(monkeypatch):
    """Pretends that the machine has these GPUs, by driver."""

    def install(**found):
        monkeypatch.setattr(gpus, "find", found.get)
        find_target.cache_clear()

    yield install
    find_target.cache_clear()


@pytest.mark.parametrize(
    ("target", "present", "absent"),
    [
        ("cpu:avx2", "%ymm", "%zmm"),
        ("cpu:avx512", "%zmm", ".loc"),
        ("cpu:arm", "fmla", "%ymm"),
        ("vmvx", "vm.func", "linalg"),
        ("vulkan-spirv", "spirv.EntryPoint", "linalg"),
        ("vulkan:rdna3", "spirv.EntryPoint", "linalg"),
        ("cuda:sm_86", ".target sm_86", "tf32"),
        ("hip:gfx1100", "s_endpgm", "xf32"),
        ("metal-spirv", "kernel void", "double"),
    ],
)
def test_each_target_shows_its_code(target, present, absent):
    code = layer.to(target).assembly()
    assert present in code and absent not in code


@pytest.mark.parametrize("target", ["cuda", "hip", "metal", "vulkan", "gpu"])
def test_with_no_device_a_target_compiles_but_never_runs_on_the_cpu(
    machine, notebook, capsys, target
):
    machine()
    with pytest.raises(kl.TargetError, match=r"cannot run g on \w+ here\n.*(needs|Install)"):
        notebook.graph("def g(x: f32[4]):\n    return -x", f"--target {target} -o y")
    notebook.graph("def g(x: f32[4]):\n    return -x", f"--target {target}")
    shown = capsys.readouterr().out
    assert "compiled, cannot run here" in shown and "The Assembly tab has its code" in shown
    assert "y" not in notebook and notebook["g"].assembly()


def test_a_page_can_be_saved_for_a_target_with_no_device(machine, tmp_path):
    machine()
    layer.to("cuda").save_html(tmp_path / "layer.html")
    page = (tmp_path / "layer.html").read_text(encoding="utf-8")
    packed = re.search(r'"text/assembly": "(.*?)"', page)[1]
    assert b".target sm_80" in gzip.decompress(base64.b64decode(packed))


def test_code_for_another_processor_is_not_run(monkeypatch):
    foreign = "cpu:arm" if processor.family() == "x86_64" else "cpu:avx2"
    with pytest.raises(kl.TargetError, match="and this CPU is"):
        layer.to(foreign)(X)
    with pytest.raises(kl.TargetError, match="only for reading"):
        layer.to("vulkan:ampere")(X)
    monkeypatch.setattr(processor, "family", lambda: "x86_64")
    monkeypatch.setattr(processor, "description", lambda: "pni ssse3 sse4_1 sse4_2 popcnt avx")
    with pytest.raises(kl.TargetError, match=r"uses avx2, bmi, bmi2, .*which this CPU lacks"):
        layer.to("cpu:avx2")(X)


@pytest.mark.parametrize(
    "name", ["cuda:h100", "cuda:sm_35", "metal:m1", "cpu:a b", "gpu:sm_80", "cpu:avx3", "hip:gfx1"]
)
def test_a_bad_architecture_is_refused(name):
    with pytest.raises(kl.OptionError):
        layer.to(name).assembly()


def test_a_card_newer_than_iree_gets_the_nearest_ptx(machine):
    machine(cuda=H100)
    graph = layer.to("cuda")
    assert ".target sm_89" in graph.assembly()
    assert "cannot generate sm_90, so this is sm_89" in graph.job({}, {}).draw().notes[0]


def test_the_architecture_of_an_amd_card_is_read_from_the_kernel(tmp_path):
    for node, version in enumerate((0, 90010)):
        (tmp_path / str(node)).mkdir()
        (tmp_path / f"{node}/properties").write_text(
            f"simd_count 4\ngfx_target_version {version}\n"
        )
    assert gpus.hip_arch(tmp_path) == "gfx90a"


def test_gpu_prefers_hardware_to_software(machine, monkeypatch):
    machine(vulkan=SOFTWARE, cuda=H100)
    assert layer.to("gpu").target == "cuda"
    machine(vulkan=SOFTWARE)
    assert find_target("gpu").device == "llvmpipe, a software device"

    kinds = ["cpu", "integrated-gpu", "discrete-gpu"]
    driver = SimpleNamespace(
        query_available_devices=lambda: [{"path": "", "device_id": number} for number in range(3)],
        dump_device_info=lambda n: (
            f"name: {n}\ntype: {kinds[n]}\nfeature_tier[vulkan-1.3]: supported"
        ),
    )
    monkeypatch.setattr(vulkan, "abilities_of", lambda facts: vulkan.Abilities())
    assert gpus.best_vulkan(driver).device_id == 2


@pytest.mark.parametrize(
    ("target", "body", "reason"),
    [
        ("metal", "x.astype(f64) * 3", "astype needs f64, which metal lacks"),
        ("vmvx", "x.astype(f16)", "astype needs f16, which vmvx lacks"),
        ("vulkan", "exp(x.astype(f64))", "vulkan cannot compute exp to the precision of f64"),
    ],
)
def test_what_a_target_cannot_do_is_refused_at_its_line(notebook, target, body, reason):
    with pytest.raises(kl.TargetError, match=rf"{reason}\n  cell line 3"):
        notebook.graph(f"def g(x: f32[4]):\n    return {body}", f"-t {target} --no-run")


def test_a_vulkan_device_without_f64_refuses_it(machine):
    machine(vulkan=gpus.Gpu("small", 1, abilities=vulkan.Abilities(compute=("fp32", "int32"))))
    with pytest.raises(kl.TargetError, match="needs f64"):
        graph_for(lambda x: -x, np.ones(2), target="vulkan").assembly()


def test_targets_and_doctor_say_what_runs_and_what_to_install(machine, capsys):
    machine()
    assert [item.name for item in kl.targets() if item.can_run] == ["cpu", "vmvx"]
    assert "libcuda" in kl.targets()._repr_html_()
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert "iree-base-compiler 3." in report and "mesa-vulkan-drivers" in report
    assert "cpu     matches reference" in report


@needs_vulkan
def test_gpu_timings_name_the_device_and_show_the_transfers(notebook, capsys):
    timing = layer.to("vulkan").benchmark()
    assert list(timing.phases) == ["upload", "kernels", "download"]
    notebook.graph("def g(x: f32[4]):\n    return -x", "-t vulkan")
    header = capsys.readouterr().out.splitlines()[1]
    assert "matches reference" in header and f"s on {gpus.find('vulkan').label}" in header


@needs_vulkan
def test_variables_stay_on_the_gpu(monkeypatch):
    @kl.graph(target="vulkan")
    def step(w: InOut[f32[3]], rate: f32[3], x: f32[3]):
        w += rate * x
        return w.sum()

    weights, rate = kl.Variable([0, 0, 0], f32), kl.Variable([1, 1, 1], f32)
    downloads = []

    def noted(device, tensors):
        downloads.extend(tensor.shape for tensor in tensors)
        return download(device, tensors)

    for module in ("on_gpu", "transfers"):
        monkeypatch.setattr(f"knok_lab.runtime.{module}.download", noted)
    totals = [step(weights, rate, x=[1, 2, 3]) for _ in range(3)]
    assert totals == [6, 12, 18] and downloads == [()] * 3
    assert isinstance(weights.contents, Resident) and isinstance(rate.contents, Resident)
    assert step.to("cpu")(weights, rate, [1, 1, 1]) == 21
    array = weights.read()
    assert step(array, rate, rate) == 24 and array.tolist() == [5, 8, 11]


@needs_vulkan
def test_arrays_of_any_size_and_layout_reach_the_gpu_and_come_back():
    """The second is larger than the staging memory, and the others end within a word."""
    arrays = (
        normal(3) > 0,
        normal(2100, 2001).T,
        np.int8([[1, 2, 3]])[:, ::-1],
        normal(5, dtype="e"),
    )
    results = graph_for(lambda *tensors: tensors, *arrays, target="vulkan")(*arrays)
    assert all(map(np.array_equal, results, arrays, strict=True))


@needs_vulkan
def test_errors_and_results_on_the_gpu_are_as_on_the_cpu():
    @kl.graph(target="vulkan")
    def g(x: f32[3], ids: kl.i32[2]):
        return x[ids], x, x.at[0].set(9), x[:0], x > 1

    x = np.float32([1, 2, 3])
    results = g(x, [2, -3])
    assert [r.tolist() for r in results] == [[3, 1], [1, 2, 3], [9, 2, 3], [], [False, True, True]]
    assert all(type(r) is np.ndarray and r.flags.writeable for r in results)
    with pytest.raises(kl.RangeError, match=r"x\[ids\]"):
        g(x, [0, 3])


@pytest.mark.parametrize("target", ["cpu", pytest.param("vulkan", marks=needs_vulkan)])
def test_long_reductions_reach_their_last_element(target):
    @kl.graph(target=target)
    def g(x: f32[200_003], ids: kl.i32[200_003]):
        return x.max(), x.argmax(), (x < 9).all(), ids.sum(), ids @ ids, ids.cumsum(), x[ids]

    x, ids = np.linspace(0, 9, 200_003), np.ones(200_003, np.int32)
    *numbers, running, _ = g(x, ids)
    assert numbers == [9, 200_002, False, 200_003, 200_003] and (running == ids.cumsum()).all()
    ids[-1] = 200_003
    with pytest.raises(kl.RangeError, match=r"x\[ids\]"):
        g(x, ids)


@pytest.mark.parametrize("target", ["cuda", "hip"])
@pytest.mark.usefixtures("without_plans")
def test_every_warps_part_of_a_sum_is_read(target):
    """Only a GPU can show the wrong sum, as `benchmarks/gpu/large_graphs.py` does."""
    graph = graph_for(lambda x: x[:, 1:].sum(), normal(16, 7, 6), target=target)
    plan = str(graph.mlir("executable-configurations"))
    lanes, warps = (re.search(rf"{x}_basis = ..(.*?)]", plan)[1] for x in ("lane", "subgroup"))
    assert np.prod(eval(warps)) <= np.prod(eval(lanes)) and graph.assembly()


def test_a_thread_makes_cudas_context_its_own_for_a_call():
    """A CPU's device stands in. Only a GPU shows the error, as `benchmarks/gpu/calls.py` does."""
    device = replace(device_for("local-sync"), cuda_context=(context := ctypes.c_void_p(1)))
    with mock.patch("knok_lab.hardware.cuda.library") as library:
        with device.in_use():
            library().cuCtxPushCurrent_v2.assert_called_once_with(context)
            library().cuCtxPopCurrent_v2.assert_not_called()
        library().cuCtxPopCurrent_v2.assert_called_once()


def test_metal_finds_nan_by_its_bits():
    """It compiles with fast math, which takes `x != x` for false."""
    assert "as_type<" in graph_for(kl.isnan, X, target="metal").assembly()


def test_a_loop_that_lavapipe_would_cut_short_is_refused(machine):
    machine(vulkan=SOFTWARE)
    counts = graph_for(
        lambda i: kl.zeros(9).at[i].add(1), np.zeros(10**5, np.int32), target="vulkan"
    )
    with pytest.raises(kl.TargetError, match="100,000 steps in a row"):
        counts.assembly()
