"""The two kinds of body that a graph can have, and what each allows."""

from dataclasses import dataclass

from knok_lab.ir.errors import SourceError, no_reference
from knok_lab.ir.stages import StageText


@dataclass(frozen=True)
class TracedBody:
    """Ops, which allow everything."""

    has_reference = True
    edited = None

    def require_ops(self) -> None:
        """Before it is transformed, called from another graph, or made into an artifact."""

    def require_free_choices(self) -> None:
        """Before it is compiled for another target, other sizes, or other tiles."""


@dataclass(frozen=True)
class WrittenBody:
    """MLIR that a person wrote. If it is an `edited` stage, the original gives the reference."""

    has_reference: bool = False
    edited: StageText | None = None

    def require_ops(self) -> None:
        self.require_free_choices()
        raise no_reference()

    def require_free_choices(self) -> None:
        if self.edited:
            raise SourceError(
                "this graph was resumed from MLIR, so it can only be run, checked and shown",
                "Transform, combine or retarget the original, and change its stage after that.",
            )


type Body = TracedBody | WrittenBody
TRACED = TracedBody()
