"""The `__main__` of a bundle. It needs only NumPy and IREE's runtime, and exits with 1 on an error.

Words on the command line choose cases by name. PyTorch and JAX are timed too, if they have a GPU.
"""

import io
import json
import os
import pickle
import sys
import zipfile
from dataclasses import asdict
from functools import cache, partial

import calls
import numpy as np
import peers
import workloads

from knok_lab.analysis.comparison import Mismatch, assert_close
from knok_lab.analysis.rounding import judge
from knok_lab.artifacts.artifact import Artifact
from knok_lab.artifacts.engine import Engine
from knok_lab.hardware import gpus
from knok_lab.ir.errors import KnokError
from knok_lab.primitives.evaluator import evaluate
from knok_lab.runtime.timing import measure
from knok_lab.runtime.tools import PROFILED_DRIVERS, kernel_times

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX would take the whole GPU

timed_rows = []


@cache
def _peers():
    found = {}
    for name, prepare in (("JAX", peers.with_jax), ("PyTorch", peers.with_torch)):
        try:
            prepare(0, platform="gpu")()
            found[name] = prepare
        except (ImportError, RuntimeError, AssertionError) as error:
            print(f"{name} is not timed: {str(error).splitlines()[0]}")
    return found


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


def _check_benchmark(engine, artifact, function, number):
    executable, case = engine.executable(artifact), workloads.THIRTEEN[number]
    inputs, phases = case.inputs(), []
    yield from _beyond_rounding(function, inputs, executable(inputs))
    whole = measure(lambda: engine.run(artifact, *inputs), 0.3).median
    measure(lambda: phases.append(executable.phases(inputs)), 0.3)
    parts = (np.median([call[name] for call in phases]) for name in phases[0])
    theirs = (
        measure(prepare(number, platform="gpu"), 0.3, first=0).median
        for prepare in _peers().values()
    )
    times = (f"{seconds * 1e6:,.0f}" for seconds in (whole, *parts, *theirs))
    timed_rows.append(f"| {' | '.join([case.name, *times])} |")


_CHECKS = {
    "table": _check_table,
    "reference": _check_reference,
    "calls": _check_calls,
    "benchmark": _check_benchmark,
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
        columns = ["Case, µs", "knok-lab", "upload", "kernels", "download", *_peers()]
        print(f"| {' | '.join(columns)} |", "| --- |" + " --: |" * (len(columns) - 1), sep="\n")
        print(*timed_rows, sep="\n")
    sys.exit(bool(errors))


if __name__ == "__main__":
    main()
