"""From LLVM IR to machine code, and into this process. It needs llvmlite, and nothing of IREE's."""

import ctypes
import itertools
import platform
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

from knok_lab.locks import lock_that_delays_fork

# A fork would leave LLVM's own locks held.
_lock = lock_that_delays_fork()
_library_numbers = itertools.count()


@dataclass(frozen=True)
class Processor:
    """What code is compiled for, in LLVM's words."""

    family: str  # x86_64 or aarch64
    name: str = ""
    features: tuple[str, ...] = ()


@dataclass(frozen=True)
class Code:
    llvm_ir: str
    binary: bytes  # an object file


@cache
def system() -> str:
    """What an object file depends on, besides its processor."""
    return f"{sys.platform} {platform.machine()} llvmlite {version('llvmlite')}"


@cache
def _llvm() -> Any:
    import llvmlite.binding as llvm  # slow to import

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm


@cache
def _machine(processor: Processor) -> Any:
    """For this operating system, unless the code is for another family of CPUs."""
    triple = _llvm().get_process_triple()
    if not triple.replace("arm64", "aarch64").startswith(processor.family):
        triple = f"{processor.family}-unknown-linux-gnu"
    if "windows" in triple:
        triple += "-elf"  # the format that LLVM's JIT loads there
    features = ",".join(f"+{feature}" for feature in processor.features)
    return (
        _llvm()
        .Target.from_triple(triple)
        .create_target_machine(processor.name, features, opt=2, reloc="pic", codemodel="small")
    )


def _compiled(text: str, processor: Processor, optimizes: bool, emit: str) -> Any:
    with _lock:
        llvm, machine = _llvm(), _machine(processor)
        # LLVM keeps types and constants for as long as their context.
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple, module.data_layout = machine.triple, str(machine.target_data)
            module.verify()
            if optimizes:
                builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(1))
                builder.getModulePassManager().run(module, builder)
            return getattr(machine, emit)(module)


def to_code(text: str, processor: Processor, *, optimizes: bool = False) -> Code:
    return Code(text, bytes(_compiled(text, processor, optimizes, "emit_object")))


def to_assembly(text: str, processor: Processor) -> str:
    return str(_compiled(text, processor, False, "emit_assembly"))


@cache
def _jit() -> Any:
    return keep_forever(_llvm().create_lljit_compiler())


def keep_forever[T](thing: T) -> T:
    """Even while Python shuts down, when a thread may still be running our code."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))
    return thing


class Library:
    """Object code in this process's memory, which stays there for as long as this does."""

    def __init__(
        self, code: bytes, exports: Iterable[str], imports: Mapping[str, int] = {}
    ) -> None:
        with _lock:
            builder = _llvm().JITLibraryBuilder().add_object_img(code).add_current_process()
            for name, address in imports.items():
                builder.import_symbol(name, address)
            for name in exports:
                builder.export_symbol(name)
            self._loaded = builder.link(_jit(), f"library {next(_library_numbers)}")

    def address(self, name: str) -> int:
        return int(self._loaded[name])
