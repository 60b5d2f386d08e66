"""One graph over a grid of sizes, targets and flags."""

import concurrent.futures
import contextlib
import io
import itertools
import math
import socket
import time
from collections.abc import Generator, Iterable
from dataclasses import dataclass, replace
from typing import Any

from knok_lab.analysis.check import MEMORY_COPIES, check_results
from knok_lab.analysis.contest import footprint
from knok_lab.analysis.shown_inputs import Plan, build_inputs, plan_inputs
from knok_lab.analysis.timing import time_compiled
from knok_lab.compiler.targets import find_target
from knok_lab.graphs import Graph
from knok_lab.ir.errors import (
    KnokError,
    LimitError,
    OptionError,
    unknown_choice,
    without_library_frames,
)
from knok_lab.ir.nodes import Function
from knok_lab.language.bodies import Body
from knok_lab.language.inputs import Recipe
from knok_lab.language.sites import describe_exception
from knok_lab.runtime import quiet
from knok_lab.runtime.instance import Instance
from knok_lab.runtime.timing import format_seconds
from knok_lab.schedule.costs import flops
from knok_lab.views.markup import data_uri, facts, tag, text_table

MOST_POINTS = 10_000
_TIMING_BUDGET = 0.15
_CHECK_BUDGET = 2.0
_MOST_SHOWN_ROWS = 60
_UNMEASURED = dict.fromkeys(("seconds", "spread", "gflops", "kernels", "peak_bytes", "matches"))

Row = dict[str, Any]


@dataclass(frozen=True)
class _Point:
    """All that another machine needs. It finds its own target and makes its own inputs."""

    function: Function
    plan: Plan
    target: str
    flags: tuple[str, ...]
    body: Body


def _failure(error: BaseException) -> Row:
    if isinstance(error, KnokError):
        return {"error": f"{error.message}. {error.hint}".strip()}
    return {"error": describe_exception(error)}


def _measure(point: _Point) -> Row:
    row: Row = {"host": socket.gethostname()}
    try:
        with quiet.preparing():
            target = find_target(point.target)
            instance = Instance(point.function, target, point.flags, body=point.body)
            instance.require_memory("checking", MEMORY_COPIES, input_copies=2)
            arrays = build_inputs(point.plan, instance.flat)[0]
            results = instance.run(arrays)
            if instance.has_reference:
                expected = instance.reference(arrays)
                report = check_results(instance, arrays, expected, results, _CHECK_BUDGET)
                row["matches"] = report.passed
        with quiet.timing():
            row["timed_from"] = time.time()
            timing = time_compiled(instance, arrays, _TIMING_BUDGET)
            row["timed_until"] = time.time()
    except KnokError as error:
        return row | _failure(error)
    row["kernels"], row["peak_bytes"] = footprint(instance)
    gflops = sum(map(flops, point.function.nodes)) / timing.median / 1e9
    return row | {"seconds": timing.median, "spread": timing.spread, "gflops": gflops}


def _point(graph: Graph, settings: Row) -> _Point:
    signature, body = graph.definition.signature, graph.definition.body
    body.require_free_choices()
    sizes = {name: size for name, size in settings.items() if name in signature.dimensions}
    plan = plan_inputs(signature, {}, signature.check_sizes(sizes))
    function = graph.definition.function(plan.sizes)
    inputs = (  # a recipe may hold a function, which would not pickle
        replace(
            item,
            parameter=replace(item.parameter, default=None),
            given=item.given.build(value.type) if isinstance(item.given, Recipe) else item.given,
        )
        for item, value in zip(plan.inputs, function.parameters, strict=True)
    )
    flags = settings.get("flags", graph.flags)
    flags = tuple(filter(None, [flags] if isinstance(flags, str) else flags))
    return _Point(
        function,
        replace(plan, inputs=tuple(inputs)),
        settings.get("target", graph.target),
        flags,
        body,
    )


class Sweep(list[Row]):
    """A row for each point, as `pandas.DataFrame` reads them."""

    axes: tuple[str, ...] = ()
    points = 0  # more than the rows, if it was interrupted

    def _table(self) -> list[list[str]]:
        def outcome(row: Row) -> list[str]:
            if row["error"]:
                return ["", "", row["error"]]
            return [
                format_seconds(row["seconds"]),
                f"{row['gflops']:.1f}",
                "differs from reference" if row["matches"] is False else "",
            ]

        rows = (
            [*(str(row[axis]) for axis in self.axes), *outcome(row)]
            for row in self[:_MOST_SHOWN_ROWS]
        )
        return [[*self.axes, "time", "GFLOP/s", ""], *rows]

    @property
    def _remark(self) -> str:
        if len(self) < self.points:
            return f"Interrupted after {len(self):,} of {self.points:,} points."
        return (
            f"{len(self) - _MOST_SHOWN_ROWS:,} more rows." if len(self) > _MOST_SHOWN_ROWS else ""
        )

    def __repr__(self) -> str:
        return f"{text_table(self._table())}\n{self._remark}".rstrip()

    def plot(self, column: str = "seconds") -> Any:
        """A Matplotlib figure of a column along the first axis, a line for each other setting."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(6, 3.2), layout="constrained")
        plot, (first, *others) = figure.subplots(), self.axes
        lines: dict[str, list[Row]] = {}
        for row in (row for row in self if not row["error"]):
            lines.setdefault(", ".join(f"{axis}={row[axis]!r}" for axis in others), []).append(row)
        is_size = first not in ("target", "flags")
        for label, rows in lines.items():
            places = [row[first] if is_size else _plain(str(row[first])) for row in rows]
            plot.plot(
                places, [row[column] for row in rows], "o-" if is_size else "o", label=_plain(label)
            )
        plot.set(
            xlabel=_plain(first), ylabel=column, yscale="log" if column == "seconds" else "linear"
        )
        if is_size and all(row[first] > 0 for row in self):
            plot.set_xscale("log", base=2)
        if others and lines:
            plot.legend(fontsize="small")
        return figure

    def _repr_html_(self) -> str:
        parts = [facts(self._table()), tag("div", self._remark)]
        if any(not row["error"] for row in self):
            self.plot().savefig(picture := io.BytesIO(), format="png", dpi=90)
            parts.insert(0, tag("img", src=data_uri("png", picture.getvalue()), alt="the times"))
        return str(tag("div", *parts))


def _plain(text: str) -> str:
    return text.replace("$", r"\$")  # Matplotlib would read it as the start of a formula


def _outcomes(graph: Graph, grid: list[Row], executor: Any) -> Generator[tuple[int, Row]]:
    pending: dict[concurrent.futures.Future[Row], int] = {}
    try:
        for place, settings in enumerate(grid):
            try:
                point = _point(graph, settings)
            except KnokError as error:
                yield place, _failure(error)
                continue
            if executor is None:
                yield place, _measure(point)
            else:
                pending[executor.submit(_measure, point)] = place
        for future in concurrent.futures.as_completed(pending):
            failure = future.exception()
            yield pending[future], _failure(failure) if failure else future.result()
    finally:
        for future in pending:
            future.cancel()


@without_library_frames
def sweep(
    graph: Graph, /, *, executor: Any = None, progress: bool = True, **axes: Iterable[Any]
) -> Sweep:
    """Check and time every combination of named sizes, `target` and `flags`.

    `executor` is any `concurrent.futures` executor. Interrupting keeps the finished rows.
    """
    from tqdm.auto import tqdm

    known = (*graph.definition.signature.dimensions, "target", "flags")
    for name in axes.keys() - known:
        raise unknown_choice("axis", name, known)
    if not axes:
        raise OptionError(
            "there is nothing to sweep", f"Give a list for one of {', '.join(known)}."
        )
    values = [
        list(itertools.islice(axis, MOST_POINTS + 1))
        if isinstance(axis, Iterable) and not isinstance(axis, str)
        else [axis]
        for axis in axes.values()
    ]
    if math.prod(map(len, values)) > MOST_POINTS:
        raise LimitError(f"the grid has more than {MOST_POINTS:,} points", "Sweep it in parts.")
    grid = [dict(zip(axes, point, strict=True)) for point in itertools.product(*values)]
    rows: dict[int, Row] = {}
    outcomes = _outcomes(graph, grid, executor)
    with contextlib.suppress(KeyboardInterrupt), contextlib.closing(outcomes):
        for place, row in tqdm(outcomes, total=len(grid), disable=not progress, leave=False):
            rows[place] = grid[place] | _UNMEASURED | {"error": None} | row
    result = Sweep(rows[place] for place in sorted(rows))
    result.axes, result.points = tuple(axes), len(grid)
    return result
