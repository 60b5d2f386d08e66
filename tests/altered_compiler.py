"""A compiler's worker that tests can alter. It serves the same jobs as the real one."""

import contextlib
import re

from iree.compiler import ir
from workarounds import switched_off

from knok_lab.compiler import service
from knok_lab.compiler.pipeline import Pipeline
from knok_lab.ir.stages import GENERATED
from knok_lab.machine_code import Processor, to_code
from knok_lab.schedule.dots import OF_I16
from knok_lab.worker.cpu import compiling, dots

_alterations = contextlib.ExitStack()
_finish = Pipeline.finish


def __getattr__(job):
    return getattr(service, job)


def _finish_without_avx512(self):
    """All is decided for AVX-512, and only then does LLVM split each vector into two of AVX2."""
    if "--iree-llvmcpu-target-cpu=x86-64-v4" in self.flags:
        text = self.advance(GENERATED).operation.get_asm(enable_debug_info=True)
        text = re.sub(r",\+avx512\w+", "", text).replace("x86-64-v4", "x86-64-v3")
        self.module = ir.Module.parse(text)
    return _finish(self)


def _to_code_without_avx512(text, processor):
    is_wide = "avx512f" in processor.features
    return to_code(text, Processor("x86_64", "x86-64-v3") if is_wide else processor)


def emulate_avx512():
    dots.INSTRUCTIONS.pop((OF_I16, 16), None)  # LLVM cannot split this instruction
    compiling.to_code = _to_code_without_avx512
    Pipeline.finish = _finish_without_avx512


def break_our_code_once():
    def fail_once(*arguments):
        compiling.add_kernel = add_kernel
        raise ZeroDivisionError("planted")

    add_kernel, compiling.add_kernel = compiling.add_kernel, fail_once


def switch_off(name):
    """One of the workarounds. The one before is switched on again."""
    _alterations.close()
    service._kept.clear()
    _alterations.enter_context(switched_off(name, in_compiler=True))
