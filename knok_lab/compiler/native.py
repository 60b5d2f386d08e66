"""A traced graph on the CPU: its plan, and machine code for each kernel, cached by its content."""

import json
import re
import time
from collections.abc import Sequence
from dataclasses import astuple
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from knok_lab.compiler import cache as disk
from knok_lab.compiler.binary import ENTRY, NativeBinary
from knok_lab.compiler.diagnostics import explain
from knok_lab.compiler.planned import PlannedProgram
from knok_lab.compiler.program import NO_KERNELS, Compilation
from knok_lab.compiler.targets import Target
from knok_lab.compiler.tuning import Choices, choose
from knok_lab.hardware import processor
from knok_lab.ir.locations import location_text, nodes_in
from knok_lab.ir.nodes import Function
from knok_lab.machine_code import Code, Processor, system
from knok_lab.process import WorkerFailure
from knok_lab.schedule.cores import Core
from knok_lab.schedule.plan import Plan, symbol_of
from knok_lab.schedule.planner import make_plan
from knok_lab.schedule.reporting import report_on

# The code of the kernels that some graph still uses, by their keys in the cache.
_in_memory: WeakValueDictionary[str, Code] = WeakValueDictionary()


def _from_cache(key: str) -> Code | None:
    if (code := _in_memory.get(key)) is None and (stored := disk.load(key)) is not None:
        llvm_ir, _, binary = stored.partition(b"\0")
        code = _in_memory[key] = Code(llvm_ir.decode(), binary)
    return code


class NativeProgram(PlannedProgram):
    def __init__(
        self,
        optimized: Function,
        target: Target,
        user_flags: Sequence[str],
        choices: Choices | None = None,
        entry: str = ENTRY,
    ) -> None:
        super().__init__(optimized, target, user_flags, entry)
        self.choices = choices or choose(self.function, target, user_flags)

    @property
    def is_threaded(self) -> bool:
        return self.choices.is_threaded

    def _shared_key(self, *what: object) -> str:
        """For something that other graphs can use too."""
        return self._compiler.key(what, system())

    @cached_property
    def cpu(self) -> Processor:
        """The CPU that the flags name, as IREE understands them."""
        if (stored := disk.load(key := self._shared_key("processor"))) is None:
            try:
                described = self._compiler.ask("describe_processor")
            except WorkerFailure as failure:
                raise self.explain(failure) from None
            disk.store(key, stored := json.dumps(astuple(described)).encode())
        family, name, features = json.loads(stored)
        return Processor(family, name, tuple(features))

    @property
    def core(self) -> Core:
        """A CPU that the target names gets the same plan on every machine."""
        is_this_one = self.target.name == "cpu"
        return Core.of(self.cpu.features, processor.second_cache_bytes() if is_this_one else None)

    @cached_property
    def plan(self) -> Plan:
        return self.plan_with(self.choices)

    def plan_with(self, choices: Choices) -> Plan:
        weights = len(self._captured)
        return make_plan(self.function, self.core, choices.packs, weights, choices.chains)

    def _for_each_kernel(self, job: str, numbers: Sequence[int]) -> list[Any]:
        plan = self.plan

        def explained(place: int, failure: WorkerFailure) -> Exception:
            origins = plan.origins[plan.first_launches[numbers[place]]]
            nodes = [self.nodes[(chain or origins.nodes[0])[0] - 1] for chain in origins.terms]
            return explain(failure, self.function.name, self.target.name, nodes)

        return self._compiler.ask_each(job, [plan.kernels[n] for n in numbers], explained)

    @cached_property
    def _keys(self) -> list[str]:
        common = self._shared_key("kernel")
        return [disk.key(common, kernel.key) for kernel in self.plan.kernels]

    @cached_property
    def _compiled(self) -> tuple[list[Code], float, bool]:
        """Each kernel's code, the seconds that it took to get, and whether all were cached."""
        start, keys = time.perf_counter(), self._keys
        codes = [_from_cache(key) if self._compiler.uses_cache else None for key in keys]
        missing = [number for number, code in enumerate(codes) if code is None]
        missing.sort(key=lambda number: -len(self.plan.kernels[number].formula.terms))
        compiled = dict(zip(missing, self._for_each_kernel("compile_kernel", missing), strict=True))
        _in_memory.update({keys[number]: code for number, code in compiled.items()})
        disk.store_all(
            {keys[n]: x.llvm_ir.encode() + b"\0" + x.binary for n, x in compiled.items()}
        )
        found = [code or compiled[number] for number, code in enumerate(codes)]
        return found, time.perf_counter() - start, not missing

    @cached_property
    def compilation(self) -> Compilation:
        return Compilation((), report_on(self.plan), *self._compiled[1:])

    @cached_property
    def binary(self) -> NativeBinary:
        return NativeBinary(
            **self._interface(self.cpu.features),
            schedule=self.plan.schedule,
            codes=tuple(self._compiled[0]),
            processor=self.cpu,
            system=system(),
        )

    @property
    def is_cached(self) -> bool:
        is_described = disk.has(self._shared_key("processor"))
        return is_described and all(key in _in_memory or disk.has(key) for key in self._keys)

    def code_lines(self) -> list[tuple[str, str, str]]:
        plan = self.plan

        def list_all() -> bytes:
            return json.dumps(
                self._for_each_kernel("list_kernel", range(len(plan.kernels)))
            ).encode()

        listings, _ = self._compiler.through_cache(self._key("listing"), list_all)
        lines = []
        for number, listing in enumerate(json.loads(listings)):
            chains = ((), *plan.origins[plan.first_launches[number]].terms)
            for line, location, symbol in listing:
                term = next(iter(nodes_in(location)), 0)  # a kernel's own marks count its terms
                line = line.replace(symbol_of(0), symbol_of(number))
                line = re.sub(r"(\.L(?:BB|CPI))0_", rf"\g<1>{number}_", line)  # labels
                lines.append((line, location_text(chains[term]), symbol and symbol_of(number)))
        return lines or NO_KERNELS

    @property
    def _features(self) -> tuple[str, ...]:
        return self.cpu.features

    def _key(self, *what: object) -> str:
        return super()._key(*what, self.choices.packs, self.choices.chains, len(self._captured))
