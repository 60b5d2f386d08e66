"""The tensor viewer: labelled 2-D slices, of bounded size whatever the tensor's."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from markupsafe import Markup

from knok_lab.analysis.comparison import Mismatch, close, wide
from knok_lab.ir.arrays import as_array, kind_of
from knok_lab.ir.errors import OptionError, RangeError, unknown_choice
from knok_lab.ir.types import Array, describe_array
from knok_lab.views.heat import heat_colour, heat_map
from knok_lab.views.markup import FAINT, MONO, data_uri, tag

_GAP = "…"
_LAYOUTS = {"row": "row-major", "C": "row-major", "column": "column-major", "F": "column-major"}
_LAYOUTS |= {name: name for name in _LAYOUTS.values()}


def format_number(number: Any) -> str:
    if isinstance(number, np.bool_ | np.integer):
        return str(number)
    size = abs(float(number))
    if 1e4 <= size < 1e9:
        return f"{float(number):.0f}"
    return f"{float(number):.3f}" if size == 0 or 0.01 <= size < 1e4 else f"{float(number):.2e}"


def statistics(array: Array) -> tuple[str, float]:
    """A one-line summary, and the largest finite magnitude."""
    values = wide(array)
    is_finite = np.isfinite(values)
    finite = values if is_finite.all() else values[is_finite]
    parts, largest = [], 0.0
    if finite.size:
        low, high = finite.min(), finite.max()
        with np.errstate(all="ignore"):
            mean = finite.mean(dtype=np.float64)
        parts = [
            f"{k} {format_number(v)}" for k, v in (("min", low), ("max", high), ("mean", mean))
        ]
        largest = max(abs(float(low)), abs(float(high)))
    if kind_of(array) == "float":
        missing = int(np.isnan(values).sum()) if finite.size < values.size else 0
        infinite = values.size - finite.size - missing
        parts += [f"{missing:,} NaN"] + ([f"{infinite:,} infinite"] if infinite > 0 else [])
    return " · ".join(parts), largest


def _ends(indices: range, most: int) -> list[int | None]:
    """All of the indices, or those at each end around a gap."""
    if len(indices) <= most:
        return list(indices)
    return [*indices[: most - most // 3], None, *indices[len(indices) - most // 3 :]]


def _ranges(shape: Sequence[int], where: Any) -> list[range]:
    items: list[Any] = (
        list(where) if isinstance(where, tuple) else [... if where is None else where]
    )
    dots = next((i for i, item in enumerate(items) if item is ...), len(items))
    named = len(items) - (dots < len(items))
    items[dots : dots + 1] = [slice(None)] * (len(shape) - named)
    try:
        picked = [range(size)[item] for size, item in zip(shape, items, strict=True)]
    except IndexError, TypeError, ValueError:
        raise RangeError(
            f"where={where!r} does not fit the shape {list(shape)}",
            "Give an integer or a slice for each axis, as in np.s_[0, :, 2:5].",
        ) from None
    return [item if isinstance(item, range) else range(item, item + 1) for item in picked]


def memory_offset(index: Sequence[int], shape: Sequence[int], layout: Any) -> int:
    """Where an element lies, in elements from the start. Tiles at the edges are padded."""
    if isinstance(layout, str):
        order: Any = "C" if _LAYOUTS[layout] == "row-major" else "F"
        return int(np.ravel_multi_index(tuple(index), tuple(shape), order=order)) if shape else 0
    *outer, row, column = (0, 0, *index)
    *batch, rows, columns = (1, 1, *shape)
    height, width = layout
    place = (*outer, row // height, column // width, row % height, column % width)
    return memory_offset(place, (*batch, -(-rows // height), -(-columns // width), *layout), "row")


@dataclass(frozen=True)
class _Cell:
    text: str
    colour: str = ""
    is_wrong: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class TensorView:
    """Index it as an array to see another part: `kl.show(x)[3, :, 10:20]`."""

    arrays: tuple[Array, ...]
    where: Any = None
    heat: bool = True
    layout: Any = None
    tolerances: tuple[float | None, float | None] = (None, None)
    most: tuple[int, int, int] = (4, 12, 9)  # slices, rows, columns

    def __getitem__(self, where: Any) -> TensorView:
        _ranges(self.arrays[0].shape, where)
        return replace(self, where=where)

    @cached_property
    def _statistics(self) -> list[tuple[str, float]]:
        return list(map(statistics, self.arrays))

    @cached_property
    def _wrong(self) -> Array | None:
        if len(self.arrays) < 2 or self.arrays[0].shape != self.arrays[1].shape:
            return None
        return ~close(self.arrays[0], self.arrays[1], *self.tolerances)

    @property
    def summary(self) -> str:
        """The first tensor in one line: its values if they are few, else their statistics."""
        array = self.arrays[0]
        if array.ndim > 1 or array.size > 10:
            return self._headings()[0]
        values = ", ".join(map(format_number, array.reshape(-1)))
        return f"{describe_array(array)} · {f'[{values}]' if array.ndim else values}"

    def _headings(self) -> list[str]:
        pairs = zip(self.arrays, self._statistics, strict=True)
        lines = [f"{describe_array(array)} · {text}".strip(" ·") for array, (text, _) in pairs]
        if self._wrong is not None and self._wrong.any():
            first, second = self.arrays
            lines.append(Mismatch.of(first, second, self._wrong, first.size).headline)
        elif len(self.arrays) == 2:
            lines.append("The shapes differ." if self._wrong is None else "All elements agree.")
        if self.layout is not None:
            name = _LAYOUTS.get(self.layout) or "{} by {} tiled".format(*self.layout)
            lines.append(f"After @ comes each element's place in {name} memory.")
        return lines

    def _cell(self, array: Array, index: tuple[int, ...]) -> _Cell:
        text, level = format_number(array[index]), float(array[index])
        scale = max(largest for _, largest in self._statistics)
        if self.layout is not None:
            level = offset = memory_offset(index, array.shape, self.layout)
            scale = memory_offset([size - 1 for size in array.shape], array.shape, self.layout)
            text += f" @{offset}"
        colour = heat_colour(level / (scale or 1)) if self.heat else ""
        return _Cell(text, colour, self._wrong is not None and bool(self._wrong[index]))

    def _slices(self, array: Array) -> Iterator[tuple[str, list[list[_Cell]], Array | None]]:
        """For each slice: its label, its cells under and beside their indices, and, if it had to
        be shortened, all its values."""
        picked = _ranges(array.shape, self.where)
        *outer, rows, columns = [range(1)] * (2 - array.ndim) + picked
        if not (len(rows) and len(columns)):
            return
        shown_rows, shown_columns = _ends(rows, self.most[1]), _ends(columns, self.most[2])
        for lead in itertools.islice(itertools.product(*outer), self.most[0]):
            grid = [[_Cell(""), *(_Cell(_GAP if c is None else str(c)) for c in shown_columns)]]
            for r in shown_rows:
                cells = (
                    _Cell(_GAP)
                    if r is None or c is None
                    else self._cell(array, (*lead, r, c)[len(lead) + 2 - array.ndim :])
                    for c in shown_columns
                )
                grid.append(
                    [_Cell(_GAP if r is None else str(r) if array.ndim > 1 else ""), *cells]
                )
            is_cut = None in shown_rows + shown_columns
            whole = np.atleast_2d(array[lead])[np.ix_(rows, columns)] if is_cut else None
            yield f"[{', '.join([*map(str, lead), ':', ':'])}]" if lead else "", grid, whole
        if (left_out := math.prod(map(len, outer)) - self.most[0]) > 0:
            yield f"{left_out:,} more slices", [], None

    def __repr__(self) -> str:
        lines = self._headings()
        blocks = []
        for array in self.arrays:
            block = []
            for label, grid, _ in self._slices(array):
                texts = [
                    [cell.text + ("*" if cell.is_wrong else "") for cell in row] for row in grid
                ]
                widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
                if label:
                    block.append(label)
                block += [
                    "  ".join(map(str.rjust, row, widths, strict=True))
                    for row in texts[not array.ndim :]
                ]
            blocks.append(block)
        width = max(map(len, blocks[0]), default=0)
        rows = itertools.zip_longest(*blocks, fillvalue="")
        return "\n".join(lines + ["  |  ".join([a.ljust(width), *b]).rstrip() for a, *b in rows])

    def _table(self, grid: list[list[_Cell]]) -> Markup:
        def cell(item: _Cell) -> Markup:
            style = f"background:{item.colour}" if item.colour else FAINT if self.heat else ""
            mark = ";border:2px solid #d55e00;font-weight:bold" if item.is_wrong else ""
            return tag("td", item.text, style=f"padding:2px 6px;text-align:right;{style}{mark}")

        rows = (tag("tr", *map(cell, row), style="background:none") for row in grid)
        style = f"{MONO};margin:0;border-collapse:collapse;table-layout:auto;white-space:nowrap"
        return tag("table", *rows, style=style)

    def html(self) -> Markup:
        columns = []
        for array, (_, largest) in zip(self.arrays, self._statistics, strict=True):
            parts = []
            for label, grid, whole in self._slices(array):
                if label:
                    parts.append(tag("div", label, style=f"{MONO};margin-top:6px"))
                beside = [self._table(grid[not array.ndim :])]
                if whole is not None and self.heat and len(whole) > 1 and len(self.arrays) == 1:
                    png, width, height = heat_map(whole, largest)
                    source = data_uri("png", png)
                    beside.append(
                        tag("img", src=source, width=width, height=height, alt="heat map")
                    )
                parts.append(tag("div", *beside, style=_ROW))
            columns.append(tag("div", *parts))
        headings = (tag("div", line, style=MONO) for line in self._headings())
        return tag("div", *headings, tag("div", *columns, style=_ROW), style="overflow:auto")

    def _repr_html_(self) -> str:
        return str(self.html())


_ROW = "display:flex;flex-wrap:wrap;gap:4px 20px;align-items:center"


def show(
    array: Any,
    other: Any = None,
    *,
    where: Any = None,
    heat: bool = True,
    layout: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> TensorView:
    """View a tensor, or two side by side with their mismatches marked.

    `where` picks a part, as in `np.s_[0, :, 2:5]`. `layout` adds each element's place in memory:
    `"row"`, `"column"`, or a tile's `(rows, columns)`.
    """
    if isinstance(layout, str) and layout not in _LAYOUTS:
        raise unknown_choice("layout", layout, ("row", "column", "(rows, columns)"))
    if layout is not None and not isinstance(layout, str):
        layout = tuple(np.ravel(layout).tolist())
        if len(layout) != 2 or not all(isinstance(size, int) and size > 0 for size in layout):
            raise OptionError(f"{layout} is not a tile", "Give two positive sizes, as in (2, 2).")
    arrays = tuple(as_array(x) for x in (array, other)[: 1 if other is None else 2])
    most = (4, 12, 9) if other is None else (4, 12, 6)
    return TensorView(arrays, None, heat, layout, (rtol, atol), most)[where]
