"""A function made ready for one target, and its way through IREE's phases."""

import hashlib
import importlib.metadata
import itertools
import json
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from knok_lab.compiler import cache as disk
from knok_lab.compiler.binary import ENTRY, Binary, IreeBinary, RangeCheck
from knok_lab.compiler.diagnostics import blamed_nodes, checked_call, explain, is_irees_failure
from knok_lab.compiler.passes import Pass
from knok_lab.compiler.stages import DISPATCHED, StageText, position, require_stage
from knok_lab.compiler.targets import Target
from knok_lab.compiler.tuning import asks_for_packing, flags_for, repays_data_tiling
from knok_lab.hardware import processor
from knok_lab.ir.arrays import in_row_major_order
from knok_lab.ir.errors import CompileError, KnokError, OptionError
from knok_lab.ir.nodes import Function, Node, hoist_captured
from knok_lab.ir.options import Options
from knok_lab.ir.printer import digest
from knok_lab.ir.source import Origin, Span, joined
from knok_lab.ir.types import Array, f64
from knok_lab.process import Worker, WorkerFailure
from knok_lab.schedule.costs import estimated_seconds, repays_threads
from knok_lab.transforms.legalize import legalize
from knok_lab.workers import compiler_with, compiler_worker, helping_compilers

_MOST_NARROW_ATTEMPTS = 4
_NOWHERE = Origin("")
NO_KERNELS = [("// There are no kernels: this only copies and fills memory.", "", "")]


@dataclass(frozen=True)
class Compilation:
    """What it took to compile a program, and what was learnt about its kernels."""

    unfused: tuple[int, ...]  # the numbers of the nodes that had to be kept from fusing
    report: dict[str, Any]  # from `worker/inspect/dispatches.py` and `worker/inspect/schedules.py`
    seconds: float
    was_cached: bool


@cache
def _sources_digest() -> str:
    package = Path(__file__).parent.parent
    parts = (
        "schedule/*.py",
        "worker/**/*.py",
        "compiler/*.py",
        "machine_code.py",
    )
    sources = [path for part in parts for path in sorted(package.glob(part))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@cache
def _compiler_version() -> str:
    return importlib.metadata.version("iree-base-compiler")


def toolchain() -> str:
    """Changes with IREE's version and with our back end's source."""
    return f"{_compiler_version()} {_sources_digest()}"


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
    """`function` takes the graph's arguments and then `weights`, its captured arrays.

    From the stage of an `edited` text on, that text stands in for the function.
    """

    def __init__(
        self,
        optimized: Function,
        target: Target,
        extra_flags: Sequence[str],
        edited: StageText | None = None,
        entry: str = ENTRY,
    ) -> None:
        self.entry = entry
        self._imported = StageText("input", optimized.mlir) if optimized.mlir else None
        self.target, self.edited = target, edited or self._imported
        is_cpu = target.kind.backend == "llvm-cpu"
        legal, self.lineage = legalize(optimized, has_f64=f64 not in target.lacks, is_cpu=is_cpu)
        self.function, captured = hoist_captured(legal)
        target.require_support(self.function)
        self._captured: list[Array] = [node.attributes["data"].array for node in captured]
        self._extra_flags = tuple(extra_flags)

    @cached_property
    def weights(self) -> list[Array]:
        """In row-major order, which takes a copy of any that is a transposed view."""
        return list(map(in_row_major_order, self._captured))

    @cached_property
    def flags(self) -> tuple[str, ...]:
        has_own_kernels = self.edited and position(self.edited.stage) >= position(DISPATCHED)
        packs = not has_own_kernels and repays_data_tiling(self.function, self.target)
        return flags_for(self.target, self._extra_flags, packs=packs)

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
        stored, was_cached = self._through_cache(self._compile, "module", self.edited, self.entry)
        header, _, bytecode = stored.partition(b"\n")
        unfused, report = json.loads(header)
        return Compilation(
            tuple(unfused), report, time.perf_counter() - start, was_cached
        ), bytecode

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
            "outputs": tuple(value.type for value in function.results),
            "written": len(function.writes),
            "checks": dict(enumerate(_range_checks(function), 1)),
            "seconds": estimated_seconds(function),
        }

    @cached_property
    def iree_binary(self) -> IreeBinary:
        compilation, bytecode = self._module
        return IreeBinary(
            **self._interface(compilation.report.get("features", ())),
            weights=tuple(self.weights),
            bytecode=bytecode,
            has_branches=bool(self.edited) or any(node.op == "cond" for node in self.nodes),
        )

    @property
    def binary(self) -> Binary:
        """What a call runs."""
        return self.iree_binary

    def options(self, unfused: Collection[int]) -> Options:
        backend = self.target.kind.backend
        retiles = backend == "llvm-cpu" and not (self.edited and self.edited.chooses_tiles)
        return Options(
            backend,
            retiles,
            frozenset(unfused),
            packs=asks_for_packing(self.flags),
            has_f64=f64 not in self.target.lacks,
            plans_products=retiles and self.edited is not None,
        )

    @property
    def _lets_iree_fuse(self) -> bool:
        return self.edited is self._imported

    def _compile(self) -> bytes:
        """IREE fuses some ops into kernels that it then cannot generate. Those are kept apart."""
        unfused: set[int] = set()
        everything = set(range(1, len(self.nodes) + 1))
        for attempt in itertools.count(1):
            try:
                source = self._source("end", self.edited, self.entry)
                bytecode, report = self._ask_worker("compile_module", source, unfused)
                break
            except WorkerFailure as failure:
                error = self.explain(failure)
                is_fusions_fault = is_irees_failure(failure) and not isinstance(error, OptionError)
                if not (is_fusions_fault and self._lets_iree_fuse) or unfused == everything:
                    raise error from None
                blamed = blamed_nodes(failure.log) - unfused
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
        culprits = [self.nodes[number - 1].origin for number in blamed_nodes(location)]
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

    def passes(self, stage: str) -> list[Pass]:
        """Those of the phase that leads to `stage`, if they changed something."""
        require_stage(stage)
        if stage == "input" or (self.edited and self.edited.stage == stage):
            return []
        return [
            Pass(*fields) for fields in self._job("list_passes", stage, stage, "", self._unfused)
        ]

    def code_lines(self) -> list[tuple[str, str, str]]:
        """The kernels' code for the target, as in `worker/inspect/listing.py`."""
        if self.edited and position(self.edited.stage) > position("executable-targets"):
            raise OptionError(f"at {self.edited.stage} the kernels are already machine code")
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
        is_edited = self.edited and position(self.edited.stage) <= position(stage)
        edited = self.edited if is_edited else self._imported

        def ask() -> bytes:
            try:
                source = self._source(stage, edited, name)
                return str(self._ask_worker(job, source, unfused, detail)).encode()
            except WorkerFailure as failure:
                raise self.explain(failure) from None

        return json.loads(self._through_cache(ask, job, edited, name, detail, bool(unfused))[0])

    def _key(self, *what: object) -> str:
        how = type(self).__name__, self.flags, toolchain(), processor.description()
        return disk.key(what, digest(self.function), how)

    @property
    def is_cached(self) -> bool:
        return disk.has(self._key("module", self.edited, self.entry))

    def _through_cache(self, make: Callable[[], bytes], *what: object) -> tuple[bytes, bool]:
        key = self._key(*what)
        # A user's flag may read a file or write one, and the key can know neither.
        if not self._has_file_flags() and (content := disk.load(key)) is not None:
            return content, True
        content = make()
        disk.store(key, content)
        return content, False

    def _has_file_flags(self) -> bool:
        names = (flag.partition("=")[0] for flag in self.flags)
        return any(re.search(r"dump|print|file|path|library|-from$", name) for name in names)

    def _source(self, stage: str, edited: StageText | None, name: str) -> Any:
        """What the worker makes the module at `stage` from."""
        return edited or replace(_stripped(self.function, {}), name=name)

    def _workers(self) -> tuple[list[Worker], tuple[str, ...]]:
        """The compilers to ask, and the flags to give them with each job."""
        if self._extra_flags:
            return [compiler_with(self.flags)], ()
        return [compiler_worker, *helping_compilers(processor.cores())], self.flags

    def _ask_worker(self, job: str, source: Any, unfused: Collection[int], *rest: str) -> Any:
        (worker, *_), flags = self._workers()
        return checked_call(worker, job, source, flags, self.options(unfused), *rest)

    def explain(self, failure: WorkerFailure) -> KnokError:
        return explain(failure, self.function.name, self.target.name, self.nodes)
