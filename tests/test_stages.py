"""Changing a stage from Python, and resuming."""

import subprocess

import numpy as np
import pytest
from helpers import normal

import knok_lab as kl
from knok_lab.ir.stages import STAGES

TILING = """
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %product = transform.structured.match ops{["linalg.matmul"]} in %root
      : (!transform.any_op) -> !transform.any_op
    %generic = transform.structured.generalize %product : (!transform.any_op) -> !transform.any_op
    transform.yield
  }
}"""


@kl.graph
def layer(x: kl.f32[16, 16], w: kl.f32[16, 16]):
    return kl.relu(x @ w + 2)


@pytest.mark.parametrize("name", STAGES)
def test_every_stage_resumes(name):
    stage = layer.stage(name)
    assert stage.text == layer.mlir(name)
    assert stage.edit(stage.text).resume().check().passed


def test_passes_and_scripts_change_the_module_and_keep_its_links():
    start = layer.stage()
    fused = start.transform(TILING).run_passes("linalg-fuse-elementwise-ops,canonicalize,cse")
    assert "linalg.matmul" not in fused.text and fused.text.count("linalg.generic") == 2
    assert "-    %2 = linalg.matmul" in start.diff(fused)
    graph = fused.resume()
    assert graph.check().passed and graph.benchmark().median > 0
    assert [kernel.name for kernel in graph.profile().kernels] == ["matmul + add + relu"]


def test_an_edit_is_what_runs_and_check_finds_it_out(tmp_path):
    graph = layer.stage("flow").replace("2.000000e+00", "3.000000e+00").resume()
    x = np.zeros((16, 16))
    assert (graph(x, x) == 3).all() and (layer(x, x) == 2).all() and not graph.check().passed
    assert "3.000000e+00" in graph.mlir("stream") and "3.000000e+00" not in graph.mlir("abi")
    job = graph.job({}, {})
    job.complete(card := job.draw())
    assert (card.status, card.targets) == ("differs from reference", ["cpu"])
    subprocess.run(["sh", graph.export(tmp_path / "folder", x, x) / "run.sh"], check=True)
    assert (np.load(tmp_path / "folder/output0.npy") == 3).all()


def test_an_edit_that_crashes_or_changes_the_results_is_refused():
    @kl.graph
    def look_up(table: kl.f32[4], places: kl.i64[4]):
        return table[places]

    stage = look_up.stage()
    unguarded = stage.replace("arith.minsi", "arith.maxsi").resume()
    with pytest.raises(kl.RunError, match="crashed"):
        unguarded(normal(4), [2**44] * 4)
    doubled = "func.func @f(%a: tensor<16x16xf32>, %b: tensor<16x16xf32>) -> tensor<1xf32> {"
    doubled += "%c = arith.constant dense<1.0> : tensor<1xf32>\nreturn %c : tensor<1xf32>}"
    with pytest.raises(kl.RunError, match=r"must stay f32\[16, 16\]"):
        layer.stage().edit(doubled).resume().check()


def test_mistakes_are_short_errors():
    stage = layer.stage()
    with pytest.raises(kl.CompileError, match=r"text line 7 \|.*linalg.matmull"):
        stage.replace("linalg.matmul", "linalg.matmull")
    with pytest.raises(kl.CompileError, match="no-such-pass"):
        stage.run_passes("no-such-pass")
    with pytest.raises(kl.CompileError, match="named_sequence"):
        stage.transform("module {}")
    with pytest.raises(kl.OptionError, match="not in the input stage"):
        stage.replace("absent", "")
    resumed = stage.resume()
    for misuse in (
        lambda: resumed.to("vmvx"),
        resumed.optimize,
        resumed.compile,
        resumed.tune,
        resumed.specialize,
        lambda: kl.grad(resumed),
    ):
        with pytest.raises(kl.SourceError, match="resumed from MLIR"):
            misuse()
    with pytest.raises(kl.SourceError, match="resumed from MLIR"):

        @kl.graph
        def outer(x: kl.f32[16, 16]):
            return resumed(x, x)

        outer.ir  # noqa: B018
