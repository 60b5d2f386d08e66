"""Writes a folder that repeats one run with IREE's own tools."""

import io
import shlex
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from knok_lab.compiler.binary import CONFIGURED, ENTRY, iree_version
from knok_lab.ir.errors import KnokError
from knok_lab.ir.types import Array, as_dtype, bf16
from knok_lab.runtime.instance import Instance


def _array_file(stem: str, array: Array) -> tuple[str, bytes, str]:
    """A file's name and content, and how IREE's tools refer to it. `.npy` has no bf16."""
    if as_dtype(array.dtype) is bf16:
        type = "x".join([*map(str, array.shape), "bf16"])
        return f"{stem}.bin", array.tobytes(), f"{type}=@{stem}.bin"
    np.save(content := io.BytesIO(), np.asarray(array, order="C"))
    return f"{stem}.npy", content.getvalue(), f"@{stem}.npy"


def _command(*words: str) -> str:
    return " \\\n  ".join(map(shlex.quote, words))


def write_reproducer(folder: Path, instance: Instance, arguments: Sequence[Array]) -> Path:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise KnokError(f"{folder} already exists", "Export to a new folder, or an empty one.")
    program = instance.program
    given = [array for array in (*arguments, *program.weights) if array.size]
    expected = [array for array in instance.reference(arguments) if array.size]
    inputs = [_array_file(f"input{number}", array) for number, array in enumerate(given)]
    outputs = [_array_file(f"expected{number}", array) for number, array in enumerate(expected)]
    destinations = [name.replace("expected", "output") for name, _, _ in outputs]
    destinations += ["status.npy"] * bool(program.binary.checks)
    script = [
        f"#!/bin/sh\n# For IREE {iree_version()}. The expected files come from NumPy.",
        'set -e\ncd "$(dirname "$0")"',
        "# This starts from configured.mlir, which has knok-lab's tile sizes, for the same\n"
        "# code. For IREE's own tiles, compile input.mlir without --compile-from.",
        _command(
            "iree-compile",
            "configured.mlir",
            f"--compile-from={CONFIGURED}",
            *program.flags,
            "-o=module.vmfb",
        ),
        _command(
            "iree-run-module",
            "--module=module.vmfb",
            f"--device={instance.target.kind.drivers[0]}",
            f"--function={ENTRY}",
            *(f"--input={reference}" for _, _, reference in inputs),
            *(f"--output=@{name}" for name in destinations),
        ),
    ]
    files = {name: content for name, content, _ in (*inputs, *outputs)} | {
        "input.mlir": program.source("input").encode(),
        "configured.mlir": program.source(CONFIGURED).encode(),
        "module.vmfb": program.binary.bytecode,
        "run.sh": ("\n\n".join(script) + "\n").encode(),
    }
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
    except OSError as error:
        raise KnokError(f"cannot write {folder}", error.strerror or "") from None
    return folder
