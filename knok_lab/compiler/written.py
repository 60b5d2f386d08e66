"""A program whose body is MLIR that a person wrote: imported, or edited at some stage."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from knok_lab.compiler.binary import ENTRY, IreeBinary
from knok_lab.compiler.program import Program
from knok_lab.compiler.targets import Target
from knok_lab.ir.errors import OptionError
from knok_lab.ir.nodes import Function
from knok_lab.ir.options import Options
from knok_lab.ir.stages import DISPATCHED, GENERATED, StageText, position


class WrittenProgram(Program):
    """From its stage on, a text stands in for the function. An `edited` one overrules an import."""

    is_trusted = False

    def __init__(
        self,
        function: Function,
        target: Target,
        user_flags: Sequence[str],
        edited: StageText | None,
        entry: str = ENTRY,
    ) -> None:
        super().__init__(function, target, user_flags, entry)
        imported = StageText("input", function.mlir) if function.mlir else None
        self._texts = [text for text in (edited, imported) if text]
        self._latest = self._texts[0]
        self._may_pack = position(self._latest.stage) < position(DISPATCHED)
        self._may_retry = edited is None

    def _text_for(self, stage: str) -> StageText | None:
        return next((x for x in self._texts if position(x.stage) <= position(stage)), None)

    @property
    def iree_binary(self) -> IreeBinary:
        return replace(super().iree_binary, has_branches=True)  # for all that we know

    def options(self, unfused: Collection[int]) -> Options:
        options = super().options(unfused)
        retiles = options.retiles and not self._latest.chooses_tiles
        return replace(options, retiles=retiles, plans_products=retiles)

    def _has_irees_passes(self, stage: str) -> bool:
        return stage not in ("input", self._latest.stage)

    def code_lines(self) -> list[tuple[str, str, str]]:
        if position(stage := self._latest.stage) > position(GENERATED):
            raise OptionError(f"at {stage} the kernels are already machine code")
        return super().code_lines()
