"""The way back to knok: a `.mlir` file, and its entry in a build script."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from knok_lab.analysis.rounding import judge
from knok_lab.ir.errors import CompileError, DTypeError, TargetError, cannot_write
from knok_lab.ir.nodes import Function, Node, Value
from knok_lab.ir.source import Origin
from knok_lab.ir.types import MAX_RANK, Array, TensorType, i32
from knok_lab.language.bodies import WrittenBody
from knok_lab.runtime.instance import Instance

BACKENDS = {
    "LlvmCpu": "llvm-cpu",
    "MetalSpirv": "metal-spirv",
    "VulkanSpirv": "vulkan-spirv",
    "Cuda": "cuda",
}
ELEMENTS = ("bool", "i32", "i64", "f16", "bf16", "f32", "f64")

# Rust's keywords, of which some cannot be raw identifiers either.
_KEYWORDS = re.compile(
    "_|abstract|as|async|await|become|box|break|const|continue|crate|do|dyn|else|enum|extern|false|"
    "final|fn|for|gen|if|impl|in|let|loop|macro|match|mod|move|mut|override|priv|pub|ref|return|"
    "[sS]elf|static|struct|super|trait|true|try|type|typeof|unsafe|unsized|use|virtual|where|"
    "while|yield"
)


@dataclass(frozen=True)
class KnokExport:
    path: Path
    entry: str  # for `main` in build.rs

    def __repr__(self) -> str:
        return self.entry


def _identifier(name: str) -> str:
    plain = re.sub(r"[^A-Za-z0-9_]|^(?=\d)", "_", name)
    return plain + ("_" if _KEYWORDS.fullmatch(plain) else "")


def _rust_type(type: TensorType) -> str:
    if type.dtype.name not in ELEMENTS or not type.size or len(type.shape) > MAX_RANK:
        raise DTypeError(f"knok has no tensors of {type}", f"Its types are {', '.join(ELEMENTS)}.")
    element = ("half::" if type.dtype.is_half else "") + type.dtype.name
    return f"T{len(type.shape)}<{', '.join([element, *map(str, type.shape)])}>"


def _require_same_results(instance: Instance, text: str, arguments: Sequence[Array]) -> None:
    """The text lacks the fences that keep IREE from some wrong fusions, so it is tried."""
    function, status = instance.function, [Value(TensorType(i32, ()))]
    results = (*function.results, *status * bool(instance.program.binary.checks))
    whole = Node("module", function.parameters, {"flops": 0}, results, Origin("module"))
    exported = Function(function.name, function.parameters, (whole,), results, mlir=text)
    written = Instance(exported, instance.target, body=WrittenBody())
    actual = written.run(arguments)[: len(function.results)]
    if not judge(instance.flat, arguments, instance.reference(arguments), actual).passed:
        hint = "It needs hints to IREE that knok cannot read. Use .compile() for an artifact."
        raise CompileError(f"exported for knok, {function.name} gives wrong results", hint)


def export_for_knok(folder: Path, instance: Instance, arguments: Sequence[Array]) -> KnokExport:
    function, backend = instance.function, instance.target.kind.backend
    variant = next((name for name, known in BACKENDS.items() if known == backend), None)
    if variant is None:
        raise TargetError(f"knok has no backend for {instance.target.name}", "Use .to('cpu').")
    name = _identifier(function.name)
    inputs = [f"{_identifier(str(v.name))}: {_rust_type(v.type)}" for v in function.parameters]
    outputs = [_rust_type(value.type) for value in function.results]
    text = instance.program.standalone(name)
    if instance.has_reference and not instance.target.obstacle:
        _require_same_results(instance, text, arguments)
    remark = ""
    if instance.program.binary.checks:
        outputs.append("T0<i32>")
        remark = " // the last is i32::MAX unless an index was out of range"
    path = folder / f"{name}.mlir"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise cannot_write(path, error) from None
    quoted = re.sub(r'["\\]', r"\\\g<0>", path.as_posix())
    lines = [
        f'path: "{quoted}",',
        f'function: "knok.{name}",',
        f"backend: Backend::{variant},",
        f"inputs: [{', '.join(inputs)}],",
        f"outputs: [{', '.join(outputs)}],{remark}",
    ]
    body = "".join(f"        {line}\n" for line in lines)
    return KnokExport(path, f"knok_build::compile_mlir_models!(\n    {name} {{\n{body}    }},\n);")
