"""A compiler's worker that tests can alter. It serves the same jobs as the real one."""

import contextlib
import re
from unittest import mock

from iree.compiler import ir
from workarounds import switched_off

from knok_lab.compiler import pipeline, service
from knok_lab.compiler.pipeline import Pipeline
from knok_lab.compiler.stages import GENERATED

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
        features = self.report["features"]
        self.report["features"] = [name for name in features if "avx512" not in name]
    return _finish(self)


def emulate_avx512():
    Pipeline.finish = _finish_without_avx512


def break_our_tiling_once():
    pipeline.retile = mock.Mock(side_effect=[ZeroDivisionError("planted"), None])


def switch_off(name):
    """One of the workarounds. The one before is switched on again."""
    _alterations.close()
    service._kept.clear()
    _alterations.enter_context(switched_off(name, in_compiler=True))
