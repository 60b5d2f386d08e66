"""A traced graph whose kernels are those of a plan, and not formed by IREE."""

from collections.abc import Collection
from dataclasses import replace
from functools import cached_property
from typing import Any

from knok_lab.compiler.passes import Pass
from knok_lab.compiler.program import Compilation, Program
from knok_lab.ir.stages import DISPATCHED, STAGES, position
from knok_lab.schedule.plan import Plan, PlannedFunction
from knok_lab.schedule.planner import make_gpu_plan
from knok_lab.schedule.reporting import report_on


class PlannedProgram(Program):
    """Up to `dispatch-creation` its stages hold the graph in linalg, and from there on the plan.

    As it stands it is for a GPU, and IREE's runtime runs it. `native.py` has the CPU's kind.
    """

    _may_pack = _may_retry = False

    @cached_property
    def plan(self) -> Plan:
        return make_gpu_plan(self.function)

    @property
    def _features(self) -> tuple[str, ...]:
        return ()

    @cached_property
    def compilation(self) -> Compilation:
        return replace(self._module[0], report=report_on(self.plan))

    def _has_irees_passes(self, stage: str) -> bool:
        return stage not in ("input", DISPATCHED)

    def passes(self, stage: str) -> list[Pass]:
        """The plan stands in for all the passes by which IREE forms kernels."""
        if stage != DISPATCHED:
            return super().passes(stage)
        before, after = self.text(STAGES[position(stage) - 1]), self.text(stage)
        return list(filter(None, [Pass.of("knok-lab's plan", "", before, after)]))

    def _source(self, stage: str, name: str) -> Any:
        if position(stage) < position(DISPATCHED):
            return super()._source(stage, name)
        return PlannedFunction(name, self.plan, self._features, self._key("plan"))

    @property
    def _unfused(self) -> Collection[int]:
        return ()
