"""Runs some of IREE's phases on a module."""

import ctypes
import io
from collections.abc import Sequence
from typing import Any

from iree.compiler.api import Output, Session, Source, ctypes_dl

from knok_lab.ir.errors import IreeFailure

_set_first_phase = ctypes_dl._dylib.ireeCompilerInvocationSetCompileFromPhase
_set_last_phase = ctypes_dl._dylib.ireeCompilerInvocationSetCompileToPhase
_set_first_phase.argtypes = _set_last_phase.argtypes = [ctypes.c_void_p, ctypes.c_char_p]


def new_session(flags: Sequence[str]) -> Any:
    session = Session()
    session.set_flags(*flags)
    return session


def serialized(module: Any) -> bytes:
    """Unlike text, MLIR's bytecode keeps the locations."""
    module.operation.write_bytecode(content := io.BytesIO())
    return content.getvalue()


def run_phases(session: Any, module: Any, done: str, last: str) -> bytes:
    """The module after the phase `last`, as MLIR's bytecode. After `end` it is IREE's."""
    with Output.open_membuffer() as output:
        invocation = session.invocation()
        invocation.enable_console_diagnostics()
        _set_first_phase(invocation._inv_p, done.encode())
        _set_last_phase(invocation._inv_p, last.encode())
        source = Source.wrap_buffer(session, serialized(module))
        if not (invocation.parse_source(source) and invocation.execute()):
            raise IreeFailure("IREE could not compile the module")
        (invocation.output_vm_bytecode if last == "end" else invocation.output_ir_bytecode)(output)
        return bytes(output.map_memory())
