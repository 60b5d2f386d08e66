"""A function made ready for one target, and its way through IREE's phases."""

import contextlib
import itertools
import json
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from knok_lab.compiler import cache as disk
from knok_lab.compiler.binary import ENTRY, Binary, IreeBinary, RangeCheck
from knok_lab.compiler.client import Compiler
from knok_lab.compiler.diagnostics import explain, is_irees_failure
from knok_lab.compiler.passes import Pass
from knok_lab.compiler.targets import Target
from knok_lab.compiler.tuning import asks_for_packing, flags_for, repays_data_tiling
from knok_lab.hardware import processor
from knok_lab.ir.captured import Captured
from knok_lab.ir.errors import CompileError, KnokError, OptionError
from knok_lab.ir.locations import nodes_in
from knok_lab.ir.nodes import Function, Node, hoist_captured
from knok_lab.ir.options import Options
from knok_lab.ir.printer import digest
from knok_lab.ir.source import Origin, Span, joined
from knok_lab.ir.stages import StageText, require_stage
from knok_lab.ir.types import Array, f64
from knok_lab.process import WorkerFailure
from knok_lab.schedule.costs import estimated_seconds, repays_threads
from knok_lab.schedule.report import Report
from knok_lab.transforms.legalize import legalize
from knok_lab.workers import compiler_worker

_MOST_NARROW_ATTEMPTS = 4
_NOWHERE = Origin("")
NO_KERNELS = [("// There are no kernels: this only copies and fills memory.", "", "")]


@dataclass(frozen=True)
class Compilation:
    """What it took to compile a program, and what was learnt about its kernels."""

    unfused: tuple[int, ...]  # the numbers of the nodes that had to be kept from fusing
    report: Report
    seconds: float
    was_cached: bool


def _stripped(function: Function, done: dict[Function, Function]) -> Function:
    """Without the source positions, which the worker does not need."""

    def strip(node: Node) -> Node:
        attributes = node.with_bodies(lambda body: _stripped(body, done)).attributes
        return Node(node.op, node.operands, attributes, node.results, _NOWHERE)

    if function not in done:
        done[function] = replace(function, nodes=tuple(map(strip, function.nodes)))
    return done[function]


def _range_checks(function: Function, callers: Sequence[Span] = ()) -> Iterator[RangeCheck]:
    """In the order that the lowering numbers them, with a callee's checks once for each call."""
    for node in function.nodes:
        if node.op == "require_range":
            yield RangeCheck(**node.attributes, path=joined(node.origin.path, callers))
        for body in node.bodies:
            yield from _range_checks(body, joined(node.origin.path, callers))


class Program:
    """A traced graph whose kernels IREE forms. `planned.py` and `written.py` have the other kinds.

    `function` takes the graph's arguments and then `weights`, its captured arrays.
    """

    is_trusted = True  # not to crash or hang the process that runs it
    _may_pack = True  # whether IREE may be asked to pack the operands of products
    _may_retry = True  # whether a failed compile may be tried again with less fusion

    def __init__(
        self, optimized: Function, target: Target, user_flags: Sequence[str], entry: str = ENTRY
    ) -> None:
        self.target, self.entry = target, entry
        is_cpu = target.kind.backend == "llvm-cpu"
        legal, self.lineage = legalize(optimized, has_f64=f64 not in target.lacks, is_cpu=is_cpu)
        self.function, captured = hoist_captured(legal)
        target.require_support(self.function)
        self._captured: list[Captured] = [node.attributes["data"] for node in captured]
        self._user_flags = tuple(user_flags)

    @property
    def weights(self) -> list[Array]:
        return [weight.in_row_major_order() for weight in self._captured]

    @cached_property
    def flags(self) -> tuple[str, ...]:
        packs = self._may_pack and repays_data_tiling(self.function, self.target)
        return flags_for(self.target, self._user_flags, packs=packs)

    @property
    def _compiler(self) -> Compiler:
        return Compiler(self.flags, bool(self._user_flags))

    @property
    def is_threaded(self) -> bool:
        return processor.cores() > 1 and repays_threads(self.function)

    @cached_property
    def nodes(self) -> list[Node]:
        """The side table: `node:N` in a location means `nodes[N - 1]`."""
        return list(self.function.walk())

    @cached_property
    def _module(self) -> tuple[Compilation, bytes]:
        start = time.perf_counter()
        stored, was_cached = self._compiler.through_cache(self.module_key, self._compile)
        header, _, bytecode = stored.partition(b"\n")
        unfused, report = json.loads(header)
        seconds = time.perf_counter() - start
        return Compilation(tuple(unfused), Report.from_json(report), seconds, was_cached), bytecode

    @property
    def compilation(self) -> Compilation:
        """Asking for it compiles the program."""
        return self._module[0]

    def _interface(self, features: Iterable[str]) -> dict[str, Any]:
        """The fields that every kind of binary has."""
        function = self.function
        explicit = function.parameters[: len(function.parameters) - len(self._captured)]
        return {
            "name": function.name,
            "backend": self.target.kind.backend,
            "arch": self.target.arch,
            "instruction_sets": processor.instruction_sets(features),
            "inputs": tuple(value.type for value in explicit),
            "weights": tuple(self._captured),
            "outputs": tuple(value.type for value in function.results),
            "written": len(function.writes),
            "checks": dict(enumerate(_range_checks(function), 1)),
            "seconds": estimated_seconds(function),
        }

    @property
    def iree_binary(self) -> IreeBinary:
        compilation, bytecode = self._module
        return IreeBinary(
            **self._interface(compilation.report.features),
            bytecode=bytecode,
            has_branches=any(node.op == "cond" for node in self.nodes),
        )

    @property
    def binary(self) -> Binary:
        """What a call runs."""
        return self.iree_binary

    def options(self, unfused: Collection[int]) -> Options:
        backend = self.target.kind.backend
        return Options(
            backend,
            retiles=backend == "llvm-cpu",
            unfused=frozenset(unfused),
            packs=asks_for_packing(self.flags),
            has_f64=f64 not in self.target.lacks,
        )

    def _compile(self) -> bytes:
        """IREE fuses some ops into kernels that it then cannot generate. Those are kept apart."""
        unfused: set[int] = set()
        everything = set(range(1, len(self.nodes) + 1))
        for attempt in itertools.count(1):
            try:
                source = self._source("end", self.entry)
                bytecode, report = self._ask("compile_module", source, unfused)
                break
            except WorkerFailure as failure:
                error = self.explain(failure)
                is_fusions_fault = is_irees_failure(failure) and not isinstance(error, OptionError)
                if not (is_fusions_fault and self._may_retry) or unfused == everything:
                    raise error from None
                blamed = set(nodes_in(failure.log)) - unfused
                unfused |= blamed if blamed and attempt < _MOST_NARROW_ATTEMPTS else everything
        return json.dumps([sorted(unfused), report]).encode() + b"\n" + bytes(bytecode)

    def texts(self, stage: str, name: str = "") -> list[str]:
        """The module just as it was compiled, at `stage`: its text, and the same with locations."""
        require_stage(stage)
        return list(self._job("print_stage", stage, stage, name, self._unfused))

    def standalone(self, name: str) -> str:
        """The input with its weights in it, and none of IREE's own ops."""
        text = self.texts("input")[1]
        answer = compiler_worker.call("standalone_text", text, name, self.weights)
        if isinstance(answer, str):
            return answer
        op, location = answer
        culprits = [self.nodes[number - 1].origin for number in nodes_in(location)]
        raise CompileError(
            f"{culprits[0].op if culprits else 'this graph'} needs {op}, which knok cannot read",
            "knok takes only MLIR's own dialects, so no cumsum, scatter, scan or fori_loop.",
            culprits[0].path if culprits else (),
        )

    def source(self, stage: str) -> str:
        """Text from which IREE's own tools can go on."""
        return self.texts(stage, self.entry)[0]

    def text(self, stage: str) -> str:
        return str(self._reading("print_stage", stage)[0])

    def describe(self, stage: str) -> dict[str, Any]:
        """What `describe_stage` in `service.py` gives."""
        return dict(self._reading("describe_stage", stage))

    def _reading(self, job: str, stage: str) -> Any:
        """Reading the input compiles nothing."""
        require_stage(stage)
        return self._job(job, stage, stage, "", () if stage == "input" else self._unfused)

    def _has_irees_passes(self, stage: str) -> bool:
        return stage != "input"

    def start_passes(self, stage: str) -> None:
        """Have the compiler begin on what `passes` will ask for."""
        unfused, name = self._unfused, self.function.name
        is_cached = disk.has(self._job_key("list_passes", stage, stage, name, unfused))
        if self._has_irees_passes(stage) and not is_cached:
            with contextlib.suppress(WorkerFailure, KnokError):  # which `passes` then reports
                self._ask("start_passes", self._source(stage, name), unfused, stage)

    def passes(self, stage: str) -> list[Pass]:
        """Those of the phase that leads to `stage`, if they changed something."""
        require_stage(stage)
        if not self._has_irees_passes(stage):
            return []
        listed = self._job("list_passes", stage, stage, "", self._unfused)
        return [Pass(*fields) for fields in listed]

    def code_lines(self) -> list[tuple[str, str, str]]:
        """The kernels' code for the target, as in `worker/inspect/listing.py`."""
        suffix = self.target.kind.code_suffix
        lines: list[Any] = self._job("dump_code", "hal", suffix, "", self.compilation.unfused)
        return lines or NO_KERNELS

    @property
    def _unfused(self) -> Collection[int]:
        try:
            return self.compilation.unfused
        except CompileError:  # the stages of such a module are the ones most worth reading
            return ()

    def _job(self, job: str, stage: str, detail: str, name: str, unfused: Collection[int]) -> Any:
        """Run a job that needs the module as far as `stage`."""
        name = name or self.function.name

        def ask() -> bytes:
            try:
                return str(self._ask(job, self._source(stage, name), unfused, detail)).encode()
            except WorkerFailure as failure:
                raise self.explain(failure) from None

        key = self._job_key(job, stage, detail, name, unfused)
        return json.loads(self._compiler.through_cache(key, ask)[0])

    def _job_key(
        self, job: str, stage: str, detail: str, name: str, unfused: Collection[int]
    ) -> str:
        return self._key(job, self._text_for(stage), name, detail, bool(unfused))

    def _ask(self, job: str, source: Any, unfused: Collection[int], *rest: str) -> Any:
        return self._compiler.ask(job, source, details=(self.options(unfused), *rest))

    def _key(self, *what: object) -> str:
        return self._compiler.key(what, type(self).__name__, digest(self.function))

    @property
    def module_key(self) -> str:
        """Equal for programs that compile to the same code."""
        return self._key("module", self._text_for("end"), self.entry)

    @property
    def is_cached(self) -> bool:
        return disk.has(self.module_key)

    def _text_for(self, stage: str) -> StageText | None:
        """Any MLIR that stands in for the function at this stage."""
        return None

    def _source(self, stage: str, name: str) -> Any:
        """What the worker makes the module at `stage` from."""
        return self._text_for(stage) or replace(_stripped(self.function, {}), name=name)

    def explain(self, failure: WorkerFailure) -> KnokError:
        return explain(failure, self.function.name, self.target.name, self.nodes)
