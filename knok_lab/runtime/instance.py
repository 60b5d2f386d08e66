"""One specialization of a graph on one target. Each stage is made when first needed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from knok_lab.compiler.binary import ENTRY
from knok_lab.compiler.native import NativeProgram
from knok_lab.compiler.planned import PlannedProgram
from knok_lab.compiler.program import Program
from knok_lab.compiler.targets import Target
from knok_lab.compiler.tuning import Choices
from knok_lab.compiler.written import WrittenProgram
from knok_lab.ir.errors import TargetError, no_reference
from knok_lab.ir.nodes import Function, Node
from knok_lab.ir.types import Array
from knok_lab.language.bodies import TRACED, Body, TracedBody, WrittenBody
from knok_lab.primitives.evaluator import detached, evaluate
from knok_lab.runtime.calls import Run, load, shortcut_of, updater
from knok_lab.runtime.isolated import Isolated
from knok_lab.runtime.memory import ALWAYS_FITS, require_memory
from knok_lab.schedule.costs import peak_bytes
from knok_lab.transforms.optimizer import Optimized, optimize
from knok_lab.transforms.rewriter import Rule, inline

if TYPE_CHECKING:
    from knok_lab.runtime.executable import Executable
    from knok_lab.runtime.native.executable import NativeExecutable


@dataclass(frozen=True, eq=False)
class Instance:
    function: Function
    target: Target
    flags: tuple[str, ...] = ()
    # If `function` came from `optimize`: what it was before, and the user's rules.
    written: Function | None = None
    rules: tuple[Rule, ...] = ()
    body: Body = TRACED
    choices: Choices | None = None  # in place of the usual ones
    entry: str = ENTRY  # the name that the module exports

    @cached_property
    def flat(self) -> Function:
        """The function with its calls inlined."""
        return inline(self.function)

    @cached_property
    def _as_written(self) -> Instance | None:
        """Never `self`: that cycle would keep the weights alive."""
        return Instance(self.written, self.target) if self.written else None

    @property
    def baseline(self) -> Instance:
        """The graph as the user wrote it, which checks compare with."""
        return self._as_written or self

    @property
    def has_reference(self) -> bool:
        return self.body.has_reference

    @property
    def has_plan(self) -> bool:
        """Whether its kernels are our own. Otherwise IREE forms them."""
        return self.target.kind.backend != "vmvx" and isinstance(self.body, TracedBody)

    @property
    def is_native(self) -> bool:
        """Whether it runs without IREE's runtime."""
        return self.has_plan and self.target.is_host

    @cached_property
    def optimized(self) -> Optimized:
        return optimize(self.written or self.function, self.rules)

    @cached_property
    def program(self) -> Program:
        function = self.optimized.function
        if self.is_native:
            return NativeProgram(function, self.target, self.flags, self.choices, self.entry)
        if self.has_plan:
            return PlannedProgram(function, self.target, self.flags, self.entry)
        if isinstance(self.body, WrittenBody):
            return WrittenProgram(function, self.target, self.flags, self.body.edited, self.entry)
        return Program(function, self.target, self.flags, self.entry)

    @cached_property
    def driver(self) -> str:
        target = self.target
        if target.obstacle:
            name = self.function.name
            raise TargetError(f"cannot run {name} on {target.name} here", target.obstacle)
        is_small = target.is_host and not self.program.is_threaded
        return "local-sync" if is_small else target.kind.drivers[0]

    @cached_property
    def executable(self) -> Executable | NativeExecutable | Isolated:
        if not self.program.is_trusted:
            return Isolated(self.program.iree_binary, self.driver)
        return load(self.program.binary, self.driver)

    def load(self) -> Executable | NativeExecutable | Isolated:
        """Compile and load now, so that a timed call does not."""
        return self.executable

    @cached_property
    def peak(self) -> tuple[int, Node | None]:
        return peak_bytes(self.flat)

    def require_memory(self, verb: str, copies: int = 1, input_copies: int = 0) -> None:
        inputs = sum(value.type.nbytes for value in self.function.parameters)
        needed = self.peak[0] * copies + inputs * input_copies
        require_memory(needed, f"{verb} {self.function.name}", self.peak[1])

    @cached_property
    def _call_bytes(self) -> int:
        """A plan knows what a call needs, which is less where it updates in place."""
        if isinstance(self.program, PlannedProgram):
            return self.program.plan.schedule.reserved_bytes
        return self.peak[0]

    def _require_memory_to_call(self) -> None:
        require_memory(self._call_bytes, f"running {self.function.name}", self.peak[1])

    @cached_property
    def _update(self) -> Run:
        return updater(self.executable, self.function.writes)

    @cached_property
    def shortcut(self) -> Callable[..., Any]:
        return shortcut_of(self.executable, self.function.layout)

    def update(self, arguments: Sequence[Any]) -> Sequence[Any]:
        """A user's call, which changes the written arguments."""
        if self._call_bytes > ALWAYS_FITS:
            self._require_memory_to_call()
        return self._update(arguments)

    def run(self, arrays: Sequence[Any]) -> list[Array]:
        """The results, and then the new values of the written arguments, which stay as they are."""
        if self.peak[0] > ALWAYS_FITS:
            self.require_memory("running")
        return list(map(np.asarray, self.executable(arrays)))

    def reference(self, arrays: Sequence[Any]) -> list[Array]:
        if not self.has_reference:
            raise no_reference()
        arrays = list(map(np.asarray, arrays))
        if self.peak[0] > ALWAYS_FITS:
            self.require_memory("evaluating", copies=2)  # NumPy makes temporary arrays
        return detached(evaluate(self.flat, arrays), arrays)

    @contextmanager
    def weights_unpacked(self) -> Iterator[None]:
        """Keeps the weights as the reference reads them, so that it need not restore them often."""
        captured = (node for node in self.flat.walk() if node.op == "captured")
        held = [node.attributes["data"].storage.read() for node in captured]
        yield
        held.clear()
