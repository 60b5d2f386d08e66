"""Reads MLIR that a person wrote: its signature, an outline of its ops, and its linalg form."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import tensor
from iree.compiler.passmanager import PassManager

from knok_lab.worker.imported.functions import keep_chlo_whole
from knok_lab.worker.imported.indices import clamp_reads, drop_stray_updates
from knok_lab.worker.imported.safeguards import UNGUARDED
from knok_lab.worker.inspect.locations import node_of
from knok_lab.worker.inspect.schedules import loop_nest
from knok_lab.worker.inspect.walking import inside, symbol, within

_INPUT_PIPELINES = {"stablehlo": "stablehlo", "chlo": "stablehlo", "tosa": "tosa"}
_SETTLING = "canonicalize,resolve-ranked-shaped-type-result-dims,canonicalize"


def _functions(module: Any) -> list[Any]:
    found = (op for op in inside(module.operation) if op.name in ("func.func", "util.func"))
    return [op for op in found if len(op.regions[0].blocks)]


def _is_public(function: Any) -> bool:
    attributes = function.attributes
    return "sym_visibility" not in attributes or attributes["sym_visibility"].value == "public"


def entry_of(module: Any) -> Any:
    return next(filter(_is_public, _functions(module)))


def retype(function: Any, results: Sequence[Any]) -> None:
    inputs = [argument.type for argument in function.regions[0].blocks[0].arguments]
    function.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(inputs, results))


def _run(module: Any, pipeline: str) -> None:
    PassManager.parse(f"builtin.module({pipeline})").run(module.operation)


def _declared(function: Any) -> dict[str, Any]:
    arguments = function.regions[0].blocks[0].arguments
    return {
        "name": symbol(function),
        "is_public": _is_public(function),
        "location": str(function.location),
        "arguments": [(str(argument.type), str(argument.location)) for argument in arguments],
        "results": list(map(str, function.attributes["function_type"].value.results)),
    }


def _failure(error: Any) -> dict[str, Any]:
    first = next(iter(error.error_diagnostics), None)
    return {
        "error": first.message if first else str(error),
        "location": str(first and first.location),
    }


def list_functions(text: str) -> dict[str, Any]:
    """The `functions`, or an `error` and its `location`."""
    try:
        module = ir.Module.parse(text)
    except ir.MLIRError as error:
        return _failure(error)
    return {"functions": list(map(_declared, _functions(module)))}


def _outline(entry: Any) -> dict[str, Any]:
    """Numbers the function's values and ops. Each op's location becomes its number."""
    numbers = {value: k for k, value in enumerate(entry.regions[0].blocks[0].arguments)}
    ops: list[dict[str, Any]] = []
    returned = []
    for block in list(entry.regions[0].blocks)[1:]:  # they stand for what jumps there hand over
        if types := [str(value.type) for value in block.arguments]:
            ops.append({"name": "block", "reads": [], "types": types, "at": ""})
            numbers.update((value, len(numbers)) for value in block.arguments)
    for op in inside(entry):
        nested = [op, *within(op)]
        read = dict.fromkeys(numbers[v] for inner in nested for v in inner.operands if v in numbers)
        if op.name.endswith(".return"):
            returned = [numbers[value] for value in op.operands]
        elif types := [str(value.type) for value in op.results]:
            ops.append({"name": op.name, "reads": [*read], "types": types, "at": str(op.location)})
            numbers.update((value, len(numbers)) for value in op.results)
        place = ir.Location.file("node", len(ops), 0) if len(op.results) else ir.Location.unknown()
        for inner in nested:
            inner.location = place
    return {"ops": ops, "returned": returned}


def _fix_shapes(module: Any, shapes: Sequence[Sequence[int]]) -> None:
    """Gives the arguments these shapes, and the results those that follow from them."""
    entry = entry_of(module)
    block = entry.regions[0].blocks[0]
    for argument, shape in zip(block.arguments, shapes, strict=True):
        with ir.InsertionPoint.at_block_begin(block):
            loose = tensor.CastOp(argument.type, argument)
        argument.replace_all_uses_except(loose.result, loose.operation)
        argument.set_type(ir.RankedTensorType.get(list(shape), argument.type.element_type))
    retype(entry, entry.attributes["function_type"].value.results)
    _run(module, _SETTLING)
    entry = entry_of(module)
    *_, end = inside(entry)
    for place, value in enumerate(end.operands):
        if getattr(value.owner, "name", "") == "tensor.cast" and not value.type.has_static_shape:
            end.operands[place] = value.owner.operands[0]
    retype(entry, [value.type for value in end.operands])


def _flops(module: Any) -> Counter[int]:
    """By node: each loop nest's turns, times the arithmetic in one."""
    counts: Counter[int] = Counter()
    for op in within(module.operation):
        if op.name.startswith("linalg.") and len(op.regions):
            steps = sum(step.name.startswith(("arith.", "math.")) for step in inside(op))
            counts[node_of(op)] += steps * max(0, math.prod(loop_nest(op)[0]))
    return counts


def read_function(text: str, name: str, shapes: Sequence[Sequence[int]]) -> dict[str, Any]:
    """An outline, the `results`' shapes and the module's linalg `text`; or else an `error`."""
    module, outline = ir.Module.parse(text), {}
    for function in _functions(module):
        visibility = "public" if symbol(function) == name else "private"
        function.attributes["sym_visibility"] = ir.StringAttr.get(visibility)
    try:
        _run(module, "inline{default-pipeline=},symbol-dce")
        outline = _outline(entry_of(module))
        dialects = {op.name.partition(".")[0] for op in within(module.operation)}
        if scatter := drop_stray_updates(module):
            reason = "a scatter needs fixed sizes, so that it can drop the updates that do not fit"
            return outline | {"error": reason, "location": str(scatter.location)}
        keep_chlo_whole(module)
        kinds = sorted({_INPUT_PIPELINES[name] for name in dialects & _INPUT_PIPELINES.keys()})
        for kind in kinds:
            _run(module, f"iree-{kind}-input-transformation-pipeline")
        if kinds:
            clamp_reads(module)
        _run(module, "convert-elementwise-to-linalg")
        entry = entry_of(module)
        if "?" in str(entry.attributes["function_type"]):
            _fix_shapes(module, shapes)
            entry = entry_of(module)
    except ir.MLIRError as error:
        return outline | _failure(error)
    module.operation.attributes[UNGUARDED] = ir.UnitAttr.get()
    return outline | {
        "flops": _flops(module),
        "results": [type.shape for type in entry.attributes["function_type"].value.results],
        "text": module.operation.get_asm(enable_debug_info=True),
    }
