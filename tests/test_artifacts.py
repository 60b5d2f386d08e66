"""Artifacts, engines, reproducers and the GPU bundle."""

import json
import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import iree.runtime
import numpy as np
import pytest
from helpers import needs_vulkan, normal

import knok_lab as kl
from knok_lab import InOut, bf16, f32, i32
from knok_lab.artifacts import artifact as artifact_module
from knok_lab.hardware import processor

ROOT = Path(__file__).parent.parent
TABLE = np.arange(6.0).reshape(3, 2)


@kl.graph
def add4(x: f32[4], y: f32[4]):
    return x + y


@kl.graph
def lookup(ids: i32[2], total: InOut[f32[2]], scale: bf16):
    rows = kl.asarray(TABLE, f32)[ids]
    total += rows.sum(0)
    return rows, (scale * 2, kl.zeros(0))


def expect_lookup(engine, artifact):
    total = np.ones(2, np.float32)
    rows, (doubled, empty) = engine.run(artifact, [2, -3], total, scale=1.5)
    assert (rows.tolist(), doubled, empty.size, total.tolist()) == ([[4, 5], [0, 1]], 3, 0, [5, 7])
    with pytest.raises(kl.RangeError, match=r"line \d+ \| +rows = kl.asarray"):
        engine.run(artifact, [0, 3], total, 1)
    with pytest.raises(kl.ArgumentError, match=r"ids must be i32\[2\]"):
        engine.run(artifact, [0], total, 1)


@pytest.fixture
def saved(tmp_path):
    add4.compile().save(tmp_path / "add4.knok")
    return tmp_path / "add4.knok"


def edited(path, change):
    """A copy of the file, after `change` of its manifest."""
    copy = path.with_name("edited.knok")
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(copy, "w") as new:
        change(manifest := json.loads(old.read("manifest.json")))
        for name in old.namelist():
            new.writestr(name, json.dumps(manifest) if name == "manifest.json" else old.read(name))
    return copy


@pytest.mark.parametrize("name", ["add4", "größe", "__hidden"])
def test_the_module_exports_the_artifacts_function_name(notebook, name):
    notebook.graph(f"def {name}(x: f32[4]):\n    return -x\nmade = {name}")
    artifact = notebook["made"].compile("vmvx", ("cpu", "local-sync"))
    variant = artifact.variants[0]
    module = iree.runtime.VmModule.copy_buffer(iree.runtime.VmInstance(), variant.binary.bytecode)
    assert artifact.function_name == f"{module.name}.{name}" and name in module.function_names
    for driver in ("local-task", "local-sync"):
        assert kl.Engine(driver).run(artifact, [1, 2, 3, 4]).tolist() == [-1, -2, -3, -4]


def test_an_artifact_has_a_variant_for_each_backend():
    artifact = add4.compile("llvm-cpu", "vulkan", "cuda", "metal")
    assert artifact.function_name == "knok.add4"
    assert [(variant.backend, variant.driver) for variant in artifact.variants] == [
        ("llvm-cpu", "local-task"),
        ("vulkan-spirv", "vulkan"),
        ("cuda", "cuda"),
        ("metal-spirv", "metal"),
    ]
    assert "--iree-hal-target-backends=llvm-cpu" in artifact.variants[0].compile_flags


def test_an_engine_is_reusable_and_safe_across_threads():
    engine, artifact = kl.Engine(), add4.compile()
    assert engine.driver_name == "local-task"
    assert engine.run(artifact, [1, 2, 3, 4], [10, 20, 30, 40]).tolist() == [11, 22, 33, 44]
    assert engine.run(artifact, [5, 6, 7, 8], [1, 2, 3, 4]).tolist() == [6, 8, 10, 12]
    other = add4.compile()
    with ThreadPoolExecutor(8) as pool:
        sums = pool.map(lambda n: engine.run(other, [n] * 4, [1] * 4)[0], range(500))
        assert list(sums) == list(range(1, 501))


def test_a_missing_variant_names_the_function_and_the_driver():
    with pytest.raises(
        kl.MissingArtifactVariant, match=r"knok.add4 .* local-task\n.* metal"
    ) as raised:
        kl.Engine().run(add4.compile("metal"), [1] * 4, [1] * 4)
    assert (raised.value.function_name, raised.value.driver) == ("knok.add4", "local-task")


def test_drivers_must_be_distinct_and_fit_their_backends():
    with pytest.raises(kl.OptionError, match="both be for the driver local-task"):
        add4.compile("cpu", "vmvx")
    with pytest.raises(kl.OptionError, match="llvm-cpu cannot use the driver 'metal'"):
        add4.compile(("cpu", "metal"))
    with pytest.raises(kl.OptionError, match="Did you mean local-task"):
        kl.Engine("local-tsak")
    both = add4.compile("cpu", ("vmvx", "local-sync"))
    assert kl.Engine("local-sync").run(both, [1] * 4, [2] * 4).tolist() == [3] * 4


@pytest.mark.parametrize("driver", ["local-task", pytest.param("vulkan", marks=needs_vulkan)])
def test_a_saved_artifact_keeps_its_weights_modes_layout_and_errors(tmp_path, driver):
    lookup.compile("cpu", "vulkan").save(tmp_path / "a.knok")
    expect_lookup(kl.Engine(driver), kl.Artifact.load(tmp_path / "a.knok"))
    suffixes = sorted(Path(name).suffix for name in zipfile.ZipFile(tmp_path / "a.knok").namelist())
    others = [suffix for suffix in suffixes if suffix not in (".ll", ".o")]
    assert others == [".bin", ".json", ".json", ".mlir", ".mlir", ".vmfb"]


@pytest.mark.parametrize("is_from_elsewhere", [False, True])
def test_it_runs_without_the_compiler_ipython_or_graphviz(saved, is_from_elsewhere, monkeypatch):
    def move(manifest):
        (variant,) = manifest["variants"]
        kernels = [[llvm_ir, llvm_ir] for llvm_ir, _ in variant["kernels"]]
        variant.update(system="another system", iree_version="2.0", kernels=kernels)

    saved = edited(saved, move) if is_from_elsewhere else saved
    monkeypatch.setenv("KNOK_LAB_CACHE", str(saved.parent / "empty"))
    code = f"""
import sys, psutil, knok_lab as kl
artifact = kl.Artifact.load({str(saved)!r})
print(kl.Engine().run(artifact, [1] * 4, [2] * 4), psutil.Process().children())
assert not {{"iree.compiler", "iree.runtime", "IPython", "pygraphviz"}} & set(sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[3. 3. 3. 3.] []\n"


def test_a_failed_save_keeps_the_old_file(saved, monkeypatch):
    def fill_the_disk(*_):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(artifact_module, "_write", fill_the_disk)
    with pytest.raises(kl.ArtifactError, match="No space left"):
        lookup.compile().save(saved)
    assert saved.read_bytes() == before and list(saved.parent.iterdir()) == [saved]


def test_a_damaged_file_is_a_clear_error(saved):
    whole = saved.read_bytes()
    flipped = whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]
    for content in (b"", b"hello", whole[: len(whole) // 2], whole[:-1], flipped):
        saved.write_bytes(content)
        with pytest.raises(kl.ArtifactError, match="is damaged, or is not an artifact"):
            kl.Artifact.load(saved)
    with pytest.raises(kl.ArtifactError, match="No such file"):
        kl.Artifact.load(saved.with_name("missing"))


def test_a_newer_format_is_a_clear_error(saved):
    with pytest.raises(kl.ArtifactError, match=r"has format 3.*\n.*Upgrade"):
        kl.Artifact.load(edited(saved, lambda manifest: manifest.update(format=3)))


def test_code_for_features_that_this_cpu_lacks_is_not_run(saved, monkeypatch):
    monkeypatch.setattr(processor, "description", lambda: "fpu sse sse2")
    with pytest.raises(kl.TargetError, match="which this CPU lacks"):
        kl.Engine().run(kl.Artifact.load(saved), [1] * 4, [1] * 4)


def test_a_module_from_another_iree_is_built_again_without_its_own_flags(saved, compiles):
    add4.compile("vmvx").save(saved)

    def age(manifest):
        (variant,) = manifest["variants"]
        variant.update(iree_version="2.0", module=variant["mlir"])
        variant["compile_flags"].append(f"--iree-hal-dump-executable-sources-to={saved.parent}/x")

    compiles.clear()
    assert kl.Engine().run(kl.Artifact.load(edited(saved, age)), [1] * 4, [2] * 4)[0] == 3
    assert compiles == ["compile_module"] and not (saved.parent / "x").exists()


@pytest.mark.parametrize("driver", ["local-task", pytest.param("vulkan", marks=needs_vulkan)])
def test_format_1_still_runs(driver):
    """It holds `lookup` for cpu:x86-64, and for a Vulkan device that is not the one here."""
    if driver == "local-task" and processor.family() != "x86_64":
        pytest.skip("the stored code is for x86-64")
    expect_lookup(kl.Engine(driver), kl.Artifact.load(ROOT / "tests/fixtures/format-1.knok"))


@kl.graph
def every_step(table: InOut[f32[40, 8]], place: i32, xs: f32[3, 8]):
    table[place] = xs[0]
    last, stack = kl.scan(lambda h, x: (h[::-1] + x, h), table[0], xs, reverse=True)
    return kl.cond(place > 1, lambda: last, lambda: -last), stack[place]


@pytest.mark.skipif(processor.family() != "x86_64", reason="the stored code is for x86-64")
def test_format_2_still_runs():
    """They hold `lookup` and `every_step`, for cpu:x86-64."""
    engine, fixtures = kl.Engine(), ROOT / "tests/fixtures"
    expect_lookup(engine, kl.Artifact.load(fixtures / "format-2.knok"))
    artifact = kl.Artifact.load(fixtures / "format-2-steps.knok")
    table, xs = np.zeros((40, 8), np.float32), normal(3, 8)
    with pytest.raises(kl.RangeError):
        engine.run(artifact, table, 30, xs)
    assert not table.any()
    last, row = engine.run(artifact, table, 1, xs)
    kl.assert_close(last, -(xs[2] + xs[1][::-1] + xs[0]))
    assert np.array_equal(row, xs[2]) and np.array_equal(table[1], xs[0])


@pytest.mark.parametrize("target", ["cpu", pytest.param("vulkan", marks=needs_vulkan)])
def test_a_reproducer_runs_with_irees_own_tools(tmp_path, target):
    weights = normal(64, 32)

    @kl.graph(target=target)
    def g(x: f32[8, 64], ids: i32[3], scale: bf16[32], keep: kl.bool[32]):
        return kl.softmax(x @ weights)[ids] * keep.astype(f32), scale * 2

    folder = g.export(tmp_path / "it's here")
    (folder / "module.vmfb").unlink()
    subprocess.run(["sh", folder / "run.sh"], check=True, env=os.environ | {"PATH": os.defpath})
    kl.assert_close(np.load(folder / "output0.npy"), np.load(folder / "expected0.npy"))
    assert (folder / "output1.bin").read_bytes() == (folder / "expected1.bin").read_bytes()
    with pytest.raises(kl.KnokError, match="already exists"):
        g.export(folder)


@needs_vulkan
def test_a_bundle_runs_with_only_numpy_and_the_runtime(tmp_path):
    bundle = tmp_path / "bundle.zip"
    words = "unary bf16", "calls", "random 42", "matmul 128"
    command = [ROOT / "benchmarks/gpu/bundle.py", "vulkan", bundle, *words]
    subprocess.run([sys.executable, *command], check=True)
    absent = [
        "iree.compiler",
        "IPython",
        "pygraphviz",
        "psutil",
        "platformdirs",
        "markupsafe",
        "scipy",
        "jax",
        "torch",
    ]
    code = f"""
import runpy, sys
sys.modules.update(dict.fromkeys({absent}))
runpy.run_path({str(bundle)!r}, run_name="__main__")"""
    report = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path)
    assert "4 modules on" in report and ": 0 errors" in report
