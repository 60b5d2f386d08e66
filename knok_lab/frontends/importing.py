"""Graphs from other tools' formats. A reader that is slow to import loads when first used."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from knok_lab.compiler.targets import find_target
from knok_lab.frontends.mlir import import_mlir
from knok_lab.graphs import Graph
from knok_lab.ir.errors import SourceError, without_library_frames
from knok_lab.ir.source import Source
from knok_lab.language.definition import Definition

Text = str | os.PathLike[str] | Source


def read_source(path: Path) -> Source:
    try:
        return Source.from_text(path.name, path.read_text(encoding="utf-8"))
    except OSError as error:
        raise SourceError(f"cannot read {path}", error.strerror or "") from None
    except UnicodeDecodeError:
        raise SourceError(f"{path} is not UTF-8 text", "Save it as UTF-8.") from None


def _source(given: Text, suffix: str) -> Source:
    """A string is the text itself, unless it is one line that ends as such a file's name does."""
    if isinstance(given, Source):
        return given
    if isinstance(given, str) and ("\n" in given or not given.endswith(suffix)):
        return Source.from_text("text", given)
    if not isinstance(given, str | os.PathLike):
        raise SourceError(f"expected text or a path, but got a {type(given).__name__}")
    return read_source(Path(given))


def _settled(definition: Definition, target: str, flags: Sequence[str]) -> Graph:
    made = Graph(definition, find_target(target), flags)
    definition.settle()
    return made


@without_library_frames
def from_onnx(model: Any, *, target: str = "cpu", flags: Sequence[str] = ()) -> Graph:
    """The graph of an ONNX model, given as a path, as bytes or as a `ModelProto`."""
    from knok_lab.frontends.onnx.importer import import_model

    return _settled(import_model(model), target, flags)


@without_library_frames
def from_mlir(
    text: Text, entry: str | None = None, *, target: str = "cpu", flags: Sequence[str] = ()
) -> Graph:
    """The graph of a function in linalg, TOSA or StableHLO: `entry`, `main`, or else the last."""
    return _settled(import_mlir(_source(text, ".mlir"), entry), target, flags)


def rust_graphs(
    source: Source, variables: Mapping[str, Any], target: str | None, flags: Sequence[str]
) -> dict[str, Graph]:
    """With no `target`, each gets the first of its own backends that runs here."""
    from knok_lab.frontends.rust.importer import import_rust

    others = {name: x.definition for name, x in variables.items() if isinstance(x, Graph)}
    graphs = {}
    for name, (definition, backends) in import_rust(source, others).items():
        targets = map(find_target, [target] if target else backends or ["cpu"])
        graphs[name] = Graph(
            definition, min(targets, key=lambda target: bool(target.obstacle)), flags
        )
    return graphs


@without_library_frames
def from_knok(
    rust_source: Text, *, target: str | None = None, flags: Sequence[str] = ()
) -> dict[str, Graph]:
    """The graphs in knok's Rust by name, each for its own backend unless `target` is given."""
    return rust_graphs(_source(rust_source, ".rs"), {}, target, flags)
