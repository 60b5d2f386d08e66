"""A profile with its findings and its roofline: as text, as HTML, and for the card."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from markupsafe import Markup

from knok_lab.analysis.findings import Finding, find
from knok_lab.analysis.kernels import Kernels
from knok_lab.analysis.ops import as_ranges
from knok_lab.analysis.profile import Kernel, Profile, measure_profile
from knok_lab.analysis.roofline import Peaks, machine_peaks
from knok_lab.ir.types import Array
from knok_lab.runtime.instance import Instance
from knok_lab.runtime.timing import format_seconds
from knok_lab.views.markup import data_uri, facts, tag, text_table

_COLUMNS = {"kernel": "name", "time": "time", "GFLOP/s": "flops", "GB/s": "bytes", "lines": "lines"}
_LONG_ENOUGH = 1e-5  # seconds, for a rate to be trusted
_LEFT, _TOP, _WIDTH, _HEIGHT = 34, 22, 300, 210
_INK, _GRID, _ROOF = "#7b8591", "#7b859140", "#0072b2"


def _rate(amount: int, seconds: float) -> str:
    return f"{amount / seconds / 1e9:,.1f}" if seconds else ""


def _link(kernel: Kernel) -> dict[str, Any]:
    return {"ops": as_ranges(kernel.ops), "kernels": kernel.numbers}


def roofline(kernels: Sequence[Kernel], peaks: Peaks) -> dict[str, Any]:
    """A `Picture` of document.ts: GFLOP/s over FLOPs a byte, in powers of ten."""
    placed = [kernel for kernel in kernels if kernel.flops and kernel.bytes and kernel.seconds]
    points = [
        (math.log10(k.flops / k.bytes), math.log10(k.flops / k.seconds / 1e9)) for k in placed
    ]
    top = math.log10(peaks.flops / 1e9)
    xs, ys = [-1, 2, *(x for x, _ in points)], [0, top + 0.15, *(y for _, y in points)]
    left, right, low, high = (
        math.floor(min(xs)),
        math.ceil(max(xs)),
        math.floor(min(ys)),
        max(ys) + 0.1,
    )

    def at(x: float, y: float) -> tuple[float, float]:
        across, down = (x - left) / (right - left), (high - y) / (high - low)
        return round(_LEFT + _WIDTH * across, 1), round(_TOP + _HEIGHT * down, 1)

    def line(colour: str, *corners: tuple[float, float], dashes: str = "none") -> Markup:
        path = " ".join("{},{}".format(*at(*corner)) for corner in corners)
        return tag(
            "polyline", points=path, fill="none", stroke=colour, **{"stroke-dasharray": dashes}
        )

    def label(text: str, x: float, y: float, anchor: str = "middle") -> Markup:
        return tag("text", text, x=x, y=y, fill=_INK, **{"text-anchor": anchor, "font-size": 10})

    parts = [
        label("GFLOP/s", 0, 12, "start"),
        label("FLOPs per byte", _LEFT + _WIDTH / 2, _TOP + _HEIGHT + 28),
    ]
    for x in range(left, right + 1):
        parts += (
            line(_GRID, (x, low), (x, high)),
            label(f"{10**x:g}", at(x, 0)[0], _TOP + _HEIGHT + 13),
        )
    for y in range(low, math.floor(high) + 1):
        parts += (
            line(_GRID, (left, y), (right, y)),
            label(f"{10**y:g}", _LEFT - 5, at(0, y)[1] + 3, "end"),
        )
    for rate, dashes in ((max(peaks.bandwidths), "none"), (peaks.bandwidths[-1], "4 3")):
        slope = math.log10(rate / 1e9)
        start = max(left, low - slope)
        parts.append(
            line(_ROOF, (start, start + slope), (top - slope, top), (right, top), dashes=dashes)
        )
    parts.append(label("roof: from cache, or dashed, from memory", _LEFT + _WIDTH, 12, "end"))
    marks = {}
    for kernel, point in zip(placed, points, strict=True):
        (across, down), number = at(*point), kernel.numbers[0]
        dot = tag(
            "path",
            d=f"M{across - 7},{down}a7,7 0 1,0 14,0a7,7 0 1,0 -14,0",
            fill="#fdf1dc",
            stroke="#d08c00",
        )
        parts.append(
            tag(
                "g",
                dot,
                label(str(number), across, down + 3.5),
                id=f"box-{number}",
                class_="node call",
            )
        )
        marks[number] = {"link": _link(kernel), "tip": kernel.name}
    width, height = _LEFT + _WIDTH + 14, _TOP + _HEIGHT + 32
    frame = {
        "width": width,
        "height": height,
        "viewBox": f"0 0 {width} {height}",
        "font-family": "sans-serif",
    }
    return {
        "svg": str(tag("svg", *parts, xmlns="http://www.w3.org/2000/svg", **frame)),
        "dot": "",
        "marks": marks,
    }


@dataclass(frozen=True, repr=False)
class ExplainedProfile(Profile):
    findings: Sequence[Finding]
    peaks: Peaks | None  # of this machine, if the target is its CPU

    @classmethod
    def of(
        cls, instance: Instance, kernels: Kernels, arguments: Sequence[Array]
    ) -> ExplainedProfile:
        profile = measure_profile(instance, kernels, arguments)
        peaks = machine_peaks() if instance.target.kind.backend == "llvm-cpu" else None
        if peaks:  # measured at a busy moment, the roof could lie below a kernel
            rates = (
                kernel.flops / kernel.seconds
                for kernel in profile.kernels
                if kernel.seconds > _LONG_ENOUGH
            )
            peaks = replace(peaks, flops=max([peaks.flops, *rates]))
        return cls(**vars(profile), findings=find(profile, kernels, peaks), peaks=peaks)

    def as_document(self) -> dict[str, Any]:
        """`Profile` in document.ts."""
        rows = [
            {
                "link": _link(kernel),
                "name": kernel.name,
                "seconds": kernel.seconds,
                "time": format_seconds(kernel.seconds),
                "flops": _rate(kernel.flops, kernel.seconds),
                "bytes": _rate(kernel.bytes, kernel.seconds),
                "lines": ", ".join(map(str, kernel.lines[:6]))
                + (" …" if len(kernel.lines) > 6 else ""),
            }
            for kernel in self.kernels
        ]
        call, overhead = map(format_seconds, (self.seconds, self.overhead))
        return {
            "rows": rows,
            "summary": f"A call takes {call}, of which {overhead} is outside kernels.",
            "findings": [finding.text for finding in self.findings],
            "roofline": self.peaks and roofline(self.kernels, self.peaks),
        }

    def _table(self, document: dict[str, Any]) -> list[list[str]]:
        rows = (
            [str(row["link"]["kernels"][0]), *(row[key] for key in _COLUMNS.values())]
            for row in document["rows"]
        )
        return [["", *_COLUMNS], *rows]

    def __repr__(self) -> str:
        document = self.as_document()
        return "\n".join(
            [text_table(self._table(document)), document["summary"], *document["findings"]]
        )

    def _repr_html_(self) -> str:
        document = self.as_document()
        parts = [facts(self._table(document))]
        if picture := document["roofline"]:
            parts.append(
                tag("img", src=data_uri("svg+xml", picture["svg"].encode()), alt="roofline")
            )
        remarks = (tag("div", text) for text in (document["summary"], *document["findings"]))
        style = "display:flex;flex-wrap:wrap;gap:8px 24px;align-items:start"
        return str(tag("div", tag("div", *parts, style=style), *remarks))
