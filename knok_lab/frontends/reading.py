"""Gives a cell or a file to the reader of its language."""

import argparse
import ast
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from knok_lab.frontends.cell import Cell, run_cell
from knok_lab.frontends.importing import from_mlir, from_onnx, read_source, rust_graphs
from knok_lab.graphs import Graph
from knok_lab.ir.errors import SourceError
from knok_lab.ir.source import Source

SUFFIXES = ".py", ".onnx", ".mlir", ".rs"
_RUST_FUNCTION = re.compile(r"^\s*(#\[.*\]\s*)?(pub\S*\s+)?fn\s+[\w#]+\s*[(<]", re.MULTILINE)


def _is_rust(text: str) -> bool:
    try:
        return bool(_RUST_FUNCTION.search(text)) and not ast.parse(text)
    except SyntaxError:
        return True


def _of_graphs(graphs: Mapping[str, Graph]) -> Cell:
    return Cell(
        {name: graph for name, graph in graphs.items() if name.isidentifier()}, dict(graphs)
    )


def _of_mlir(source: Source, options: argparse.Namespace, target: str) -> Cell:
    made = from_mlir(source, options.entry, target=target, flags=options.flag)
    options.entry = made.name
    return _of_graphs({made.name: made})


def read_graph_cell(
    text: str, notebook: Mapping[str, Any], options: argparse.Namespace, default_target: str
) -> Cell:
    """A Rust graph's own backend comes before the default target."""
    if _is_rust(text):
        source = Source.from_text("cell", text)
        return _of_graphs(rust_graphs(source, notebook, options.target, options.flag))
    return run_cell(text, notebook, options.target or default_target, options.flag)


def read_mlir_cell(
    text: str, _: Mapping[str, Any], options: argparse.Namespace, default_target: str
) -> Cell:
    return _of_mlir(Source.from_text("cell", text), options, options.target or default_target)


def read_file(path: Path, options: argparse.Namespace) -> Cell:
    suffix, target = path.suffix.lower(), options.target or "cpu"
    if suffix not in SUFFIXES:
        raise SourceError(f"cannot run {path}", f"Give a file that ends in {', '.join(SUFFIXES)}.")
    if suffix == ".onnx":
        made = from_onnx(path, target=target, flags=options.flag)
        return _of_graphs({made.name: made})
    source = read_source(path)
    if suffix == ".mlir":
        return _of_mlir(source, options, target)
    if suffix == ".rs":
        return _of_graphs(rust_graphs(source, {}, options.target, options.flag))
    sys.path.insert(0, str(path.resolve().parent))
    return run_cell(source.text, {}, target, options.flag, str(path))
