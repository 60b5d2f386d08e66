"""MLIR text as a Graph: a module that IREE compiles as it is, with an outline for the explorer."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from knok_lab.compiler.diagnostics import LONGEST_DIAGNOSTIC
from knok_lab.ir.errors import CompileError, SourceError, unknown_choice
from knok_lab.ir.locations import nodes_in
from knok_lab.ir.nodes import Function, Node, Value, flat
from knok_lab.ir.source import Origin, Source, Span
from knok_lab.ir.types import DTYPES, Annotation, DType, TensorType
from knok_lab.language.bodies import WrittenBody
from knok_lab.language.definition import Definition
from knok_lab.language.signature import Parameter, Signature, Sizes
from knok_lab.process import WorkerFailure
from knok_lab.workers import compiler_worker

_ELEMENTS = {
    **{name.replace("u", "ui"): dtype for name, dtype in DTYPES.items()},
    "i1": DTYPES["bool"],
    "index": DTYPES["i64"],
}
_TENSOR = re.compile(r"tensor<((?:(?:\d+|\?)x)*)(\w+)>")
_POSITION = re.compile(r'"-":(\d+):(\d+)')
_TOKEN = re.compile(
    r'"(?:[^"\\\n]|\\.)*"|//.*|(?:^\s*#[\w.]+ *= *|(?<![\w.@%$]))loc\(|[()]', re.MULTILINE
)
_CUSTOM_CALL = re.compile(r'custom_call @"?([\w.$-]+)|call_target_name = "(.*?)"')
_NAME = re.compile(r"%([\w.$-]+)")
_EXAMPLE = "func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> { ... }"


def _without_locations(text: str) -> str:
    """With blanks for each `loc(...)`, so that MLIR reports the text's own lines instead."""
    parts: list[str] = []
    done = start = depth = 0
    for token in _TOKEN.finditer(text):
        if not depth and token[0].endswith("loc(") and token[0][:2] != "//":
            start, depth = token.start(), 1
        elif depth and not (depth := depth + (token[0] == "(") - (token[0] == ")")):
            blanks = re.sub(rb"[^\n]", b" ", text[start : token.end()].encode()).decode()
            parts += text[done:start], blanks
            done = token.end()
    return "".join([*parts, text[done:]])


def _path(source: Source, location: str) -> tuple[Span, ...]:
    """From each position in a location to the end of its line."""
    spans = []
    for line, column in _POSITION.findall(location):
        number = min(int(line), len(source.lines))
        end = len(source.lines[number - 1].encode())
        spans.append(Span(source, number, min(end, int(column) - 1), number, end))
    return tuple(spans)


def _ask(source: Source, job: str, *arguments: Any) -> Mapping[str, Any]:
    try:
        answer: Mapping[str, Any] = compiler_worker.call(
            job, _without_locations(source.text), *arguments
        )
    except WorkerFailure as failure:
        lines = failure.log.strip().splitlines() or [""]
        reason = lines[-1 if failure.exit_code is None else 0][:LONGEST_DIAGNOSTIC]
        raise CompileError("the compiler failed on this MLIR", reason) from None
    if "error" in answer:
        blamed = nodes_in(answer["location"])
        location = answer["ops"][blamed[0] - 1]["at"] if blamed else answer["location"]
        path = _path(source, location)
        if path and (call := _CUSTOM_CALL.search(path[0].line_text)):
            raise SourceError(
                f"IREE cannot compile the custom call {call[1] or call[2]}",
                "It calls a library outside the module, such as LAPACK. Write it with plain ops.",
                path,
            )
        raise SourceError(answer["error"][:LONGEST_DIAGNOSTIC], "", path)
    return answer


def _declared(text: str, name: str, path: Sequence[Span]) -> Annotation:
    """A size that is `?` is named after its value and its axis."""
    found = _TENSOR.fullmatch(text)
    sizes = found[1].split("x")[:-1] if found else []
    if not found or found[2] not in _ELEMENTS or found[2] == "index" or "0" in sizes:
        hint = "They must be tensors of numbers that are not empty. One number is tensor<f32>."
        raise SourceError(f"a function cannot take or give {text[:80]} here", hint, path)
    shape = (f"{name}_{axis}" if size == "?" else int(size) for axis, size in enumerate(sizes))
    return Annotation(_ELEMENTS[found[2]], tuple(shape))


def _drawn(text: str) -> TensorType:
    """A type that the language lacks keeps its MLIR spelling, and counts as no bytes."""
    found = _TENSOR.fullmatch(text) or _TENSOR.fullmatch(f"tensor<{text}>")
    if found and found[2] in _ELEMENTS and "?" not in found[1]:
        return TensorType(_ELEMENTS[found[2]], tuple(map(int, found[1].split("x")[:-1])))
    return TensorType(DType(text, "void", "int", 0), ())


def _parameter(source: Source, text: str, location: str) -> Parameter:
    (at,) = _path(source, location)
    written = _NAME.match(at.text)
    name = written[1] if written else f"at_{at.line}_{at.column}"
    span = Span(source, at.line, at.column, at.line, at.column + 1 + len(name))
    return Parameter(name, _declared(text, name, [span]), span=span)


def _nodes(source: Source, read: Mapping[str, Any], values: list[Value]) -> tuple[Node, ...]:
    """Each node's results are added to `values`, which starts with the parameters."""
    nodes = []
    for number, op in enumerate(read["ops"], 1):
        path = _path(source, op["at"])
        before = path[0].line_text.encode()[: path[0].column].decode() if path else ""
        names = [name for name in _NAME.findall(before) if not name.isdecimal()]
        named = names if len(names) == len(op["types"]) else [None] * len(op["types"])
        results = tuple(map(Value, map(_drawn, op["types"]), named, strict=True))
        operands, cost = tuple(values[k] for k in op["reads"]), {"flops": read["flops"][number]}
        nodes.append(Node(op["name"], operands, cost, results, Origin(op["name"], path)))
        values += results
    return tuple(nodes)


def _chosen(functions: Sequence[Mapping[str, Any]], entry: str | None) -> Mapping[str, Any]:
    by_name = {entry["name"]: entry for entry in functions}
    if entry is not None and entry.removeprefix("@") not in by_name:
        raise unknown_choice("function", entry, by_name)
    public = [entry for entry in functions if entry["is_public"]] or functions
    return by_name.get((entry or "main").removeprefix("@"), public[-1])


def import_mlir(source: Source, entry: str | None) -> Definition:
    if not (functions := _ask(source, "list_functions")["functions"]):
        raise SourceError("the MLIR has no function", f"Write one such as {_EXAMPLE}")
    function = _chosen(functions, entry)
    name, place = function["name"], _path(source, function["location"])
    signature = Signature(
        name, tuple(_parameter(source, *argument) for argument in function["arguments"])
    )
    if not (declared := [_declared(text, "", place) for text in function["results"]]):
        raise SourceError(f"{name} returns nothing", "Return a tensor, or several.", place)

    def outline(sizes: Sizes) -> Function:
        parameters = tuple(
            Value(parameter.annotation.sized(sizes), parameter.name)
            for parameter in signature.parameters
        )
        read = _ask(source, "read_function", name, [value.type.shape for value in parameters])
        if any(size < 0 for shape in read["results"] for size in shape):
            hint = "Give the results fixed sizes in place of ?."
            raise SourceError(
                f"the sizes of {name}'s results do not follow from its inputs", hint, place
            )
        nodes = _nodes(source, read, values := list(parameters))
        results = [values[number] for number in read["returned"]]
        for value, declared_type, shape in zip(results, declared, read["results"], strict=True):
            value.type = TensorType(declared_type.dtype, tuple(shape))
        layout = 0 if len(results) == 1 else flat(len(results))
        return Function(name, parameters, nodes, tuple(results), layout, mlir=read["text"])

    return Definition(signature, outline, body=WrittenBody())
