"""Kernels, the memory between them and their measured times, as tables and for the card."""

import itertools
from dataclasses import dataclass
from typing import Any

from knok_lab.analysis.kernels import Kernels, Launch
from knok_lab.analysis.ops import as_ranges
from knok_lab.analysis.profile import Kernel, Profile
from knok_lab.runtime.memory import format_bytes
from knok_lab.runtime.timing import format_seconds
from knok_lab.views.markup import facts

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
    code = launch.code
    twins = [other.number for other in kernels.by_symbol[launch.symbol] if other is not launch]
    rows = [
        ("function", launch.symbol),
        (
            "same code as",
            ", ".join(f"kernel {number}" for number in twins[:6]) + "…" * (len(twins) > 6),
        ),
        ("FLOPs", f"{launch.flops:,}"),
        ("moves", format_bytes(launch.bytes)),
        ("runs", f"{launch.repeats:,} times, in a loop" * (launch.repeats > 1)),
        ("strategy", code["strategy"]),
        ("threads", " × ".join(map(str, code["threads"]))),
    ]
    tiles = {_LEVELS.get(name, name.replace("_", " ")): own for name, own in code["tiles"].items()}
    return {
        "number": launch.number,
        "name": kernels.name([launch]),
        "link": kernels.whole([launch]).as_document() | {"rough": False},
        "facts": [row for row in rows if row[1]],
        "loops": code["loops"],
        "summed": code["summed"],
        "tiles": [
            (n, own) for n, own in tiles.items() if any(own) and len(own) == len(code["loops"])
        ],
        "shape": code["shape"],
        "tile": code["tile"],
    }


def kernels_document(kernels: Kernels) -> list[dict[str, Any]]:
    return [_launch(kernels, launch) for launch in kernels.launches]


def memory_document(kernels: Kernels, report: dict[str, Any], names: list[str]) -> dict[str, Any]:
    """`Memory` in document.ts. `names` are those of the module's arguments."""
    steps = len(report.get("dispatches", ()))
    changes, buffers = [0] * (steps + 3), []
    for buffer in report.get("buffers", ()):
        link, is_given = kernels.link(buffer["location"]), buffer["role"] == "argument"
        first = 1 if is_given else max(1, min(buffer["first"], steps))
        last = max(first, steps if buffer["role"] != "temporary" else min(buffer["last"], steps))
        if not is_given:
            changes[first] += buffer["bytes"]
            changes[last + 1] -= buffer["bytes"]
        name = kernels.ops.name(max(link.ops)) if link.ops else "copy"
        buffers.append(
            {
                "name": names[buffer["argument"]] if is_given else name,
                "type": buffer["type"],
                "role": buffer["role"],
                "bytes": buffer["bytes"],
                "size": format_bytes(buffer["bytes"]),
                "first": first,
                "last": last,
                "link": link.as_document() | {"rough": False},
            }
        )
    live = list(itertools.accumulate(changes[1 : max(steps, 1) + 1]))
    reserved = report.get("reserved", {})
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
        "temporary": format_bytes(reserved.get("transient", 0)),
        "results": format_bytes(reserved.get("external", 0)),
    }


def _lines(kernel: Kernel) -> str:
    return ", ".join(map(str, kernel.lines[:6])) + " …" * (len(kernel.lines) > 6)


def _rate(amount: int, seconds: float) -> str:
    return f"{amount / seconds / 1e9:,.1f}" if seconds else ""


def profile_document(profile: Profile) -> dict[str, Any]:
    """`Profile` in document.ts."""
    rows = [
        {
            "numbers": kernel.numbers,
            "ops": as_ranges(kernel.ops),
            "name": kernel.name,
            "seconds": kernel.seconds,
            "time": format_seconds(kernel.seconds),
            "flops": _rate(kernel.flops, kernel.seconds),
            "bytes": _rate(kernel.bytes, kernel.seconds),
            "lines": _lines(kernel),
        }
        for kernel in profile.kernels
    ]
    call, overhead = map(format_seconds, (profile.seconds, profile.overhead))
    return {
        "rows": rows,
        "summary": f"A call takes {call}, of which {overhead} is outside kernels.",
    }


@dataclass(frozen=True, repr=False)
class ShownProfile(Profile):
    """A profile that prints as a table."""

    def _table(self) -> tuple[list[list[str]], str]:
        document = profile_document(self)
        columns = {"kernel": "name", "time": "time", "GFLOP/s": "flops", "GB/s": "bytes"}
        columns["lines"] = "lines"
        rows = [[row[key] for key in columns.values()] for row in document["rows"]]
        return [list(columns), *rows], document["summary"]

    def __repr__(self) -> str:
        rows, summary = self._table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join([*("  ".join(map(str.ljust, r, widths)).rstrip() for r in rows), summary])

    def _repr_html_(self) -> str:
        rows, summary = self._table()
        return str(facts(rows) + facts([[summary]]))
