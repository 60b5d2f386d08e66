"""The `__main__` of a bundle. It needs only NumPy and IREE's runtime, and exits with 1 on an error.

Words on the command line choose cases by name. Where PyTorch is installed, both are timed.
"""

import io
import json
import os
import pickle
import sys
import zipfile
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec

import calls
import numpy as np
import timed_cases

from knok_lab.analysis.comparison import Mismatch, assert_close
from knok_lab.analysis.rounding import judge
from knok_lab.artifacts.artifact import Artifact
from knok_lab.artifacts.engine import Engine
from knok_lab.hardware import gpus
from knok_lab.ir.errors import KnokError
from knok_lab.primitives.evaluator import evaluate
from knok_lab.runtime.tools import PROFILED_DRIVERS, kernel_times

timed_rows = []


def _random_argument(type, generator):
    if type.dtype.kind == "float":
        return generator.standard_normal(type.shape).astype(type.dtype.dtype)
    return generator.integers(-1000, 1000, type.shape).astype(type.dtype.dtype)


def _beyond_rounding(function, inputs, results):
    expected = evaluate(function, inputs)
    for place, wrong in enumerate(judge(function, inputs, expected, results).wrong):
        if wrong.any():
            mismatch = Mismatch.of(results[place], expected[place], wrong, wrong.size)
            yield f"result {place}: {mismatch}"


# Each check yields its errors.


def _check_table(engine, artifact, inputs, expected):
    results = engine.executable(artifact)(inputs)
    for result, (name, array, rtol, atol) in zip(results, expected, strict=True):
        try:
            assert_close(result, array, rtol, atol)
        except AssertionError as error:
            yield f"{name}: {error}"


def _check_reference(engine, artifact, function, source):
    generator = np.random.default_rng(0)
    inputs = [_random_argument(value.type, generator) for value in function.parameters]
    if errors := list(_beyond_rounding(function, inputs, engine.executable(artifact)(inputs))):
        yield "\n".join([*errors, source])


def _check_calls(engine, artifact):
    for trial in calls.TRIALS:
        try:
            trial(partial(engine.run, artifact))
        except AssertionError as error:
            yield f"{trial.__name__}: {error}"
    executable = engine.executable(artifact)
    arguments = [np.zeros(type.shape, type.dtype.dtype) for type in executable.binary.inputs]
    if engine.driver_name in PROFILED_DRIVERS and not kernel_times(
        executable.binary, engine.driver_name, executable.entry, arguments, 3, False
    ):
        yield "the profiler recorded no kernel"


def _check_timed(engine, artifact, function, name):
    executable, inputs = engine.executable(artifact), timed_cases.CASES[name].inputs()
    yield from _beyond_rounding(function, inputs, executable(inputs))
    if find_spec("torch"):
        ours, theirs = timed_cases.our_seconds(executable, inputs), timed_cases.torchs_seconds(name)
        times = (
            f"{seconds * 1e6:,.0f}" for pair in zip(ours, theirs, strict=True) for seconds in pair
        )
        timed_rows.append(f"| {' | '.join([name, *times])} |")
        print(timed_rows[-1], file=sys.stderr, flush=True)


_CHECKS = {
    "table": _check_table,
    "reference": _check_reference,
    "calls": _check_calls,
    "timed": _check_timed,
}


def _gpu_for(variant):
    if (gpu := gpus.find(variant.driver)) is None:
        sys.exit(gpus.advice(variant.driver))
    if variant.binary.is_for_other_device:
        sys.exit(f"For {gpu.name}, bundle with --device '{json.dumps(asdict(gpu.abilities))}'")
    return gpu


def main():
    bundle, words = zipfile.ZipFile(os.path.dirname(__file__)), sys.argv[1:]
    modules = errors = 0
    for number, name in enumerate(json.loads(bundle.read("cases.json"))):
        if words and not any(word in name for word in words):
            continue
        artifact = Artifact.load(io.BytesIO(bundle.read(f"cases/{number}.knok")))
        check, data = pickle.loads(bundle.read(f"cases/{number}.pickle"))
        gpu = _gpu_for(artifact.variants[0])
        print(name, file=sys.stderr, flush=True)  # a crash or a hang leaves this as the last line
        try:
            found = list(_CHECKS[check](Engine(artifact.variants[0].driver), artifact, *data))
        except KnokError as error:
            found = [error.report()]
        for error in found:
            print(f"{name}, {error}", flush=True)
        modules, errors = modules + 1, errors + len(found)
    print(f"{modules} modules on {gpu.label}: {errors} errors\n")
    if timed_rows:
        columns = ["Case, µs", *(x for column in timed_cases.COLUMNS for x in (column, "PyTorch"))]
        print(f"| {' | '.join(columns)} |", "| --- |" + " --: |" * (len(columns) - 1), sep="\n")
        print(*timed_rows, sep="\n")
    sys.exit(bool(errors))


if __name__ == "__main__":
    main()
