"""SEEDS=1000:6000 searches for longer. TARGETS=vmvx,vulkan searches on other targets."""

import os
import random
from dataclasses import replace

import pytest
from helpers import run_on_irees_runtime
from random_graphs import MOTIFS, arguments_for, build, random_source, random_type, with_gradient

import knok_lab as kl
from knok_lab.analysis.check import check
from knok_lab.analysis.rounding import judge
from knok_lab.compiler.targets import find_target
from knok_lab.compiler.tuning import Choices
from knok_lab.hardware import processor

SEEDS = range(*map(int, os.environ.get("SEEDS", "0:72").split(":")))
IS_X86 = processor.family() == "x86_64"
INSTRUCTION_SETS = "cpu,cpu:avx512,cpu:avx2,cpu:avx512,cpu:x86-64" if IS_X86 else "cpu"
TARGETS = os.environ.get("TARGETS", INSTRUCTION_SETS).split(",")


def require_agreement(source, target, generator, choices=None, also_exported=True):
    graph = build(source, target)
    instance, arguments = graph.with_inputs(arguments_for(graph, generator), {})
    instance = replace(instance, choices=choices)
    before = [array.tobytes() for array in arguments]
    context = f"on {target}, {choices}:\n{source}"
    print(context)
    report = check(instance, arguments)
    assert not report.mismatches, report
    assert not instance.program.compilation.unfused, "it took a second compile"
    if instance.is_native and also_exported:
        theirs, expected = run_on_irees_runtime(instance, arguments), instance.reference(arguments)
        verdict = judge(instance.flat, arguments, expected, theirs)
        assert not any(x.any() for x in verdict.wrong), "on IREE's runtime"
    assert [array.tobytes() for array in arguments] == before
    return instance


@pytest.mark.parametrize("seed", SEEDS)
def test_the_reference_the_optimized_graph_and_the_compiled_code_agree(seed, request):
    """A quarter are gradients, a quarter open with a motif, and a quarter are as `tune` tries."""
    generator, target = random.Random(seed), TARGETS[seed % len(TARGETS)]
    if target.startswith("cpu:"):
        request.getfixturevalue("any_x86")
    dtype = random_type(generator, find_target(target))
    has_motif, is_gradient, is_tuned = (generator.random() < 0.25 for _ in range(3))
    motif = generator.choice(list(MOTIFS)) if has_motif and target.startswith("cpu") else None
    source = random_source(generator, dtype, motif)
    choices = Choices(*(generator.random() < 0.6 for _ in range(3))) if is_tuned else None
    source = with_gradient(source) if is_gradient else source
    # IREE's runtime takes twice as long as all the rest, so only every third graph runs there.
    require_agreement(source, target, generator, choices, also_exported=seed % 3 == 0)


@pytest.mark.usefixtures("any_x86")
@pytest.mark.parametrize("target", ["cpu:avx2", "cpu:avx512"])
@pytest.mark.parametrize("motif", MOTIFS)
def test_each_motif_reaches_its_tuned_path(motif, target):
    generator = random.Random(f"{motif} {target}")
    source = random_source(generator, kl.f32, motif, most_steps=2)
    instance = require_agreement(source, target, generator)
    plan = instance.program.plan
    if motif == "threads":
        assert max(work.workgroups for work in plan.schedule.work) > 8
    elif motif == "packed weights":
        assert any(buffer.role == "packed" for buffer in plan.schedule.buffers)
    else:
        assert any(origins.only_copies for origins in plan.origins)
