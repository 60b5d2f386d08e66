"""Reads how a configured module runs: its launches, each kernel's loops and tiles, its buffers."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from iree.compiler.dialects import linalg

from knok_lab.schedule.report import Dispatch, Loops, Report
from knok_lab.worker.inspect.dispatches import constant, traffic, work
from knok_lab.worker.inspect.locations import kernel_of
from knok_lab.worker.inspect.walking import inside, symbol, within
from knok_lab.worker.workarounds.kernels import cpu_features, kernels

_WORKGROUP_LEVELS = ("distribution", "workgroup")
_UNNAMED_LEVELS = ("workgroup", "thread", "reduction", "window")


def tile_levels(op: Any) -> dict[str, list[int]]:
    """A size for each loop at each level, where 0 leaves the loop whole."""
    text = str(op.attributes["lowering_config"]) if "lowering_config" in op.attributes else ""
    if nested := re.search(r"tile_sizes = (\[[][\d, ]*\])", text):
        return dict(zip(_UNNAMED_LEVELS, json.loads(nested[1]), strict=False))
    return {name: json.loads(sizes) for name, sizes in re.findall(r"(\w+) = (\[[\d, ]*\])", text)}


def loop_nest(op: Any) -> tuple[list[int], list[list[int | None]]]:
    """Each loop's length, and the loop that runs along each axis of each operand."""
    maps = [item.value for item in linalg.get_indexing_maps(op) or ()]
    lengths, reads = [0] * (maps[0].n_dims if maps else 0), []
    for operand, indexing in zip(op.operands, maps, strict=False):
        loops = [getattr(index, "position", None) for index in indexing.results]
        for loop, size in zip(loops, getattr(operand.type, "shape", ()), strict=True):
            if loop is not None:
                lengths[loop] = size
        reads.append(loops)
    return lengths, reads


def _described(kernel: Any) -> tuple[Loops, Dispatch]:
    ops = [op for op in within(kernel) if op.name.startswith(("linalg.", "iree_linalg_ext."))]
    ops = [op for op in ops if len(op.results) and hasattr(op.results[0].type, "shape")]
    tiled = [op for op in ops if tile_levels(op).keys() & _WORKGROUP_LEVELS]
    settings = str({item: str(kernel.attributes[item]) for item in kernel.attributes})
    strategy = re.search(r"pipeline = (?:#[\w.]+<)?(\w+)", settings)
    threads = re.search(r"workgroup_size = (\[[\d, ]*\])", settings)
    computes = any(op.name not in ("linalg.pack", "linalg.unpack") for op in ops)
    dispatch = Dispatch(work(kernel), computes, traffic(kernel))
    loops = Loops(strategy[1] if strategy else "", json.loads(threads[1]) if threads else [])
    if not ops:
        return loops, dispatch
    root = (tiled or ops)[-1]
    (lengths, reads), tiles = loop_nest(root), tile_levels(root)
    shape, written = list(root.results[0].type.shape), reads[-1] if reads else []
    shared = dict(enumerate(next((tiles[n] for n in _WORKGROUP_LEVELS if n in tiles), [])))
    tile = [min(n, shared.get(loop or 0) or n) for n, loop in zip(shape, written, strict=False)]
    summed = [loop for loop in range(len(lengths)) if loop not in written]
    loops = loops._replace(lengths=lengths, summed=summed, tiles=tiles, shape=shape)
    return loops._replace(tile=tile if tiled else []), dispatch


def _host_ops(module: Any) -> Iterator[Any]:
    functions = (op for op in inside(module.operation) if op.name == "util.func")
    return (op for function in functions for op in within(function))


def _reserved(module: Any) -> dict[str, int]:
    """Bytes that a call allocates, by IREE's kind: `transient`, or `external` for results."""
    totals: Counter[str] = Counter()
    for op in _host_ops(module):
        if op.name in ("stream.resource.alloca", "stream.resource.alloc"):
            kind = str(op.results[0].type).partition("<")[2].rstrip(">")
            totals[kind] += constant(op.operands[0])
    return totals


def with_schedule(report: Report, module: Any) -> Report:
    launches = (op for op in _host_ops(module) if op.name == "stream.cmd.dispatch")
    reserved = _reserved(module)
    return report._replace(
        launches=[(op.attributes["entry_points"][0].value[-1], kernel_of(op)) for op in launches],
        kernels={symbol(kernel): _described(kernel) for kernel in kernels(module.operation)},
        temporary_bytes=reserved["transient"],
        result_bytes=reserved["external"],
        features=cpu_features(module),
    )
