"""Writes a folder that repeats one run with IREE's own tools."""

import shlex
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from knok_lab.compiler.binary import iree_version
from knok_lab.ir.errors import KnokError, cannot_write
from knok_lab.ir.stages import CONFIGURED, GENERATED, position
from knok_lab.ir.types import Array
from knok_lab.runtime.instance import Instance
from knok_lab.runtime.tools import array_file


def _command(*words: str) -> str:
    return " \\\n  ".join(map(shlex.quote, words))


def write_reproducer(folder: Path, instance: Instance, arguments: Sequence[Array]) -> Path:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise KnokError(f"{folder} already exists", "Export to a new folder, or an empty one.")
    program = instance.program
    given = [array for array in (*arguments, *program.weights) if array.size]
    compute = instance.reference if instance.has_reference else instance.run
    origin = "NumPy" if instance.has_reference else "a run of this module"
    expected = [array for array in compute(arguments) if array.size]
    inputs = [array_file(f"input{number}", array) for number, array in enumerate(given)]
    outputs = [array_file(f"expected{number}", array) for number, array in enumerate(expected)]
    destinations = [name.replace("expected", "output") for name, _, _ in outputs]
    if program.iree_binary.checks:
        destinations.append("status.npy")
    last_changed = GENERATED if program.options(()).is_spirv else CONFIGURED
    stage = max(
        last_changed, instance.body.edited.stage if instance.body.edited else "input", key=position
    )
    schemes = sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user")
    tools, users_tools = (shlex.quote(sysconfig.get_path("scripts", name)) for name in schemes)
    script = [
        f"#!/bin/sh\n# For IREE {iree_version()}. The expected files come from {origin}.",
        'set -e\ncd "$(dirname "$0")"',
        "# IREE's tools are those beside knok-lab or, on another machine, those on the PATH.\n"
        f'PATH={tools}:"$PATH":{users_tools}',
        "# This starts from configured.mlir, which has knok-lab's vector loops and tiles,\n"
        "# for the same code. For IREE's own, compile input.mlir without --compile-from."
        + ("\n# Only configured.mlir has your changes to a stage." if instance.body.edited else ""),
        _command(
            "iree-compile",
            "configured.mlir",
            f"--compile-from={stage}",
            *program.flags,
            "-o=module.vmfb",
        ),
        _command(
            "iree-run-module",
            "--module=module.vmfb",
            f"--device={instance.target.kind.drivers[0]}",
            *(f"--input={reference}" for _, _, reference in inputs),
            *(f"--output=@{name}" for name in destinations),
        ),
    ]
    files = {name: content for name, content, _ in (*inputs, *outputs)} | {
        "input.mlir": program.source("input").encode(),
        "configured.mlir": program.source(stage).encode(),
        "module.vmfb": program.iree_binary.bytecode,
        "run.sh": ("\n\n".join(script) + "\n").encode(),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
    except OSError as error:
        raise cannot_write(folder, error) from None
    return folder
