"""The kernels and the memory between them, for the card."""

import itertools
from typing import Any

from knok_lab.analysis.kernels import Kernels, Launch
from knok_lab.compiler.planned import PlannedProgram
from knok_lab.runtime.memory import format_bytes
from knok_lab.schedule.report import Report
from knok_lab.views.plans import plan_documents

_MOST_BUFFERS = 400
_LEVELS = {
    "distribution": "workgroup",
    "vector_common_parallel": "vector",
    "vector_reduction": "vector, summed",
    "vector_inner_parallel": "vector, inner",
    "cache_parallel": "cache",
    "cache_reduction": "cache, summed",
}


def _launch(kernels: Kernels, launch: Launch) -> dict[str, Any]:
    dispatch, loops = launch.dispatch, launch.loops
    twins = [other.number for other in kernels.by_symbol[launch.symbol] if other is not launch]
    rows = [
        ("function", launch.symbol),
        (
            "same code as",
            ", ".join(f"kernel {number}" for number in twins[:6]) + ("…" if len(twins) > 6 else ""),
        ),
        ("FLOPs", f"{launch.flops:,}"),
        ("moves", format_bytes(dispatch.bytes)),
        ("runs", (f"{dispatch.repeats:,} times, in a loop" if dispatch.repeats > 1 else "")),
        ("runs", ("once, before the first call" if dispatch.repeats == 0 else "")),
        (
            "runs",
            (f"on each of {dispatch.tiles:,} tiles, in a chain" if dispatch.tiles > 0 else ""),
        ),
        ("strategy", loops.strategy),
        ("threads", " × ".join(map(str, loops.threads))),
    ]
    tiles = {
        _LEVELS.get(name, name.replace("_", " ")): sizes for name, sizes in loops.tiles.items()
    }
    return {
        "number": launch.number,
        "name": kernels.name([launch]),
        "link": kernels.whole([launch]).as_document() | {"rough": False},
        "facts": [row for row in rows if row[1]],
        "loops": loops.lengths,
        "summed": loops.summed,
        "tiles": [
            (n, sizes)
            for n, sizes in tiles.items()
            if any(sizes) and len(sizes) == len(loops.lengths)
        ],
        "shape": loops.shape,
        "tile": loops.tile,
    }


def kernels_document(kernels: Kernels) -> list[dict[str, Any]]:
    documents = [_launch(kernels, launch) for launch in kernels.launches]
    if isinstance(program := kernels.provenance.program, PlannedProgram):
        for document, more in zip(documents, plan_documents(kernels, program.plan), strict=True):
            document.update(more)
    return documents


def memory_document(kernels: Kernels, report: Report, names: list[str]) -> dict[str, Any]:
    """`Memory` in document.ts. `names` are those of the module's arguments."""
    steps = len(report.dispatches)
    changes = [0] * (steps + 3)
    buffers: list[dict[str, Any]] = []
    for buffer in report.tensors:
        link, is_given = kernels.link(buffer.location), buffer.role == "argument"
        first = 1 if is_given else max(1, min(buffer.first, steps))
        last = max(first, steps if buffer.role != "temporary" else min(buffer.last, steps))
        if not is_given:
            changes[first] += buffer.bytes
            changes[last + 1] -= buffer.bytes
        name = kernels.ops.name(max(link.ops)) if link.ops else "copy"
        buffers.append(
            {
                "name": names[buffer.argument] if is_given else name,
                "type": buffer.type,
                "role": buffer.role,
                "bytes": buffer.bytes,
                "size": format_bytes(buffer.bytes),
                "first": first,
                "last": last,
                "link": link.as_document() | {"rough": False},
            }
        )
    live = list(itertools.accumulate(changes[1 : max(steps, 1) + 1]))
    marks = {launch.mark: launch.number for launch in reversed(kernels.launches)}
    largest = sorted(range(len(buffers)), key=lambda k: -buffers[k]["bytes"])[:_MOST_BUFFERS]
    return {
        "buffers": sorted(
            (buffers[k] for k in sorted(largest)), key=lambda b: b["role"] == "argument"
        ),
        "omitted": len(buffers) - len(largest),
        "steps": [marks.get(step, 0) for step in range(1, len(live) + 1)],
        "live": live,
        "peak": format_bytes(max(live)),
        "temporary": format_bytes(report.temporary_bytes),
        "results": format_bytes(report.result_bytes),
    }
