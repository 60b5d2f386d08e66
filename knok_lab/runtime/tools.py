"""IREE's own command-line tools: the files that they read, and their profiler."""

import io
import json
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from knok_lab.compiler.binary import IreeBinary
from knok_lab.hardware import gpus
from knok_lab.ir.errors import RunError, TargetError
from knok_lab.ir.types import Array, as_dtype, bf16

PROFILED_DRIVERS = "local-task", "local-sync", "vulkan"


def array_file(stem: str, array: Array) -> tuple[str, bytes, str]:
    """A file's name and content, and how the tools refer to it. `.npy` has no bf16."""
    if as_dtype(array.dtype) is bf16:
        type = "x".join([*map(str, array.shape), "bf16"])
        return f"{stem}.bin", array.tobytes(), f"{type}=@{stem}.bin"
    np.save(content := io.BytesIO(), np.asarray(array, order="C"))
    return f"{stem}.npy", content.getvalue(), f"@{stem}.npy"


def _run_tool(name: str, folder: str, *arguments: str) -> str:
    from iree import _runtime_libs

    command = [str(Path(_runtime_libs.__file__).with_name(name)), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        reason = done.stderr.strip().partition("\n")[0].partition(": ")[2]
        raise RunError("IREE's profiler failed", reason[:300])
    return done.stdout


def kernel_times(
    binary: IreeBinary,
    driver: str,
    entry: str,
    arguments: Sequence[Array],
    runs: int,
    is_long: bool,
) -> dict[str, list[float]]:
    """For each kernel's function, the seconds of each time that it ran in `runs` whole calls.

    A long call, which launches hundreds of kernels, may have only some of them recorded.
    """
    if driver not in PROFILED_DRIVERS:
        raise TargetError(
            f"IREE cannot time single kernels on {driver}",
            "Time whole calls with .benchmark(), or profile with --target vulkan or cpu.",
        )
    gpu = None if driver.startswith("local") else gpus.find(driver)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "module.vmfb").write_bytes(binary.bytecode)
        flags = ["--module=module.vmfb", f"--function={entry}", f"--benchmark_min_time={runs}x"]
        for number, array in enumerate(
            x for x in (*arguments, *(w.in_row_major_order() for w in binary.weights)) if x.size
        ):
            name, content, reference = array_file(f"input{number}", array)
            Path(folder, name).write_bytes(content)
            flags.append(f"--input={reference}")
        if gpu:
            flags += [f"--device={driver}://{gpu.path}", "--device_profiling_mode=dispatch-events"]
        else:
            flags += [f"--device={driver}", "--device_allocator=caching"]
            flags.append("--device_profiling_mode=host-execution,executable-metadata")
        # The profiler keeps only 4,096 events at a time, and empties itself between calls.
        if is_long:
            flags.append("--device_profiling_flush_interval_ms=1")
        _run_tool("iree-benchmark-module", folder, *flags, "--device_profiling_output=events")
        wanted = "dispatch", "--format=jsonl", "--dispatch_events", "events"
        records = map(json.loads, _run_tool("iree-profile", folder, *wanted).splitlines())
    events = [record for record in records if record["type"].endswith("dispatch_event")]
    events.sort(key=lambda event: (event["submission_id"], event["command_index"]))
    times = defaultdict(list)
    for event in events:
        times[event["key"]].append(event["duration_ns"] * 1e-9)
    return times
