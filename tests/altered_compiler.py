"""A compiler's worker that tests can alter. It serves the same jobs as the real one."""

import contextlib
import re
from unittest import mock

from iree.compiler import ir

from knok_lab.compiler import service
from knok_lab.compiler.pipeline import Pipeline
from knok_lab.compiler.stages import GENERATED

_alterations = contextlib.ExitStack()
_finish = Pipeline.finish


def __getattr__(job):
    return getattr(service, job)


def _finish_without_avx512(pipeline):
    """All is decided for AVX-512, and only then does LLVM split each vector into two of AVX2."""
    if "--iree-llvmcpu-target-cpu=x86-64-v4" in pipeline.flags:
        text = pipeline.advance(GENERATED).operation.get_asm(enable_debug_info=True)
        text = re.sub(r",\+avx512\w+", "", text).replace("x86-64-v4", "x86-64-v3")
        pipeline.module = ir.Module.parse(text)
        features = pipeline.report["features"]
        pipeline.report["features"] = [name for name in features if "avx512" not in name]
    return _finish(pipeline)


def emulate_avx512():
    Pipeline.finish = _finish_without_avx512


def replace(replacements):
    """From dotted names to the source of what stands in for each. Earlier ones are undone."""
    _alterations.close()
    for name, source in replacements.items():
        _alterations.enter_context(mock.patch(name, eval(source)))
