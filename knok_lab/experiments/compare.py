"""Variants side by side."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from knok_lab.analysis.contest import Entry, contest, footprint, largest_error
from knok_lab.compiler.passes import diff
from knok_lab.graphs import Graph
from knok_lab.ir.errors import ArgumentError, without_library_frames
from knok_lab.ir.printer import UniqueNames
from knok_lab.ir.types import Array
from knok_lab.runtime.instance import Instance
from knok_lab.runtime.memory import format_bytes
from knok_lab.runtime.timing import Samples
from knok_lab.views.markup import facts, preformatted, tag, text_table

_SECONDS_EACH = 0.35
_LONGEST_SHOWN_DIFF = 20_000


@dataclass(frozen=True)
class Variant:
    """All but the first are measured against the first."""

    name: str
    timing: Samples
    speedup: float
    is_beyond_noise: bool
    kernels: int
    peak_bytes: int
    error: float  # the largest absolute difference from the reference
    diff: str  # of the IR or, where that is the same, of the MLIR

    @property
    def median(self) -> float:
        return self.timing.median


class Comparison(tuple[Variant, ...]):
    def _table(self) -> list[list[str]]:
        rows = [["", "time", "against the first", "kernels", "peak memory", "error"]]
        for variant in self:
            direction = "faster" if variant.speedup > 1 else "slower"
            pace = f"{max(variant.speedup, 1 / variant.speedup):.2f}× {direction}"
            verdict = (
                "" if variant is self[0] else pace if variant.is_beyond_noise else "within noise"
            )
            sizes = str(variant.kernels), format_bytes(variant.peak_bytes)
            rows.append(
                [variant.name, repr(variant.timing), verdict, *sizes, f"{variant.error:.2g}"]
            )
        return rows

    def __repr__(self) -> str:
        return text_table(self._table())

    def _repr_html_(self) -> str:
        diffs = (
            tag(
                "details",
                tag("summary", f"From {self[0].name} to {variant.name}"),
                preformatted(variant.diff[:_LONGEST_SHOWN_DIFF]),
            )
            for variant in self
            if variant.diff
        )
        return str(tag("div", facts(self._table()), *diffs))


def _names(graphs: Sequence[Graph]) -> list[str]:
    """Each graph's name, and what else tells it from the others."""
    traits = [(g.name, g.target, " ".join(g.flags)) for g in graphs]
    telling = [
        k for k, column in enumerate(zip(*traits, strict=True)) if not k or len(set(column)) > 1
    ]
    names = UniqueNames()
    return [names.take(" ".join(values[k] for k in telling).strip()) for values in traits]


def _entry(graph: Graph, shared: Sequence[Array], is_given: bool) -> tuple[Entry, bool]:
    """The graph with the shared inputs, in its own float types; or else with inputs of its own."""
    parameters = graph.definition.signature.parameters
    arrays = [
        x.astype(p.annotation.dtype.dtype) if p.annotation.dtype.kind == "float" else x
        for p, x in zip(parameters, shared, strict=False)
    ]
    try:
        return graph.with_inputs([*arrays, *shared[len(arrays) :]], {}), True
    except ArgumentError:
        if is_given:
            raise
        return graph.with_inputs((), {}), False


def _expected(instance: Instance, arrays: Sequence[Array]) -> list[Array]:
    """Imported MLIR has no reference, so its own result stands in."""
    return instance.baseline.reference(arrays) if instance.has_reference else instance.run(arrays)


def _difference(first: Entry, other: Entry) -> str:
    a, b = first[0], other[0]
    written = diff(str(a.function).partition("(")[2], str(b.function).partition("(")[2])
    if written or a.target.name != b.target.name:
        return written
    stage = b.body.edited.stage if b.body.edited else "flow"
    return diff(a.program.source(stage), b.program.source(stage))


@without_library_frames
def compare(*graphs: Graph, inputs: Sequence[Any] = (), **named: Graph) -> Comparison:
    """Time, kernels, memory and error of each graph, on the first one's inputs where they fit."""
    everyone = [*graphs, *named.values()]
    if len(everyone) < 2 or not all(isinstance(graph, Graph) for graph in everyone):
        raise ArgumentError("compare needs two or more graphs", "Give arrays as inputs=(x, w).")
    first = everyone[0].with_inputs(inputs, {})
    expected = _expected(*first)
    entries, errors = [], []
    for graph in everyone:
        (instance, arrays), is_shared = _entry(graph, first[1], len(inputs) > 0)
        results = instance.run(arrays)
        is_alike = is_shared and [x.shape for x in results] == [x.shape for x in expected]
        errors.append(largest_error(results, expected if is_alike else _expected(instance, arrays)))
        entries.append((instance, arrays))
    diffs = ["", *(_difference(first, entry) for entry in entries[1:])]
    rounds = contest(entries, _SECONDS_EACH)
    rows = zip([*_names(graphs), *named], rounds, entries, errors, diffs, strict=True)
    return Comparison(
        Variant(name, timed.whole, *timed.against(rounds[0]), *footprint(entry[0]), error, changes)
        for name, timed, entry, error, changes in rows
    )
