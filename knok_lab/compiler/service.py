"""What runs inside the compiler's worker process. Its command-line arguments are IREE flags.

Each job gives something that the cache can hold.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import astuple
from pathlib import Path
from typing import Any

from iree.compiler import ir
from iree.compiler.api import ctypes_dl

from knok_lab.compiler.passes import Pass, changing_passes
from knok_lab.compiler.pipeline import Pipeline
from knok_lab.ir.nodes import Function
from knok_lab.ir.options import Options
from knok_lab.ir.printer import digest
from knok_lab.ir.stages import CONFIGURED, STAGES, StageText, position
from knok_lab.schedule.plan import PlannedFunction
from knok_lab.schedule.report import Report
from knok_lab.worker.cpu.compiling import compile_kernel as compile_kernel
from knok_lab.worker.cpu.compiling import describe_processor as describe_processor
from knok_lab.worker.cpu.compiling import list_kernel as list_kernel
from knok_lab.worker.cpu.compiling import warm_up as warm_up
from knok_lab.worker.emit.standalone import standalone_text as standalone_text
from knok_lab.worker.imported.reading import list_functions as list_functions
from knok_lab.worker.imported.reading import read_function as read_function
from knok_lab.worker.inspect.dataflow import dataflow
from knok_lab.worker.inspect.listing import cpu_lines, gpu_lines
from knok_lab.worker.inspect.locations import line_places, simplify_for_llvm
from knok_lab.worker.inspect.walking import inside
from knok_lab.worker.phases import serialized

Source = Function | PlannedFunction | StageText

# Some flags can only be set once for a whole process, so a user's flags get a process of their own.
_OWN_FLAGS = sys.argv[2:]
if _OWN_FLAGS:
    ctypes_dl._initializeGlobalCL("iree-compile", *_OWN_FLAGS)

_DUMPING = (
    *("--mlir-print-ir-before-all", "--mlir-print-ir-after-all", "--mlir-print-ir-after-change"),
    *("--mlir-disable-threading", "--mlir-print-local-scope", "--mlir-print-debuginfo"),
    *("--mlir-elide-elementsattrs-if-larger=64", "--mlir-elide-resource-strings-if-larger=64"),
)

ir.Context().__enter__()
ir.Location.unknown().__enter__()


# The stages of the module that was read last. Reading them all would otherwise be quadratic.
_kept: dict[Any, dict[str, bytes]] = {}
_dumps: dict[Any, Future[tuple[list[Pass], bool]]] = {}
_dumpers = ThreadPoolExecutor(os.process_cpu_count())


def _identity(source: Source) -> Any:
    if isinstance(source, StageText):
        return source
    return source.name, source.key if isinstance(source, PlannedFunction) else digest(source)


def _at(source: Source, flags: Sequence[str], options: Options, stage: str) -> Pipeline:
    stages = _kept.get(key := (_identity(source), tuple(flags), options), {})
    _kept.clear()
    _kept[key] = stages
    start = max((s for s in stages if position(s) <= position(stage)), key=position, default=None)
    pipeline = Pipeline((start, stages[start]) if start else source, flags, options)
    pipeline.advance(stage)
    stages[pipeline.stage] = serialized(pipeline.module)
    return pipeline


def compile_module(source: Source, flags: Sequence[str], options: Options) -> tuple[bytes, Report]:
    """IREE's bytecode, and the report on its kernels."""
    pipeline = Pipeline(source, flags, options)
    return pipeline.finish(), pipeline.report


def print_stage(source: Source, flags: Sequence[str], options: Options, stage: str) -> str:
    """The text, and the same with locations."""
    return json.dumps(_texts(_at(source, flags, options, stage).module))


def _texts(module: Any) -> list[str]:
    return [str(module), module.operation.get_asm(enable_debug_info=True)]


def describe_stage(source: Source, flags: Sequence[str], options: Options, stage: str) -> str:
    """The `text`, each line's number among the `places`, and the `dataflow`."""
    module = _at(source, flags, options, stage).module
    text = str(module)
    numbers: dict[Any, int] = {}
    lines = [numbers.setdefault(place, len(numbers)) for place in line_places(module, text)]
    walk = dataflow(module.operation)
    return json.dumps({"text": text, "lines": lines, "places": list(numbers), "dataflow": walk})


def _dumped_passes(module: bytes, flags: Sequence[str]) -> tuple[list[Pass], bool]:
    """The passes, and whether all ran. The flags that dump them hold for a whole process."""
    from iree.compiler.tools.binaries import find_tool

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "stage.mlirbc")).write_bytes(module)
        command = [find_tool("iree-compile"), str(path), *flags, *_OWN_FLAGS, *_DUMPING]
        # To standard error, the dumps would be written a word at a time, five times as slowly.
        command.append(f"--mlir-print-ir-tree-dir={Path(folder, 'dumps')}")
        done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        return changing_passes(Path(folder, "dumps")), not done.returncode


def start_passes(source: Source, flags: Sequence[str], options: Options, stage: str) -> None:
    """Begin what `list_passes` will need, so that several stages take a core each."""
    if (key := (_identity(source), tuple(flags), options, stage)) not in _dumps:
        pipeline = _at(source, flags, options, STAGES[position(stage) - 1])
        phases = f"--compile-from={pipeline.phase}", f"--compile-to={stage}"
        _dumps[key] = _dumpers.submit(
            _dumped_passes, serialized(pipeline.module), [*phases, *flags]
        )


def list_passes(source: Source, flags: Sequence[str], options: Options, stage: str) -> str:
    start_passes(source, flags, options, stage)
    passes, is_whole = _dumps.pop((_identity(source), tuple(flags), options, stage)).result()
    pipeline = _at(source, flags, options, STAGES[position(stage) - 1])
    if not is_whole and not passes:
        pipeline.advance(stage)  # which says why it fails
    if stage == CONFIGURED and options.retiles and is_whole:
        module = pipeline.advance(stage, tunes=False)
        before = module.operation.get_asm(use_local_scope=True)
        pipeline.tune()
        after = module.operation.get_asm(use_local_scope=True)
        passes += filter(None, [Pass.of("knok-lab's tiles", "", before, after)])
    return json.dumps(list(map(astuple, passes)))


def dump_code(source: Source, flags: Sequence[str], options: Options, suffix: str) -> str:
    """Lines as in `listing.py`. A target with no `suffix` keeps its code as MLIR."""
    pipeline = _at(source, flags, options, CONFIGURED)
    simplify_for_llvm(pipeline.module.operation)
    with tempfile.TemporaryDirectory() as folder:
        if suffix:
            kinds = "intermediates", "binaries"
            pipeline.flags = [
                *flags,
                *(f"--iree-hal-dump-executable-{k}-to={folder}" for k in kinds),
            ]
            pipeline.advance("hal")
            parts = [path.read_text() for path in sorted(Path(folder).glob(f"*{suffix}"))]
        else:
            module = pipeline.advance("executable-targets")
            parts = [str(op) for op in inside(module.operation) if op.name == "hal.executable"]
    read = cpu_lines if suffix == ".s" else gpu_lines
    return json.dumps([line for part in parts for line in read(part)])


def change_stage(text: str, pipeline: str, script: str) -> dict[str, Any]:
    """The `texts` after a pass pipeline or a script, or an `error` and what it is `in`."""
    from iree.compiler.dialects.transform import interpreter
    from iree.compiler.passmanager import PassManager

    doing = "text"
    try:
        module = ir.Module.parse(text)
        if pipeline:
            doing = "pipeline"
            is_anchored = pipeline.lstrip().startswith("builtin.module(")
            manager = PassManager.parse(pipeline if is_anchored else f"builtin.module({pipeline})")
            manager.run(module.operation)
        if script:
            doing = "script"
            library = ir.Module.parse(script)
            sequences = [op for op in inside(library.operation) if op.name.endswith("sequence")]
            mains = [op for op in sequences if "@__transform_main" in str(op).partition("(")[0]]
            if not sequences:
                raise ValueError("it has no transform.named_sequence")
            interpreter.apply_named_sequence(module, (mains or sequences)[-1], library)
        module.operation.verify()
    except (ir.MLIRError, ValueError) as error:
        return {"error": str(error), "in": doing}
    return {"texts": _texts(module)}
