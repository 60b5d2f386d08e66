"""Takes a module through IREE's phases, with our own steps between them. Worker only."""

from collections.abc import Sequence
from typing import Any

from iree.compiler import ir

from knok_lab.ir.nodes import Function
from knok_lab.ir.options import Options
from knok_lab.ir.stages import CONFIGURED, DISPATCHED, GENERATED, StageText, position
from knok_lab.schedule.plan import PlannedFunction
from knok_lab.schedule.report import Report
from knok_lab.worker.cpu.compiling import describe_processor
from knok_lab.worker.emit.editing import steps_in_loop_nests
from knok_lab.worker.emit.module import build_module, fit_to_arrays
from knok_lab.worker.emit.plans import build_plan_module
from knok_lab.worker.emit.products import plan_products
from knok_lab.worker.imported.safeguards import safeguard
from knok_lab.worker.inspect.dispatches import with_dispatches
from knok_lab.worker.inspect.locations import locate_fused_loops, locate_implied_bodies
from knok_lab.worker.inspect.schedules import with_schedule
from knok_lab.worker.phases import new_session, run_phases
from knok_lab.worker.workarounds.kernels import cpu_features, require_sound
from knok_lab.worker.workarounds.old_x86 import replace_library_calls
from knok_lab.worker.workarounds.spirv import allow_wrapping, forbid_reordering, require_no_races
from knok_lab.worker.workarounds.tiles import retile
from knok_lab.worker.workarounds.vmvx import hide_operands
from knok_lab.worker.workarounds.warps import keep_short_rows_in_one_warp


class Pipeline:
    """`report` gathers what is learnt about the kernels on the way."""

    def __init__(
        self,
        source: Function | PlannedFunction | StageText | tuple[str, bytes],
        flags: Sequence[str],
        options: Options,
    ):
        """A pair is a stage and what `serialized` gave there."""
        self.flags, self.options = flags, options
        self.report = Report()
        if isinstance(source, tuple):
            self.module, self.stage = ir.Module.parse(source[1]), source[0]
            return
        if isinstance(source, StageText):
            self.module, self.stage = ir.Module.parse(source.text), source.stage
            if self.stage == "input":
                fit_to_arrays(self.module, options)
                safeguard(self.module, options)
        elif isinstance(source, PlannedFunction):
            self.module, self.stage = build_plan_module(source, options), "input"
        else:
            self.module, self.stage = build_module(source, options), "input"
        self._read()

    @property
    def phase(self) -> str:
        """IREE's name for the last phase done. Its own `input` phase comes after our stage."""
        return "start" if self.stage == "input" else self.stage

    def _run_iree(self, last: str) -> bytes:
        with new_session(self.flags) as session:
            return run_phases(session, self.module, self.phase, last)

    def _read(self) -> None:
        if self.stage == DISPATCHED:
            locate_implied_bodies(self.module.operation)
            self.report = with_dispatches(self.report, self.module)
            locate_fused_loops(self.module.operation)
        elif self.stage == CONFIGURED:
            locate_implied_bodies(self.module.operation)
            self.report = with_schedule(self.report, self.module)
        elif self.stage == GENERATED and self.options.is_spirv:
            forbid_reordering(self.module)
            allow_wrapping(self.module)

    @property
    def _stops(self) -> tuple[str, ...]:
        """The stages after which we have work to do."""
        if self.options.is_spirv:
            return DISPATCHED, CONFIGURED, GENERATED
        return DISPATCHED, CONFIGURED

    def _mend_kernels(self) -> None:
        require_sound(self.module)
        if self.options.backend == "llvm-cpu":
            replace_library_calls(
                lambda: steps_in_loop_nests(self.module), cpu_features(self.module)
            )
        elif self.options.backend == "vmvx":
            hide_operands(self.module)
        elif self.options.is_spirv:
            require_no_races(self.module)
        elif self.options.backend in ("cuda", "rocm"):
            keep_short_rows_in_one_warp(self.module)

    def tune(self) -> None:
        """Our tile sizes for the CPU kernels that IREE formed."""
        retile(self.module)
        self._read()
        self.module.operation.verify()  # or else a fault of ours would pass for IREE's

    def advance(self, goal: str, *, tunes: bool = True) -> Any:
        """The module at `goal`, unless it is past that already."""
        if self.options.plans_products and self.stage == "input" != goal:
            plan_products(self.module, describe_processor(self.flags).features)
        for stop in (*self._stops, goal):
            if position(self.stage) < position(stop) <= position(goal):
                self.module, self.stage = ir.Module.parse(self._run_iree(stop)), stop
                if stop == CONFIGURED:
                    self._mend_kernels()
                if stop == CONFIGURED and tunes and self.options.retiles:
                    self.tune()
                else:
                    self._read()
        return self.module

    def finish(self) -> bytes:
        """IREE's bytecode."""
        self.advance(self._stops[-1])
        return self._run_iree("end")
