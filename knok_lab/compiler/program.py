"""A function made ready for one target, and its compilation."""

import contextlib
import hashlib
import importlib.metadata
import itertools
import json
import re
import signal
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from knok_lab.compiler import cache as disk
from knok_lab.compiler.binary import ENTRY, Binary, RangeCheck
from knok_lab.compiler.costs import estimated_seconds
from knok_lab.compiler.targets import Target
from knok_lab.compiler.tuning import choose_flags
from knok_lab.hardware import processor
from knok_lab.ir.errors import CompileError, KnokError, OptionError, unknown_choice
from knok_lab.ir.nodes import Function, Node, hoist_captured
from knok_lab.ir.options import Options
from knok_lab.ir.printer import digest
from knok_lab.ir.source import Origin
from knok_lab.ir.types import f64
from knok_lab.process import WorkerFailure
from knok_lab.transforms.legalize import legalize
from knok_lab.workers import compiler_with, compiler_worker

STAGES = (
    *("input", "abi", "preprocessing", "global-optimization", "dispatch-creation", "flow"),
    *("stream", "executable-sources", "executable-configurations", "executable-targets"),
    *("hal", "vm"),
)

_LONGEST_DIAGNOSTIC = 300
_MOST_NARROW_ATTEMPTS = 4
_PLACE = re.compile(r'node"?:(\d+):\d+')
_NOWHERE = Origin("")


@dataclass(frozen=True)
class Module:
    """IREE bytecode, and what it took to get."""

    bytecode: bytes
    unfused: tuple[int, ...]  # the numbers of the nodes that had to be kept from fusing
    features: tuple[str, ...]  # of the CPU, as LLVM names them
    seconds: float
    was_cached: bool


@cache
def _toolchain() -> str:
    """Changes with IREE's version and with our lowering's source."""
    package = Path(__file__).parent.parent
    sources = [*sorted(package.glob("lowering/*.py")), *sorted(package.glob("compiler/*.py"))]
    lowering = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return f"{importlib.metadata.version('iree-base-compiler')} {lowering}"


def _stripped(function: Function, done: dict[Function, Function]) -> Function:
    """Without the source positions, which the worker does not need."""

    def strip(node: Node) -> Node:
        attributes = node.with_bodies(lambda body: _stripped(body, done)).attributes
        return Node(node.op, node.operands, attributes, node.results, _NOWHERE)

    if function not in done:
        done[function] = replace(function, nodes=tuple(map(strip, function.nodes)))
    return done[function]


class Program:
    """`function` takes the graph's arguments and then `weights`, its captured arrays."""

    def __init__(self, optimized: Function, target: Target, extra_flags: Sequence[str]) -> None:
        self.target = target
        self.function, captured = hoist_captured(
            legalize(optimized, has_f64=f64 not in target.lacks)
        )
        target.require_support(self.function)
        self.weights = [node.attributes["data"].array for node in captured]
        self.flags = choose_flags(self.function, target, extra_flags)
        self._has_extra_flags = bool(extra_flags)

    @cached_property
    def nodes(self) -> list[Node]:
        """The side table: `node:N` in a location means `nodes[N - 1]`."""
        return list(self.function.walk())

    @cached_property
    def module(self) -> Module:
        start = time.perf_counter()
        entry, was_cached = self._through_cache(self._compile, "module")
        header, _, bytecode = entry.partition(b"\n")
        unfused, features = map(tuple, json.loads(header))
        return Module(bytecode, unfused, features, time.perf_counter() - start, was_cached)

    @cached_property
    def binary(self) -> Binary:
        function, target, module = self.function, self.target, self.module
        explicit = function.parameters[: len(function.parameters) - len(self.weights)]
        numbered = (pair for pair in enumerate(self.nodes, 1) if pair[1].op == "require_range")
        return Binary(
            name=function.name,
            bytecode=module.bytecode,
            backend=target.kind.backend,
            arch=target.arch,
            instruction_sets=processor.instruction_sets(module.features),
            inputs=tuple(value.type for value in explicit),
            weights=tuple(self.weights),
            outputs=tuple(value.type for value in function.results),
            written=len(function.writes),
            checks={
                n: RangeCheck(**node.attributes, path=node.origin.path) for n, node in numbered
            },
            has_branches=any(node.op == "cond" for node in self.nodes),
            seconds=estimated_seconds(function),
        )

    def options(self, unfused: Collection[int]) -> Options:
        backend = self.target.kind.backend
        retiles = backend == "llvm-cpu" and len(unfused) < len(self.nodes)
        return Options(backend, retiles, frozenset(unfused))

    def _compile(self) -> bytes:
        """IREE fuses some ops into kernels that it then cannot generate. Those are kept apart."""
        unfused: set[int] = set()
        everything = set(range(1, len(self.nodes) + 1))
        for attempt in itertools.count(1):
            try:
                bytecode, features = self._ask_worker("compile_module", ENTRY, unfused)
                break
            except WorkerFailure as failure:
                error = self._explain(failure)
                if unfused == everything or isinstance(error, OptionError):
                    raise error from None
                blamed = set(map(int, _PLACE.findall(failure.log))) - unfused
                unfused |= blamed if blamed and attempt < _MOST_NARROW_ATTEMPTS else everything
        return json.dumps([sorted(unfused), features]).encode() + b"\n" + bytes(bytecode)

    def stage(self, stage: str) -> dict[str, Any]:
        """The module's `text` and `dataflow` after one of IREE's phases."""
        if stage not in STAGES:
            raise unknown_choice("stage", stage, STAGES)
        name = self.function.name
        unfused: Collection[int] = ()
        # The stages of a module that does not compile are the ones most worth reading.
        with contextlib.suppress(CompileError):
            unfused = () if stage == "input" else self.module.unfused

        described: dict[str, Any] = json.loads(self._text("describe_stage", name, unfused, stage))
        return described

    def assembly(self) -> str:
        suffix = self.target.kind.code_suffix
        return self._text("dump_code", self.function.name, self.module.unfused, suffix)

    def source(self, stage: str) -> str:
        """The module just as it was compiled, so that IREE's own tools can go on from `stage`."""
        return self._text("print_stage", ENTRY, self.module.unfused, stage)

    def _text(self, job: str, name: str, unfused: Collection[int], detail: str) -> str:
        def ask() -> bytes:
            try:
                return str(self._ask_worker(job, name, unfused, detail)).encode()
            except WorkerFailure as failure:
                raise self._explain(failure) from None

        return self._through_cache(ask, job, name, detail, str(bool(unfused)))[0].decode()

    def _through_cache(self, make: Callable[[], bytes], *what: str) -> tuple[bytes, bool]:
        facts = what, digest(self.function), self.flags, _toolchain(), processor.description()
        key = hashlib.sha256(repr(facts).encode()).hexdigest()
        # A user's flag may read a file or write one, and the key can know neither.
        if not self._has_file_flags() and (content := disk.load(key)) is not None:
            return content, True
        content = make()
        disk.store(key, content)
        return content, False

    def _has_file_flags(self) -> bool:
        names = (flag.partition("=")[0] for flag in self.flags)
        return any(re.search(r"dump|print|file|path|library|-from$", name) for name in names)

    def _ask_worker(self, job: str, name: str, unfused: Collection[int], *rest: str) -> Any:
        worker = compiler_with(self.flags) if self._has_extra_flags else compiler_worker
        flags = () if self._has_extra_flags else self.flags
        function = replace(_stripped(self.function, {}), name=name)
        content = worker.call(job, function, flags, self.options(unfused), *rest)
        # IREE reports a malformed pass pipeline, and then carries on without it.
        if re.search(r"^(?!.*warning:).*\berror:", worker.log, re.MULTILINE | re.IGNORECASE):
            raise self._explain(WorkerFailure(worker.log, None))
        return content

    def _explain(self, failure: WorkerFailure) -> KnokError:
        lines = [line.strip() for line in failure.log.splitlines() if line.strip()] or [""]
        if lines[0].startswith("iree-compile:"):
            reason = lines[0].removeprefix("iree-compile: ").partition("  Try:")[0]
            hint = next((line.partition(": ")[2] for line in lines if "Did you mean" in line), "")
            return OptionError(f"IREE refused a flag: {reason}", hint or "See iree-compile --help.")
        if ":" in self.target.name and re.search(
            "subtarget|recognized processor|Unknown \\w+ target", failure.log
        ):
            hint = "docs/targets.md lists some that IREE knows."
            return OptionError(f"unknown architecture in {self.target.name}", hint)
        cause = next((line for line in lines if "error" in line.lower()), lines[0])
        if lines[0].startswith("Traceback"):
            cause = lines[-1]
        place = _PLACE.search(cause)
        path = self.nodes[int(place[1]) - 1].origin.path if place else ()
        reason = cause.partition("error: ")[2] or cause
        title = f"IREE could not compile {self.function.name} for {self.target.name}"
        if failure.exit_code is not None:
            how = signal.strsignal(-failure.exit_code) if failure.exit_code < 0 else None
            title = f"the compiler crashed on {self.function.name} ({how or 'it exited'})"
        return CompileError(title, reason[:_LONGEST_DIAGNOSTIC], path)
