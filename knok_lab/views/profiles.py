"""A profile with its totals, findings and roofline: as text, as HTML, and for the card."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from knok_lab.analysis.findings import Finding, find
from knok_lab.analysis.kernels import Kernels
from knok_lab.analysis.ops import as_ranges
from knok_lab.analysis.profile import Kernel, Profile, measure_profile
from knok_lab.analysis.roofline import Peaks, machine_peaks
from knok_lab.analysis.totals import KINDS, Total, Totals
from knok_lab.ir.errors import cannot_write
from knok_lab.ir.types import Array
from knok_lab.runtime.instance import Instance
from knok_lab.runtime.timing import format_seconds
from knok_lab.views.markup import data_uri, facts, tag, text_table
from knok_lab.views.roofline import roofline

_LONG_ENOUGH = 1e-5  # seconds, for a rate to be trusted
_MOST_PRINTED, _MOST_PRINTED_TOTALS = 20, 8
_MOST_LINES = 6


def _rate(amount: int, seconds: float) -> str:
    return f"{amount / seconds / 1e9:,.1f}" if seconds else ""


def _row(kernel: Kernel) -> dict[str, Any]:
    more_lines = " …" if len(kernel.lines) > _MOST_LINES else ""
    return {
        "link": {"ops": as_ranges(kernel.ops), "kernels": kernel.numbers},
        "name": kernel.name,
        "seconds": kernel.seconds,
        "time": format_seconds(kernel.seconds),
        "flops": _rate(kernel.flops, kernel.seconds),
        "bytes": _rate(kernel.bytes, kernel.seconds),
        "lines": ", ".join(map(str, kernel.lines[:_MOST_LINES])) + more_lines,
    }


def _total_row(total: Total) -> dict[str, Any]:
    link = {"ops": as_ranges(total.ops), "kernels": total.kernels}
    figures = {"seconds": total.seconds, "share": total.share, "count": total.count}
    time = format_seconds(total.seconds)
    return {"link": link, "name": total.name, "line": total.line, "time": time, **figures}


@dataclass(frozen=True, repr=False)
class ExplainedProfile(Profile):
    findings: Sequence[Finding]
    peaks: Peaks | None  # of this machine, if the target is its CPU
    totals: Totals

    @classmethod
    def of(
        cls, instance: Instance, kernels: Kernels, arguments: Sequence[Array]
    ) -> ExplainedProfile:
        profile = measure_profile(instance, kernels, arguments)
        peaks = machine_peaks() if instance.target.kind.backend == "llvm-cpu" else None
        if peaks:  # measured at a busy moment, the roof could lie below a kernel
            rates = (k.flops / k.seconds for k in profile.kernels if k.seconds > _LONG_ENOUGH)
            peaks = replace(peaks, flops=max([peaks.flops, *rates]))
        findings, totals = find(profile, kernels, peaks), Totals(profile.kernels, kernels.ops)
        return cls(**vars(profile), findings=findings, peaks=peaks, totals=totals)

    def by(self, kind: str) -> list[Total]:
        """The time of each "line", "layer", "op" or "kernel", the slowest first."""
        return self.totals.by(kind)

    def save_trace(self, path: str | PathLike[str]) -> None:
        """Write the timeline of one call as JSON, which Perfetto and chrome://tracing open."""
        events: list[dict[str, Any]] = [
            {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": self.name}}
        ]
        for thread, title in enumerate(self.timeline.threads):
            place = {"pid": 1, "tid": thread + 1}
            events.append({"ph": "M", "name": "thread_name", **place, "args": {"name": title}})
        for event in self.timeline.events:
            place = {"pid": 1, "tid": event.thread + 1}
            microseconds = {"ts": round(event.start * 1e6, 3), "dur": round(event.seconds * 1e6, 3)}
            details = {"name": event.name, "args": {"kernels": event.kernels}}
            events.append({"ph": "X", **details, **microseconds, **place})
        try:
            Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")
        except OSError as error:
            raise cannot_write(path, error) from None

    @property
    def _summary(self) -> str:
        call, overhead = map(format_seconds, (self.seconds, self.overhead))
        return f"A call takes {call}, of which {overhead} is outside kernels."

    def as_document(self) -> dict[str, Any]:
        """`Profile` in document.ts."""
        timeline = self.timeline
        events = [
            (x.thread, round(x.start, 9), round(x.seconds, 9), x.kernels) for x in timeline.events
        ]
        return {
            "rows": list(map(_row, self.kernels)),
            "summary": self._summary,
            "findings": [finding.text for finding in self.findings],
            "stakes": [
                {"time": format_seconds(x.seconds) if x.seconds else "", "kernels": x.kernels}
                for x in self.findings
            ],
            "roofline": self.peaks and roofline(self.kernels, self.peaks),
            "totals": {kind: list(map(_total_row, self.by(kind))) for kind in KINDS},
            "heat": [(op, float(f"{x:.3g}")) for op, x in sorted(self.totals.op_seconds.items())],
            "timeline": {"threads": timeline.threads, "events": events, "remark": timeline.remark},
        }

    def _tables(self) -> list[list[list[str]]]:
        """Every kernel or, if they are many, the slowest lines and kernels."""
        if len(self.kernels) <= _MOST_PRINTED:
            keys = "name", "time", "flops", "bytes", "lines"
            rows = ([str(x.numbers[0]), *map(_row(x).__getitem__, keys)] for x in self.kernels)
            return [[["", "kernel", "time", "GFLOP/s", "GB/s", "lines"], *rows]]

        def cells(total: Total) -> list[str]:
            number, time = total.line or total.kernels[0], format_seconds(total.seconds)
            return [str(number), total.name, f"×{total.count}", time, f"{total.share:.0%}"]

        return [
            [
                ["", f"slowest {kind}s", "", "time", ""],
                *map(cells, self.by(kind)[:_MOST_PRINTED_TOTALS]),
            ]
            for kind in ("line", "kernel")
        ]

    def __repr__(self) -> str:
        tables = "\n\n".join(map(text_table, self._tables()))
        return "\n".join([tables, self._summary, *map(repr, self.findings)])

    def _repr_html_(self) -> str:
        parts = list(map(facts, self._tables()))
        if self.peaks:
            picture = data_uri("svg+xml", roofline(self.kernels, self.peaks)["svg"].encode())
            parts.append(tag("img", src=picture, alt="roofline"))
        remarks = (tag("div", text) for text in (self._summary, *map(repr, self.findings)))
        style = "display:flex;flex-wrap:wrap;gap:8px 24px;align-items:start"
        return str(tag("div", tag("div", *parts, style=style), *remarks))
