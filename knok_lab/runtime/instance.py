"""One specialization of a graph on one target. Each stage is made when first needed."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from knok_lab.compiler.costs import peak_bytes
from knok_lab.compiler.program import Program
from knok_lab.compiler.targets import Target
from knok_lab.ir.nodes import Function, Node
from knok_lab.ir.types import Array
from knok_lab.primitives.evaluator import detached, evaluate
from knok_lab.runtime.memory import ALWAYS_FITS, require_memory
from knok_lab.transforms.optimizer import Optimized, optimize
from knok_lab.transforms.rewriter import Rule, inline

if TYPE_CHECKING:
    from knok_lab.runtime.executable import Executable


@dataclass(frozen=True, eq=False)
class Instance:
    function: Function
    target: Target
    flags: tuple[str, ...] = ()
    # If `function` came from `optimize`: what it was before, and the user's rules.
    written: Function | None = None
    rules: tuple[Rule, ...] = ()

    @cached_property
    def flat(self) -> Function:
        """The function with its calls inlined."""
        return inline(self.function)

    @cached_property
    def baseline(self) -> "Instance":
        """The graph as the user wrote it, which checks compare with."""
        return Instance(self.written, self.target) if self.written else self

    @cached_property
    def optimized(self) -> Optimized:
        return optimize(self.written or self.function, self.rules)

    @cached_property
    def program(self) -> Program:
        self.target.require_support(self.function)
        return Program(self.optimized.function, self.target, self.flags)

    @cached_property
    def executable(self) -> "Executable":
        from knok_lab.runtime.executable import Executable  # IREE's runtime is slow to import

        return Executable(self.program)

    def load(self) -> "Executable":
        """Compile and load now, so that a timed call does not."""
        return self.executable

    @cached_property
    def peak(self) -> tuple[int, Node | None]:
        return peak_bytes(self.flat)

    def require_memory(self, verb: str, copies: int = 1, input_copies: int = 0) -> None:
        inputs = sum(value.type.nbytes for value in self.function.parameters)
        needed = self.peak[0] * copies + inputs * input_copies
        require_memory(needed, f"{verb} {self.function.name}", self.peak[1])

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        if self.peak[0] > ALWAYS_FITS:
            self.require_memory("running")
        return self.executable(arrays)

    def reference(self, arrays: Sequence[Array]) -> list[Array]:
        if self.peak[0] > ALWAYS_FITS:
            self.require_memory("evaluating", copies=2)  # NumPy makes temporary arrays
        return detached(evaluate(self.flat, arrays), arrays)
