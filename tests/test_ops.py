import os
import subprocess
import sys
from collections import Counter

import cases
import numpy as np
import pytest
from helpers import graph_for, needs_vulkan, run, run_on_irees_runtime

import knok_lab as kl
from knok_lab.compiler.targets import find_target
from knok_lab.language.ops import ALIASES, OPS
from knok_lab.primitives import PRIMITIVES

GROUPS = cases.groups()
NEED_F64 = {"round to tens"}


def spread_over(*targets, only_compiled=False):
    """f32 goes to every target, and the other types take turns. EVERY_TARGET tries them all.

    Where the code is only compiled, f32 takes turns too, and a third of the other groups are tried.
    """
    families, dtypes = (list(dict.fromkeys(column)) for column in zip(*GROUPS, strict=True))

    def chosen(family, dtype):
        if (dtype is kl.f32 and not only_compiled) or "EVERY_TARGET" in os.environ:
            return targets
        if only_compiled and dtype is not kl.f32 and list(GROUPS).index((family, dtype)) % 3:
            return []
        able = [target for target in targets if dtype not in find_target(target).lacks] or targets
        return [able[(families.index(family) + dtypes.index(dtype)) % len(able)]]

    return [
        pytest.param(family, dtype, target, marks=[needs_vulkan] * (target == "vulkan"))
        for family, dtype in GROUPS
        for target in chosen(family, dtype)
    ]


def failures(members, dtype, inputs, paths):
    return [
        f"{item.name}, {path}: {problem}"
        for path, results in paths.items()
        for item, given, result in zip(members, inputs, results, strict=True)
        if (problem := cases.problems(item, dtype, result, item.expected(given)))
    ]


@pytest.mark.parametrize(("family", "dtype"), GROUPS, ids=str)
def test_every_path_matches_the_independent_expectation(family, dtype):
    members = GROUPS[family, dtype]
    graph, arrays, inputs = cases.combined(members, dtype)
    originals = [array.tobytes() for array in arrays]
    paths = {
        "reference": graph.reference(*arrays),
        "optimized": graph.optimize().reference(*arrays),
        "compiled": graph(*arrays),
        "on IREE's runtime": run_on_irees_runtime(*graph.with_inputs(arrays, {})),
    }
    assert [array.tobytes() for array in arrays] == originals
    found = failures(members, dtype, inputs, paths)
    assert not found, "\n".join(found)
    report = graph.check(*arrays)
    assert report.passed, report


@pytest.mark.parametrize(("family", "dtype", "target"), spread_over("vmvx", "vulkan"), ids=str)
def test_other_targets_match_it_too(family, dtype, target):
    members = cases.supported(GROUPS[family, dtype], dtype, target)
    if dtype is not kl.f64 and dtype not in find_target(target).lacks:
        assert {item.name for item in GROUPS[family, dtype] if item not in members} <= NEED_F64
    if members:
        graph, arrays, inputs = cases.combined(members, dtype, target)
        found = failures(members, dtype, inputs, {target: graph(*arrays)})
        assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("family", "dtype", "target"), spread_over("cuda", "hip", "metal", only_compiled=True), ids=str
)
def test_the_cases_compile_for_gpus(family, dtype, target):
    members = cases.supported(GROUPS[family, dtype], dtype, target)
    if target != "metal" or dtype is not kl.f64:
        refused = {item.name for item in GROUPS[family, dtype] if item not in members}
        assert refused <= (NEED_F64 if target == "metal" else set())
        assert cases.combined(members, dtype, target)[0].compile().variants[0].binary.bytecode


def test_the_table_covers_every_op():
    covered = {item.name.split()[0] for item in cases.CASES}
    assert set(OPS) - set(ALIASES) - covered == set()


@pytest.mark.parametrize("source", cases.ALL, ids=str)
def test_conversions_between_all_types(source):
    x = cases.edges(source, None)
    results = run(lambda x: tuple(x.astype(goal) for goal in cases.ALL), x)
    for goal, result in zip(cases.ALL, results, strict=True):
        wide = x.astype(np.float64)
        defined = np.abs(wide) < 2**31 if goal.kind == "int" and source.kind == "float" else ...
        with np.errstate(all="ignore"):
            kl.assert_close(result, x.astype(goal.dtype), rtol=0, atol=0, where=defined)
        assert result.dtype == goal.dtype


def test_numpy_functions_trace_to_the_same_ir():
    makes_arrays = (
        "zeros",
        "ones",
        "full",
        "arange",
        "float",
        "linspace",
        "eye",
        "identity",
        "asarray",
    )
    checked = 0
    for item in cases.CASES:
        if item.expect is None and item.name.split()[0] not in makes_arrays:
            arrays = item.arrays(item.dtypes[-1])
            ours, numpys = (
                graph_for(lambda *xs, m=m, f=item.function: f(m, *xs), *arrays) for m in (kl, np)
            )
            assert str(ours.ir) == str(numpys.ir), item.name
            checked += 1
    assert checked > 100


def test_every_primitive_is_lowered():
    code = """
from knok_lab.worker.emit import elements
from knok_lab.worker.emit import rules
print(*elements.element_rules("llvm-cpu"), *rules.TENSOR_RULES)"""
    lowered = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    handled_earlier = ["argmax", "argmin", "captured", "require_range"]
    assert Counter(lowered + handled_earlier) == Counter(list(PRIMITIVES))
