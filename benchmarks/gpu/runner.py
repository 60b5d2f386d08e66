"""The `__main__` of a bundle. It needs only NumPy and IREE's runtime, and exits with 1 on an error.

PyTorch and JAX are timed too, if they are installed and have a GPU.
"""

import io
import json
import os
import sys
import zipfile

import numpy as np
import peers
import workloads

from knok_lab.analysis.comparison import assert_close
from knok_lab.artifacts.artifact import Artifact
from knok_lab.artifacts.engine import Engine
from knok_lab.hardware import gpus
from knok_lab.ir.errors import KnokError
from knok_lab.runtime.timing import measure

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX would take the whole GPU


def _peers():
    found = {}
    for name, prepare in (("JAX", peers.with_jax), ("PyTorch", peers.with_torch)):
        try:
            prepare(0, platform="gpu")()
            found[name] = prepare
        except (ImportError, RuntimeError, AssertionError) as error:
            print(f"{name} is not timed: {str(error).splitlines()[0]}")
    return found


def _errors(entry, results, expected):
    for (name, rtol, atol), result, raw in zip(entry["results"], results, expected, strict=True):
        sample = result.reshape(-1)[:: entry.get("stride", 1)]
        try:
            assert_close(sample, raw.view(sample.dtype), rtol, atol)
        except AssertionError as error:
            yield f"{entry['name']}, {name}: {error}"


def _times(executable, inputs, number, peers):
    phases = []
    whole = measure(lambda: phases.append(executable.phases(inputs)), 0.3).median
    parts = (np.median([call[name] for call in phases]) for name in phases[0])
    theirs = (
        measure(prepare(number, platform="gpu"), 0.3, first=0).median for prepare in peers.values()
    )
    return " | ".join(f"{seconds * 1e6:,.0f}" for seconds in (whole, *parts, *theirs))


def main():
    bundle, peers = zipfile.ZipFile(os.path.dirname(__file__)), _peers()
    errors, rows, count = [], [], 0
    for number, entry in enumerate(json.loads(bundle.read("cases.json"))):
        artifact = Artifact.load(io.BytesIO(bundle.read(f"cases/{number}.knok")))
        driver, binary = artifact.variants[0].driver, artifact.variants[0].binary
        if (gpu := gpus.find(driver)) is None:
            sys.exit(gpus.advice(driver))
        stored = list(np.load(io.BytesIO(bundle.read(f"cases/{number}.npz"))).values())
        if "workload" in entry:
            inputs = workloads.THIRTEEN[entry["workload"]].inputs()
        else:
            inputs = [stored.pop(0).view(t.dtype.dtype).reshape(t.shape) for t in binary.inputs]
        try:
            executable = Engine(driver).executable(artifact)
            errors += _errors(entry, executable(inputs), stored)
            if "workload" in entry:
                rows.append(
                    f"| {entry['name']} | {_times(executable, inputs, entry['workload'], peers)} |"
                )
        except KnokError as error:
            errors.append(f"{entry['name']}: {error.report()}")
        count += len(entry["results"])
    columns = ["Case, µs", "knok-lab", "upload", "kernels", "download", *peers]
    print(*errors, f"{count} results on {gpu.label}: {len(errors)} errors\n", sep="\n")
    print(f"| {' | '.join(columns)} |", "| --- |" + " --: |" * (len(columns) - 1), *rows, sep="\n")
    sys.exit(bool(errors))


if __name__ == "__main__":
    main()
