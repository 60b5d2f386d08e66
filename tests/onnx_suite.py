"""Runs ONNX's own node test cases.

`python tests/onnx_suite.py` compiles them all, and writes the table in docs/onnx-ops.md.
"""

import re
import sys
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import knok_lab as kl

PAGE = Path(__file__).parent.parent / "docs/onnx-ops.md"


@cache
def cases():
    """Those whose inputs and outputs are all tensors, by name."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        found = collect_testcases(None)

    def is_plain(graph):
        return all(value.type.HasField("tensor_type") for value in (*graph.input, *graph.output))

    return {case.name: case for case in found if is_plain(case.model.graph)}


def _array(value):
    return (
        numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    )


def _require_close(result, expected, case):
    """By the rule of ONNX's own runner, with the case's own tolerances."""
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape), "another type"
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(result, expected)
    else:
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        wide = result.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(*wide, rtol=rtol, atol=case.atol)


def outcome(name, is_compiled=True):
    """`passed`, `refused` or `wrong`, and the reason. Any other error is raised."""
    case = cases()[name]
    try:
        graph = kl.from_onnx(case.model)
        for inputs, outputs in case.data_sets:
            results = (graph if is_compiled else graph.reference)(*map(_array, inputs))
            results = results if isinstance(results, tuple) else (results,)
            for result, expected in zip(results, map(_array, outputs), strict=True):
                _require_close(result, expected, case)
    except kl.KnokError as error:
        return "refused", error.report()
    except AssertionError as error:
        return "wrong", str(error)
    return "passed", ""


def op_of(name):
    """An expanded case counts for the op that it spells out."""
    case = cases().get(re.sub(r"_expanded(_ver\d+)?$", "", name), cases()[name])
    return case.model.graph.node[-1].op_type


def page(outcomes):
    by_op = defaultdict(Counter)
    for name, (verdict, _) in outcomes.items():
        by_op[op_of(name)][verdict] += 1
    total = sum(by_op.values(), Counter())
    whole = [op for op, own in sorted(by_op.items()) if own["passed"] == own.total()]
    none = [op for op, own in sorted(by_op.items()) if own["refused"] == own.total()]
    rows = (
        f"| {op} | {own['passed']} | {own['refused']} | {own['wrong']} |"
        for op, own in sorted(by_op.items())
        if op not in whole + none
    )
    return f"""# ONNX coverage

`python tests/onnx_suite.py` wrote this page. It compiles and runs, on the CPU, each node
test case of onnx {onnx.__version__} that takes and gives tensors, with the case's own tolerances.

| Cases | Passed | Refused | Wrong |
| --: | --: | --: | --: |
| {total.total():,} | {total["passed"]:,} | {total["refused"]:,} | {total["wrong"]:,} |

## Every case passes

{", ".join(whole)}.

## Some cases are refused

Most of these need strings, or numbers of fewer than 8 bits, or 8-bit floats.

| Op | Passed | Refused | Wrong |
| --- | --: | --: | --: |
{chr(10).join(rows)}

## Every case is refused

{", ".join(none)}.
"""


if __name__ == "__main__":
    names = list(cases())
    with ProcessPoolExecutor() as pool:
        outcomes = dict(zip(names, pool.map(outcome, names, chunksize=8), strict=True))
    PAGE.write_text(page(outcomes), encoding="utf-8")
    for name, (verdict, reason) in outcomes.items():
        if verdict != "passed":
            print(name, verdict, " ".join(reason.split())[:200])
    sys.exit(any(verdict == "wrong" for verdict, _ in outcomes.values()))
