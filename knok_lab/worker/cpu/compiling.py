"""Compiles one kernel. IREE lowers it to LLVM IR, and llvmlite makes the machine code."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import llvm

from knok_lab.machine_code import Code, Processor, to_assembly, to_code
from knok_lab.schedule.plan import Kernel, symbol_of
from knok_lab.worker.cpu.literals import with_old_floats
from knok_lab.worker.emit.kernels import add_kernel
from knok_lab.worker.inspect.listing import Line, cpu_lines
from knok_lab.worker.inspect.walking import within
from knok_lab.worker.phases import new_session, run_phases
from knok_lab.worker.workarounds.kernels import cpu_features

_PROBE = "hal.executable.source public @probe { builtin.module {} }"
_METADATA = re.compile(r",? ![a-z][\w.]* !\d+|^!.*\n", re.MULTILINE)


@dataclass(frozen=True)
class _Setting:
    """What follows from some flags."""

    session: Any
    empty_module: str  # it names the device
    processor: Processor


@lru_cache(maxsize=4)
def _setting(flags: tuple[str, ...]) -> _Setting:
    session = new_session(flags)
    probed = run_phases(session, ir.Module.parse(_PROBE), "start", "executable-sources")
    module = ir.Module.parse(probed)
    (variant,) = (op for op in within(module.operation) if op.name == "hal.executable.variant")
    target = dict(re.findall(r'(\w+) = "(.*?)"', str(variant.attributes["target"])))
    family = target["target_triple"].partition("-")[0].replace("arm64", "aarch64")
    processor = Processor(family, target.get("cpu", ""), tuple(cpu_features(module)))
    variant.parent.erase()
    return _Setting(session, str(module), processor)


def describe_processor(flags: Sequence[str]) -> Processor:
    return _setting(tuple(flags)).processor


def warm_up(flags: Sequence[str]) -> None:
    """Do now what a first kernel would wait for."""
    to_code("", describe_processor(flags))


def _llvm_ir(kernel: Kernel, flags: Sequence[str]) -> str:
    """In its debugging information, an instruction's line is the number of its term, from 1."""
    setting = _setting(tuple(flags))
    module = ir.Module.parse(setting.empty_module)
    whole, *terms = (ir.Location.file("node", n, 0) for n in range(len(kernel.formula.terms) + 1))
    with whole:
        add_kernel(module, symbol_of(0), kernel, terms, setting.processor.features)
    module.operation.verify()
    lowered = ir.Module.parse(run_phases(setting.session, module, "stream", "executable-targets"))
    (inner,) = (op for op in within(lowered.operation) if op.name == "builtin.module")
    return with_old_floats(llvm.translate_module_to_llvmir(inner))


def compile_kernel(kernel: Kernel, flags: Sequence[str]) -> Code:
    return to_code(_METADATA.sub("", _llvm_ir(kernel, flags)), describe_processor(flags))


def list_kernel(kernel: Kernel, flags: Sequence[str]) -> list[Line]:
    return list(cpu_lines(to_assembly(_llvm_ir(kernel, flags), describe_processor(flags))))
