"""What runs inside the compiler's worker process. Its command-line arguments are IREE flags."""

import ctypes
import io
import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from iree.compiler import ir
from iree.compiler.api import Output, Session, Source, ctypes_dl

from knok_lab.compiler.binary import CONFIGURED
from knok_lab.ir.nodes import Function
from knok_lab.ir.options import Options
from knok_lab.lowering.dataflow import dataflow
from knok_lab.lowering.kernels import cpu_features, inside, require_sound
from knok_lab.lowering.listing import kernel_assembly
from knok_lab.lowering.module import build_module
from knok_lab.lowering.tiles import retile

# Some flags can only be set once for a whole process, so a user's flags get a process of their own.
if sys.argv[2:]:
    ctypes_dl._initializeGlobalCL("iree-compile", *sys.argv[2:])

_set_first_phase = ctypes_dl._dylib.ireeCompilerInvocationSetCompileFromPhase
_set_last_phase = ctypes_dl._dylib.ireeCompilerInvocationSetCompileToPhase
_set_first_phase.argtypes = _set_last_phase.argtypes = [ctypes.c_void_p, ctypes.c_char_p]

_PHASES_WITH_KERNELS = (CONFIGURED, "executable-targets", "hal", "vm")

_context = ir.Context()


def _bytecode(module: Any) -> bytes:
    module.operation.write_bytecode(serialized := io.BytesIO())
    return serialized.getvalue()


def _run_iree(module: Any, flags: Sequence[str], after: str, last: str) -> bytes:
    """IREE bytecode after the phase `end`, and MLIR bytecode, with locations, after the others."""
    with Session() as session, Output.open_membuffer() as output:
        session.set_flags(*flags)
        invocation = session.invocation()
        invocation.enable_console_diagnostics()
        _set_first_phase(invocation._inv_p, after.encode())
        _set_last_phase(invocation._inv_p, last.encode())
        source = Source.wrap_buffer(session, _bytecode(module))
        if not (invocation.parse_source(source) and invocation.execute()):
            raise RuntimeError("IREE could not compile the module")
        (invocation.output_vm_bytecode if last == "end" else invocation.output_ir_bytecode)(output)
        return bytes(output.map_memory())


def _configured(module: Any, flags: Sequence[str], options: Options) -> Any:
    module = ir.Module.parse(_run_iree(module, flags, "start", CONFIGURED))
    require_sound(module)
    if options.retiles:
        retile(module)
    return module


def _at_stage(function: Function, flags: Sequence[str], options: Options, stage: str) -> Any:
    module = build_module(function, options)
    if stage in _PHASES_WITH_KERNELS:
        module = _configured(module, flags, options)
    if stage not in ("input", CONFIGURED):
        after = CONFIGURED if stage in _PHASES_WITH_KERNELS else "start"
        module = ir.Module.parse(_run_iree(module, flags, after, stage))
    return module


def compile_module(
    source: Function | str, flags: Sequence[str], options: Options
) -> tuple[bytes, list[str]]:
    """IREE bytecode for a function or for MLIR text, and the CPU features that it may use."""
    with _context:
        module = (
            ir.Module.parse(source) if isinstance(source, str) else build_module(source, options)
        )
        module = _configured(module, flags, options)
        return _run_iree(module, flags, CONFIGURED, "end"), cpu_features(module)


def print_stage(function: Function, flags: Sequence[str], options: Options, stage: str) -> str:
    with _context:
        return str(_at_stage(function, flags, options, stage))


def describe_stage(function: Function, flags: Sequence[str], options: Options, stage: str) -> str:
    with _context:
        module = _at_stage(function, flags, options, stage)
        return json.dumps({"text": str(module), "dataflow": dataflow(module.operation)})


def dump_code(function: Function, flags: Sequence[str], options: Options, suffix: str) -> str:
    """A target with no `suffix` keeps its code as MLIR."""
    with _context, tempfile.TemporaryDirectory() as folder:
        if suffix:
            dump = f"--iree-hal-dump-executable-intermediates-to={folder}"
            dump_binaries = f"--iree-hal-dump-executable-binaries-to={folder}"
            _at_stage(function, [*flags, dump, dump_binaries], options, "hal")
            parts = [path.read_text() for path in sorted(Path(folder).glob(f"*{suffix}"))]
        else:
            module = _at_stage(function, flags, options, "executable-targets")
            parts = [str(op) for op in inside(module.operation) if op.name == "hal.executable"]
    parts = [kernel_assembly(text) for text in parts] if suffix == ".s" else parts
    return "\n".join(parts) or "// There are no kernels: this graph only copies and fills memory."
