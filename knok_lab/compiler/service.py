"""What runs inside the compiler's worker process. Its command-line arguments are IREE flags."""

import ctypes
import io
import json
import sys
from collections.abc import Container, Sequence
from typing import Any

from iree.compiler import ir
from iree.compiler.api import Output, Session, Source, ctypes_dl

from knok_lab.ir.nodes import Function
from knok_lab.lowering.dataflow import dataflow
from knok_lab.lowering.module import build_module

# Some flags can only be set once for a whole process, so a user's flags get a process of their own.
if sys.argv[2:]:
    ctypes_dl._initializeGlobalCL("iree-compile", *sys.argv[2:])

_set_last_phase = ctypes_dl._dylib.ireeCompilerInvocationSetCompileToPhase
_set_last_phase.argtypes = [ctypes.c_void_p, ctypes.c_char_p]


_context = ir.Context()


def _run_iree(module: Any, flags: Sequence[str], last_phase: str) -> bytes:
    """IREE bytecode after the phase `end`, and MLIR bytecode, with locations, after the others."""
    module.operation.write_bytecode(serialized := io.BytesIO())
    with Session() as session, Output.open_membuffer() as output:
        session.set_flags(*flags)
        invocation = session.invocation()
        invocation.enable_console_diagnostics()
        _set_last_phase(invocation._inv_p, last_phase.encode())
        source = Source.wrap_buffer(session, serialized.getvalue())
        if not (invocation.parse_source(source) and invocation.execute()):
            raise RuntimeError("IREE could not compile the module")
        write = (
            invocation.output_vm_bytecode if last_phase == "end" else invocation.output_ir_bytecode
        )
        write(output)
        return bytes(output.map_memory())


def compile_module(function: Function, flags: Sequence[str], unfused: Container[int]) -> bytes:
    with _context:
        return _run_iree(build_module(function, unfused, borrows_host_arrays=True), flags, "end")


def describe_stage(function: Function, flags: Sequence[str], unfused: Container[int], stage: str) -> bytes:
    with _context:
        module = build_module(function, unfused, borrows_host_arrays=True)
        if stage != "input":
            module = ir.Module.parse(_run_iree(module, flags, stage))
        return json.dumps({"text": str(module), "dataflow": dataflow(module.operation)}).encode()
