"""An artifact and its file: a zip archive of a JSON manifest, code, MLIR and raw weights."""

import hashlib
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from knok_lab.artifacts.schedules import schedule_as_json, schedule_from_json
from knok_lab.compiler.binary import Binary, IreeBinary, NativeBinary, RangeCheck
from knok_lab.ir.arrays import aligned_copy
from knok_lab.ir.captured import Captured
from knok_lab.ir.errors import ArtifactError, without_library_frames
from knok_lab.ir.nodes import Layout
from knok_lab.ir.source import Source, Span
from knok_lab.ir.types import Annotation, TensorType, as_dtype
from knok_lab.language.signature import Parameter, Signature
from knok_lab.machine_code import Code, Processor

FORMAT = 2

_MANIFEST = "manifest.json"
_PLAIN_FIELDS = ("backend", "arch", "written", "seconds")


@dataclass(frozen=True, eq=False)
class Variant:
    """The graph for one driver. `mlir` and `compile_flags` are enough to build it again."""

    target: str
    driver: str
    compile_flags: tuple[str, ...]
    iree_version: str
    mlir: str
    binary: Binary

    @property
    def backend(self) -> str:
        return self.binary.backend

    def __repr__(self) -> str:
        return f"<Variant {self.backend} for {self.driver}>"


@dataclass(frozen=True, eq=False)
class Artifact:
    """A compiled graph, with one variant for each driver. An `Engine` runs it."""

    signature: Signature
    layout: Layout
    variants: tuple[Variant, ...]

    @property
    def function_name(self) -> str:
        return f"knok.{self.signature.name}"

    def __repr__(self) -> str:
        variants = ", ".join(f"{v.backend} for {v.driver}" for v in self.variants)
        return f"<Artifact knok.{self.signature} with {variants}>"

    @without_library_frames
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file. `path` ends up with all of it, or with what it held before."""
        path = Path(path).resolve()
        unfinished = path.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with unfinished.open("xb") as file:
                with zipfile.ZipFile(file, "w") as archive:
                    _write(self, archive)
                file.flush()
                os.fsync(file.fileno())
            unfinished.replace(path)
        except OSError as error:
            raise ArtifactError(f"cannot write {path}", error.strerror or "") from None
        finally:
            unfinished.unlink(missing_ok=True)

    @staticmethod
    @without_library_frames
    def load(path: str | os.PathLike[str]) -> Artifact:
        """Read a saved artifact. It holds machine code, so load only what you would run."""
        try:
            with zipfile.ZipFile(path) as archive:
                return _read(archive, path)
        except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
            raise ArtifactError(f"cannot read {path}", error.strerror or "") from None
        except (
            zipfile.BadZipFile,
            zlib.error,
            OSError,
            EOFError,
            LookupError,
            TypeError,
            ValueError,
            RuntimeError,
        ):
            hint = "It may have been cut short. Copy it again, or save it again from its graph."
            raise ArtifactError(f"{path} is damaged, or is not an artifact", hint) from None


def _spelled(type: TensorType | Annotation) -> list[Any]:
    return [type.dtype.name, list(type.shape)]


def _type(dtype: str, shape: list[int]) -> TensorType:
    return TensorType(as_dtype(dtype), tuple(shape))


def _write(artifact: Artifact, archive: zipfile.ZipFile) -> None:
    def store(content: bytes, suffix: str) -> str:
        """Members are named by their content, so variants share their weights."""
        name = hashlib.sha256(content).hexdigest()[:32] + suffix
        if name not in archive.NameToInfo:
            packing = zipfile.ZIP_STORED if suffix == ".bin" else zipfile.ZIP_DEFLATED
            archive.writestr(zipfile.ZipInfo(name), content, packing)
        return name

    def describe_code(binary: Binary) -> dict[str, Any]:
        if isinstance(binary, IreeBinary):
            return {"module": store(binary.bytecode, ".vmfb"), "has_branches": binary.has_branches}
        assert isinstance(binary, NativeBinary)
        return {
            "schedule": store(json.dumps(schedule_as_json(binary.schedule)).encode(), ".json"),
            "kernels": [
                [store(x.llvm_ir.encode(), ".ll"), store(x.binary, ".o")] for x in binary.codes
            ],
            "processor": astuple(binary.processor),
            "system": binary.system,
        }

    def describe(variant: Variant) -> dict[str, Any]:
        binary = variant.binary
        return {
            "target": variant.target,
            "driver": variant.driver,
            "compile_flags": variant.compile_flags,
            "iree_version": variant.iree_version,
            "mlir": store(variant.mlir.encode(), ".mlir"),
            **describe_code(binary),
            "instruction_sets": sorted(binary.instruction_sets),
            "outputs": list(map(_spelled, binary.outputs)),
            "weights": [
                [store(array.tobytes(), ".bin"), as_dtype(array.dtype).name, array.shape]
                for array in (weight.array for weight in binary.weights)
            ],
            "checks": {
                number: [check.subject, check.low, check.high, list(map(_quoted, check.path))]
                for number, check in binary.checks.items()
            },
            **{field: getattr(binary, field) for field in _PLAIN_FIELDS},
        }

    parameters = artifact.signature.parameters
    manifest = {
        "format": FORMAT,
        "name": artifact.signature.name,
        "parameters": [[p.name, p.annotation.mode, *_spelled(p.annotation)] for p in parameters],
        "layout": artifact.layout,
        "variants": list(map(describe, artifact.variants)),
    }
    archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, indent=1))


def _quoted(span: Span) -> list[Any]:
    end = span.end_column if span.end_line == span.line else len(span.line_text.encode())
    return [span.source.label, span.line, span.line_text, span.column, end, span.call_name]


def _span(label: str, line: int, text: str, column: int, end: int, call_name: str) -> Span:
    return Span(Source(label, ("",) * (line - 1) + (text,)), line, column, line, end, call_name)


def _tuples(layout: Any) -> Any:
    return tuple(map(_tuples, layout)) if isinstance(layout, list) else layout


def _read(archive: zipfile.ZipFile, path: object) -> Artifact:
    manifest = json.loads(archive.read(_MANIFEST))
    if manifest["format"] > FORMAT:
        raise ArtifactError(
            f"{path} has format {manifest['format']}, and this knok-lab reads up to {FORMAT}",
            "Upgrade knok-lab.",
        )
    parameters = tuple(
        Parameter(name, Annotation(as_dtype(dtype), tuple(shape), mode))
        for name, mode, dtype, shape in manifest["parameters"]
    )
    arrays: dict[tuple[str, TensorType], Captured] = {}

    def weight(member: str, type: TensorType) -> Captured:
        if (member, type) not in arrays:
            raw = np.frombuffer(archive.read(member), type.dtype.dtype)
            arrays[member, type] = Captured(aligned_copy(raw.reshape(type.shape)))
        return arrays[member, type]

    def with_code(entry: dict[str, Any]) -> Callable[..., Binary]:
        if "module" in entry:
            bytecode = archive.read(entry["module"])
            return partial(IreeBinary, bytecode=bytecode, has_branches=entry["has_branches"])
        return partial(
            NativeBinary,
            schedule=schedule_from_json(json.loads(archive.read(entry["schedule"]))),
            codes=tuple(
                Code(archive.read(a).decode(), archive.read(b)) for a, b in entry["kernels"]
            ),
            processor=Processor(*_tuples(entry["processor"])),
            system=entry["system"],
        )

    def variant(entry: dict[str, Any]) -> Variant:
        binary = with_code(entry)(
            name=manifest["name"],
            instruction_sets=frozenset(entry["instruction_sets"]),
            inputs=tuple(parameter.annotation.sized({}) for parameter in parameters),
            weights=tuple(weight(member, _type(*type)) for member, *type in entry["weights"]),
            outputs=tuple(_type(*type) for type in entry["outputs"]),
            checks={
                int(number): RangeCheck(subject, low, high, tuple(_span(*part) for part in path))
                for number, (subject, low, high, path) in entry["checks"].items()
            },
            **{field: entry[field] for field in _PLAIN_FIELDS},
        )
        flags, mlir = tuple(entry["compile_flags"]), archive.read(entry["mlir"]).decode()
        return Variant(entry["target"], entry["driver"], flags, entry["iree_version"], mlir, binary)

    signature = Signature(manifest["name"], parameters)
    return Artifact(
        signature, _tuples(manifest["layout"]), tuple(map(variant, manifest["variants"]))
    )
