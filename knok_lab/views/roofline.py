"""Draws kernels against this CPU's peaks: GFLOP/s over FLOPs a byte, in powers of ten."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from markupsafe import Markup

from knok_lab.analysis.ops import as_ranges
from knok_lab.analysis.profile import Kernel
from knok_lab.analysis.roofline import Peaks
from knok_lab.analysis.totals import equal_kernels, shared_name
from knok_lab.views.markup import tag

_LEFT, _TOP, _WIDTH, _HEIGHT = 34, 22, 270, 220
_INK, _GRID, _ROOF = "#7b8591", "#7b859140", "#0072b2"
_SMALLEST_RADIUS, _LABELLED_RADIUS, _LARGEST_RADIUS = 2.5, 8, 14
_MOST_LABELS = 8

Point = tuple[float, float]


class _Dot(NamedTuple):
    """Equal kernels share one. Its area is their share of the time."""

    kernels: Sequence[Kernel]
    point: Point
    share: float


def _dots(kernels: Sequence[Kernel], peaks: Peaks) -> list[_Dot]:
    """One that seems to beat the roof, by skipping work or by finding it cached, lies on it."""
    whole, dots = sum(kernel.seconds for kernel in kernels), []
    for group in equal_kernels([k for k in kernels if k.flops and k.bytes and k.seconds]):
        seconds, intensity = sum(k.seconds for k in group), group[0].flops / group[0].bytes
        roof = min(peaks.flops, intensity * max(peaks.bandwidths))
        rate = min(roof, sum(k.flops for k in group) / seconds)
        dots.append(_Dot(group, (math.log10(intensity), math.log10(rate / 1e9)), seconds / whole))
    return dots


def _label(text: str, x: float, y: float, anchor: str = "middle") -> Markup:
    return tag("text", text, x=x, y=y, fill=_INK, **{"text-anchor": anchor, "font-size": 10})


class _Plot:
    def __init__(self, points: Sequence[Point], peaks: Peaks) -> None:
        self.peaks, self.roof = peaks, math.log10(peaks.flops / 1e9)
        xs, ys = [-1, 2, *(x for x, _ in points)], [0, *(y for _, y in points)]
        self.left, self.right = math.floor(min(xs)), math.ceil(max(xs))
        self.low, self.high = math.floor(min(ys)), self.roof + 0.25

    def at(self, x: float, y: float) -> Point:
        across = (x - self.left) / (self.right - self.left)
        down = (self.high - y) / (self.high - self.low)
        return round(_LEFT + _WIDTH * across, 1), round(_TOP + _HEIGHT * down, 1)

    def _line(self, colour: str, *corners: Point, dashes: str = "none") -> Markup:
        path = " ".join("{},{}".format(*self.at(*corner)) for corner in corners)
        style = {"fill": "none", "stroke": colour, "stroke-dasharray": dashes}
        return tag("polyline", points=path, **style)

    def frame(self) -> list[Markup]:
        left, right, low, high, roof = self.left, self.right, self.low, self.high, self.roof
        parts = [
            _label("GFLOP/s", 0, 12, "start"),
            _label(
                "FLOPs per byte. A dot's area is its time.", _LEFT + _WIDTH / 2, _TOP + _HEIGHT + 28
            ),
            _label("roof: from cache, or dashed, from memory", _LEFT + _WIDTH, 12, "end"),
        ]
        for x in range(left, right + 1):
            parts.append(self._line(_GRID, (x, low), (x, high)))
            parts.append(_label(f"{10**x:g}", self.at(x, 0)[0], _TOP + _HEIGHT + 13))
        for y in range(low, math.floor(high) + 1):
            parts.append(self._line(_GRID, (left, y), (right, y)))
            parts.append(_label(f"{10**y:g}", _LEFT - 5, self.at(0, y)[1] + 3, "end"))
        bandwidths = self.peaks.bandwidths
        for rate, dashes in ((max(bandwidths), "none"), (bandwidths[-1], "4 3")):
            slope = math.log10(rate / 1e9)
            start = max(left, low - slope)
            corners = (start, start + slope), (roof - slope, roof), (right, roof)
            parts.append(self._line(_ROOF, *corners, dashes=dashes))
        return parts


def _circle(centre: Point, radius: float) -> Markup:
    arc = f"a{radius},{radius} 0 1,0"
    path = f"M{centre[0] - radius},{centre[1]}{arc} {2 * radius},0{arc} {-2 * radius},0"
    return tag("path", d=path, fill="#fdf1dc", stroke="#d08c00")


def roofline(kernels: Sequence[Kernel], peaks: Peaks) -> dict[str, Any]:
    """A `Picture` of document.ts. Only the slowest dots that lie apart get their numbers."""
    dots = _dots(kernels, peaks)
    plot, marks = _Plot([dot.point for dot in dots], peaks), {}
    labelled: list[Point] = []
    drawn = []
    for group, point, share in dots:
        centre, number = plot.at(*point), group[0].numbers[0]
        radius = max(_SMALLEST_RADIUS, round(_LARGEST_RADIUS * math.sqrt(share), 1))
        is_apart = all(math.dist(centre, other) > 2 * _LABELLED_RADIUS for other in labelled)
        shapes = [_circle(centre, radius)]
        if is_apart and len(labelled) < _MOST_LABELS:
            labelled.append(centre)
            is_inside = radius >= _LABELLED_RADIUS
            shapes.append(
                _label(str(number), centre[0], centre[1] + (3.5 if is_inside else radius + 10))
            )
        drawn.append(tag("g", *shapes, id=f"box-{number}", class_="node call"))
        link = {
            "ops": as_ranges(op for kernel in group for op in kernel.ops),
            "kernels": [number for kernel in group for number in kernel.numbers],
        }
        name = shared_name([kernel.name for kernel in group])
        marks[number] = {"link": link, "tip": f"{name} ×{len(group)}: {share:.0%} of the time"}
    width, height = _LEFT + _WIDTH + 14, _TOP + _HEIGHT + 32
    size = {"width": width, "height": height, "viewBox": f"0 0 {width} {height}"}
    settings = {"xmlns": "http://www.w3.org/2000/svg", "font-family": "sans-serif", **size}
    svg = tag("svg", *plot.frame(), *reversed(drawn), **settings)
    return {"svg": str(svg), "dot": "", "marks": marks}
