"""A stage of a graph's MLIR as something to change and to go on from."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from knok_lab.compiler.diagnostics import LONGEST_DIAGNOSTIC
from knok_lab.compiler.passes import Pass, diff
from knok_lab.compiler.program import Program
from knok_lab.ir.errors import CompileError, OptionError, without_library_frames
from knok_lab.ir.source import Source, Span
from knok_lab.ir.stages import StageText
from knok_lab.process import WorkerFailure
from knok_lab.workers import compiler_worker

_DIAGNOSTIC = re.compile(r'error: (?:"-":(\d+):(\d+): |"node"\S* |unknown: )?(.*)')


@dataclass(frozen=True, repr=False)
class Stage:
    """Each change gives a new Stage. `resume()` compiles it the rest of the way."""

    name: str
    text: str
    _located: str  # the text with its locations, which keep the explorer's links
    _program: Program = field(compare=False)
    _resume: Callable[[StageText], Any] = field(compare=False)

    def __repr__(self) -> str:
        return self.text

    @property
    @without_library_frames
    def passes(self) -> list[Pass]:
        """The passes of IREE's phase of this name that changed something."""
        return self._program.passes(self.name)

    @without_library_frames
    def run_passes(self, pipeline: str) -> Stage:
        """After MLIR passes, written as in `canonicalize,func.func(cse)`."""
        return self._changed(self._located, pipeline=pipeline)

    @without_library_frames
    def transform(self, script: str) -> Stage:
        """After a module of the transform dialect, from its `@__transform_main`."""
        return self._changed(self._located, script=script)

    @without_library_frames
    def edit(self, text: str) -> Stage:
        """With this text in place of its own."""
        return self._changed(text.removeprefix("\ufeff"))

    @without_library_frames
    def replace(self, old: str, new: str) -> Stage:
        """With every `old` in the text replaced by `new`."""
        if old not in self.text:
            raise OptionError(f"{old!r} is not in the {self.name} stage")
        return self.edit(self.text.replace(old, new))

    def diff(self, other: Stage) -> str:
        """From this text to the other's, whatever the numbers of their values."""
        return diff(self.text, other.text)

    @without_library_frames
    def resume(self) -> Any:
        """A Graph with this code. Its `check` compares it with the graph as written."""
        return self._resume(StageText(self.name, self._located))

    def _changed(self, text: str, pipeline: str = "", script: str = "") -> Stage:
        try:
            answer = compiler_worker.call("change_stage", text, pipeline, script)
        except WorkerFailure as failure:
            reason = failure.log.strip().partition("\n")[0][:LONGEST_DIAGNOSTIC]
            raise CompileError(f"the compiler crashed on the {self.name} stage", reason) from None
        if "texts" in answer:
            return replace(self, text=answer["texts"][0], _located=answer["texts"][1])
        culprit, found = answer["in"], _DIAGNOSTIC.search(answer["error"])
        reason = found[3] if found else answer["error"].strip().partition("\n")[0]
        path = []
        if found and found[1] and culprit != "pipeline":
            source = Source(culprit, tuple((script or text).splitlines()))
            line, column = int(found[1]), int(found[2]) - 1
            path.append(Span(source, line, column, line, column + 1))
        raise CompileError(f"the {culprit} was refused: {reason[:LONGEST_DIAGNOSTIC]}", "", path)
