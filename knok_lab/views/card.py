"""The card under a cell: what it holds, and its three forms (text, static HTML, a document)."""

import base64
import gzip
import importlib.resources
import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from markupsafe import Markup

from knok_lab.analysis.timing import Timing
from knok_lab.runtime.timing import format_seconds
from knok_lab.views.markup import FAINT, MONO, RULE, data_uri, facts, preformatted, tag
from knok_lab.views.phases import TIMELINE

FORMAT = 1
MIME_TYPE = "application/vnd.knok-lab.card+json"
VIEWS = (
    *("graph", "rewrites", "mlir", "kernels", "assembly", "memory", "profile", "result", "timing"),
)

_MOST_MLIR_CHARACTERS = 12_000
_TONES = {"good": "#008a63", "bad": "#d55e00", "plain": "inherit"}


@dataclass
class Shown:
    """One result, already drawn, so that the card does not keep the array alive."""

    title: str
    summary: str
    text: str
    html: Markup


class Difference(NamedTuple):
    label: str
    before: str
    after: str
    remark: str = ""
    tone: str = "plain"

    def __str__(self) -> str:
        values = self.after if self.before == self.after else f"{self.before} → {self.after}"
        return f"{self.label} {values}" + (f" ({self.remark})" if self.remark else "")


class Change(NamedTuple):
    """Since the cell's last run."""

    differences: Sequence[Difference]
    ops: Sequence[int]  # that are new or changed, as ranges

    def __str__(self) -> str:
        return f"Since the last run: {', '.join(map(str, self.differences))}."

    def as_document(self) -> dict[str, Any]:
        return {"differences": [x._asdict() for x in self.differences], "ops": self.ops}


@dataclass
class Card:
    signature: str
    target: str
    listing: str
    svg: str
    targets: list[str]  # those that the selector offers
    view: str = "graph"
    status: str = "compiling"
    tone: str = "plain"
    is_busy: bool = True
    mlir: str = ""
    rewrites: list[dict[str, str]] = field(default_factory=list)
    first_rewrite: int = 0  # the one that the tab opens on
    inputs: list[tuple[str, str, str]] = field(default_factory=list)  # name, type, source
    results: list[Shown] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    steps: list[tuple[str, str]] = field(default_factory=list)  # what took how long
    timing: Timing | None = None
    largest_error: float | None = None  # against the reference
    change: Change | None = None
    error: str = ""
    device: str = ""
    timeline: Sequence[dict[str, str]] = tuple(TIMELINE)
    answers: dict[str, str] = field(default_factory=dict)  # by question, from `pack`
    key: str = field(default_factory=lambda: uuid.uuid4().hex)  # which both of its outputs have

    @property
    def median(self) -> str:
        if self.timing is None:
            return ""
        time = ("about " if self.timing.is_unsteady else "") + format_seconds(self.timing.median)
        return time + (f" on {self.device}" if self.device else "")


def pack(answer: Any) -> str:
    """MLIR and SVG shrink tenfold, which lets a notebook keep what was opened."""
    text = json.dumps(answer, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), 6, mtime=0)).decode()


def _timing_rows(card: Card) -> list[tuple[str, str]]:
    return card.steps + (card.timing.rows if card.timing else [])


def _rewrite_lines(card: Card) -> list[str]:
    return ["{title}, {place}: {explanation}".format(**heading) for heading in card.rewrites]


def as_text(card: Card) -> str:
    sections = {
        "Graph": card.listing.splitlines(),
        "Rewrites": _rewrite_lines(card) if card.view == "rewrites" else [],
        "Inputs": [f"{name}: {type}  {source}" for name, type, source in card.inputs],
        "Result": [line for r in card.results for line in f"{r.title}: {r.text}".splitlines()],
        "Timing": [f"{name:9} {text}" for name, text in _timing_rows(card)],
        "Notes": "\n".join(card.notes).splitlines(),
    }
    speed = card.timing.comparison if card.timing else ""
    lines = [
        card.signature,
        " · ".join(filter(None, (card.target, card.status, card.median, speed))),
        *([str(card.change)] if card.change else []),
    ]
    for title, body in sections.items():
        lines += ["", title, *(f"  {line}" for line in body)] if body else []
    return "\n".join(lines)


def _heading(text: str) -> Markup:
    style = f"margin:10px 0 2px;font-size:11px;text-transform:uppercase;font-weight:bold;{FAINT}"
    return tag("div", text, style=style)


def _result_panel(card: Card) -> Markup:
    parts = [part for result in card.results for part in (_heading(result.title), result.html)]
    if card.inputs:
        rows = ((name, tag("span", type, style=MONO), source) for name, type, source in card.inputs)
        parts += [_heading("inputs"), facts(rows)]
    return tag("div", *parts) if parts else Markup()


def _timing_panel(card: Card) -> Markup:
    if not card.steps:
        return Markup()
    parts = [_heading("timing"), facts(_timing_rows(card))]
    if card.timing and card.timing.reference:
        times = {card.target: card.timing.median, "reference": card.timing.reference}

        def bar(name: str, colour: str) -> tuple[str, Markup]:
            width = max(2, round(260 * times[name] / max(times.values())))
            style = f"display:inline-block;width:{width}px;height:11px;background:{colour}"
            return name, tag("span", tag("span", style=style), " ", format_seconds(times[name]))

        bars = bar(card.target, "#0072b2"), bar("reference", "#a5adb5")
        parts += [_heading(card.timing.comparison), facts(bars)]
    return tag("div", *parts)


def _saved_mlir(card: Card) -> str:
    if len(card.mlir) <= _MOST_MLIR_CHARACTERS:
        return card.mlir
    start = card.mlir[:_MOST_MLIR_CHARACTERS].rpartition("\n")[0]
    return f"{start}\n// … cut short here; .mlir() gives all of it"


def as_html(card: Card) -> str:
    """What shows with no kernel, no scripts and no trust. It hides once the live card is there."""
    status = tag("b", card.status, style=f"color:{_TONES[card.tone]}")
    state = Markup(" · ").join(filter(None, (card.target, status, card.median)))
    header = tag(
        "div",
        tag("span", card.signature, style=f"{MONO};font-weight:bold"),
        tag("span", state),
        style=f"display:flex;flex-wrap:wrap;gap:4px 16px;justify-content:space-between;"
        f"padding:8px 12px;border-bottom:{RULE}",
    )
    # Inline SVG does not survive sanitizing, but an image does.
    image = tag(
        "img", src=data_uri("svg+xml", card.svg.encode()), alt="the graph", style="max-width:100%"
    )
    picture = tag(
        "div", image, style="max-height:520px;max-width:100%;overflow:auto;margin-top:8px"
    )
    panels = tag("div", _result_panel(card), _timing_panel(card), style="flex:1;min-width:300px")
    parts = [tag("div", picture, panels, style="display:flex;flex-wrap:wrap;gap:0 24px")]
    parts += [tag("div", str(card.change))] if card.change else []
    parts += map(preformatted, card.notes)
    if card.rewrites[1:]:
        listed = preformatted("\n".join(_rewrite_lines(card)))
        parts.append(tag("details", tag("summary", "Rewrites"), listed))
    if card.mlir:
        parts.append(tag("details", tag("summary", "MLIR"), preformatted(_saved_mlir(card))))
    body = tag("div", *parts, style="padding:0 12px 8px")
    style = f"border:{RULE};border-radius:6px;font-size:13px;width:100%;box-sizing:border-box"
    sheet = tag("style", Markup(asset("saved.css")))
    # The live card compares this with its own state, to tell whether the notebook holds that.
    classes = f"knok-saved knok-of-{card.key} knok-holds-{card.target}-{len(card.answers)}"
    return str(sheet + tag("div", header, body, class_=classes, style=style))


def as_document(card: Card) -> dict[str, Any]:
    """What the TypeScript view draws. `labextension/src/document.ts` declares the same fields."""
    return {
        "format": FORMAT,
        "signature": card.signature,
        "target": card.target,
        "targets": card.targets,
        "view": card.view,
        "status": card.status,
        "tone": card.tone,
        "busy": card.is_busy,
        "median": card.median,
        "timeline": list(card.timeline),
        "answers": dict(card.answers),
        "rewrites": card.rewrites,
        "firstRewrite": card.first_rewrite,
        "summaries": [f"{result.title}: {result.summary}" for result in card.results],
        "result": str(_result_panel(card)),
        "timing": str(_timing_panel(card)),
        "notes": card.notes,
        "error": card.error,
        "key": card.key,
        "change": card.change and card.change.as_document(),
    }


@cache
def asset(name: str) -> str:
    """A file built from `labextension/`."""
    return importlib.resources.files("knok_lab.views").joinpath("static", name).read_text("utf-8")


def as_page(card: Card) -> str:
    """One HTML file that needs no kernel and no network."""
    data = json.dumps(as_document(card)).replace("<", "\\u003c")
    head = Markup('<meta charset="utf-8"><meta name="viewport" content="width=device-width">')
    head += tag("title", card.signature) + tag("style", Markup(asset("card.css")))
    scripts = tag("script", Markup(data), id="knok-data", type="application/json")
    scripts += tag("script", Markup(asset("page.js")), type="module")
    body = tag("body", tag("noscript", Markup(as_html(card))), scripts, class_="knok-page")
    return "<!doctype html>" + str(tag("html", tag("head", head), body, lang="en"))
