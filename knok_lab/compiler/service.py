"""What runs inside the compiler's worker process. Its command-line arguments are IREE flags."""

import ctypes
import io
import json
import sys
from collections.abc import Sequence
from typing import Any

from iree.compiler import ir
from iree.compiler.api import Output, Session, Source, ctypes_dl

from knok_lab.compiler.options import Options
from knok_lab.ir.nodes import Function
from knok_lab.lowering.dataflow import dataflow
from knok_lab.lowering.kernels import require_sound
from knok_lab.lowering.module import build_module
from knok_lab.lowering.tiles import retile

# Some flags can only be set once for a whole process, so a user's flags get a process of their own.
if sys.argv[2:]:
    ctypes_dl._initializeGlobalCL("iree-compile", *sys.argv[2:])

_set_first_phase = ctypes_dl._dylib.ireeCompilerInvocationSetCompileFromPhase
_set_last_phase = ctypes_dl._dylib.ireeCompilerInvocationSetCompileToPhase
_set_first_phase.argtypes = _set_last_phase.argtypes = [ctypes.c_void_p, ctypes.c_char_p]

_CONFIGURED = "executable-configurations"
_PHASES_WITH_KERNELS = (_CONFIGURED, "executable-targets", "hal", "vm", "end")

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


def _compile_to(last: str, module: Any, flags: Sequence[str], options: Options) -> bytes:
    if last not in _PHASES_WITH_KERNELS:
        return _run_iree(module, flags, "start", last)
    module = ir.Module.parse(_run_iree(module, flags, "start", _CONFIGURED))
    require_sound(module)
    if options.retiles:
        retile(module)
    return _bytecode(module) if last == _CONFIGURED else _run_iree(module, flags, _CONFIGURED, last)


def _build(function: Function, options: Options) -> Any:
    return build_module(function, options.unfused, borrows_host_arrays=options.is_host)


def compile_module(function: Function, flags: Sequence[str], options: Options) -> bytes:
    with _context:
        return _compile_to("end", _build(function, options), flags, options)


def describe_stage(function: Function, flags: Sequence[str], options: Options, stage: str) -> bytes:
    with _context:
        module = _build(function, options)
        if stage != "input":
            module = ir.Module.parse(_compile_to(stage, module, flags, options))
        return json.dumps({"text": str(module), "dataflow": dataflow(module.operation)}).encode()
