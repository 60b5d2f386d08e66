"""Answers the card's questions about one job. `Answers` in document.ts lists them."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from typing import Any

from knok_lab.analysis.kernels import Kernels, Link
from knok_lab.analysis.op_values import OpValues
from knok_lab.analysis.ops import Ops, facts_of, shown_name
from knok_lab.analysis.provenance import Provenance
from knok_lab.compiler.passes import Pass, diff
from knok_lab.compiler.planned import PlannedProgram
from knok_lab.ir.errors import CompileError, KnokError, unknown_choice
from knok_lab.ir.locations import parse_location
from knok_lab.ir.nodes import Node
from knok_lab.ir.printer import listing
from knok_lab.ir.source import Span
from knok_lab.ir.types import Array
from knok_lab.runtime.instance import Instance
from knok_lab.views.kernels import kernels_document, memory_document
from knok_lab.views.painter import graph_picture
from knok_lab.views.pictures import code_picture, dataflow_picture
from knok_lab.views.plans import plan_text
from knok_lab.views.profiles import ExplainedProfile
from knok_lab.views.rewrites import Rewrite, rewrites_of
from knok_lab.views.sources import source_document
from knok_lab.views.tensors import TensorView

_LONGEST_LINE = 2000  # a late stage holds the whole binary on one line
_MOST_SHOWN_VALUES = 2


def _cut(line: str) -> str:
    return line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + " …"


def _text(rows: Iterable[tuple[str, Link]]) -> dict[str, Any]:
    lines, places = [], []
    numbers: dict[Link, int] = {}
    for line, link in rows:
        lines.append(_cut(line))
        places.append(numbers.setdefault(link, len(numbers)))
    links = [link.as_document() for link in numbers]
    return {"text": "\n".join(lines), "lines": places, "links": links}


def kernels_of(instance: Instance, ops: Ops) -> Kernels:
    earlier = () if instance.written else instance.optimized.lineages
    program = instance.program
    return Kernels(Provenance(ops, program, (*earlier, program.lineage)))


def ops_of(instance: Instance) -> Ops:
    """An optimized graph is shown as the optimizer left it."""
    return Ops(instance.optimized.function if instance.written else instance.function)


class Explorer:
    """`inputs` gives the arrays of the shown run, and a remark if they have changed since."""

    def __init__(
        self,
        instance: Instance,
        parameters: Sequence[Span | None],
        inputs: Callable[[], tuple[list[Array], str]],
    ) -> None:
        self.instance, self._parameters, self._inputs = instance, parameters, inputs
        self.ops = ops_of(instance)
        self._last_passes: tuple[str, list[Pass]] = "", []
        self.earlier_texts: dict[str, str] = {}  # from `whole_text`, at the cell's last run
        self._kept_values: tuple[OpValues, str] | None = None

    @cached_property
    def kernels(self) -> Kernels:
        return kernels_of(self.instance, self.ops)

    @cached_property
    def rewrites(self) -> list[Rewrite]:
        return rewrites_of(self.instance.baseline.function, self.instance.optimized)

    def answer(self, question: str) -> Any:
        kind, *details = question.split("/")
        answers: dict[str, Callable[..., Any]] = {
            "graph": lambda folds="": graph_picture(self.ops, folds.split(",")).as_document(),
            "source": lambda: source_document(self.ops, self._parameters),
            "op": lambda number: self._op(int(number)),
            "rewrite": lambda number: self.rewrites[int(number)].pictures(),
            "text": lambda stage: _text(self._rows(stage)),
            "picture": self._picture,
            "passes": self._pass_list,
            "diff": lambda stage, number: self._diff(str(self._passes(stage)[int(number)])),
            "kernels": lambda: kernels_document(self.kernels),
            "memory": self._memory,
            "profile": self._profile,
            "change": lambda kind: self._diff(
                diff(self.earlier_texts[kind], self.whole_text(kind))
            ),
        }
        if kind not in answers:
            raise unknown_choice("view", kind, answers)
        return answers[kind](*details)

    def whole_text(self, kind: str) -> str:
        """The "ir", the "plan" or the "mlir". Without a plan, the kernels' names stand in."""
        program = self.instance.program
        if kind == "ir":
            return "\n".join(line for line, _ in listing(self.ops.function))
        if kind == "mlir":
            return program.text("input")
        if isinstance(program, PlannedProgram):
            return plan_text(self.kernels, program.plan)
        return "\n".join(self.kernels.name([launch]) for launch in self.kernels.launches)

    def _values(self) -> tuple[OpValues, str]:
        self.instance.require_memory("evaluating", copies=2, input_copies=2)
        arguments, change = self._inputs()
        return OpValues(self.ops, arguments), change

    @contextlib.contextmanager
    def remembering_values(self) -> Iterator[None]:
        """While many ops are asked about. At other times a card holds no arrays."""
        with contextlib.suppress(KnokError):
            self._kept_values = self._values()
        try:
            yield
        finally:
            self._kept_values = None

    def _op(self, number: int) -> dict[str, Any]:
        node = self.ops.nodes.get(number)
        title = node.attributes.get("name", node.op) if node else "input"
        labels = self._labels(number, title)
        facts = facts_of([node], self.ops.path(number)) if node else []
        try:
            values, change = self._kept_values or self._values()
            arrays, remark = values.of(number)
        except KnokError as error:
            return {"title": title, "facts": facts, "values": [], "remark": error.message}
        views = (TensorView((array,), most=(1, 5, 6)) for array in arrays[:_MOST_SHOWN_VALUES])
        shown = [str(view.html()) for view in views]
        return {
            "title": title,
            "facts": facts,
            "values": shown,
            "labels": labels[: len(shown)],
            "remark": f"{remark} {change}".strip(),
        }

    def _labels(self, number: int, title: str) -> list[str]:
        """What each of the op's values is."""
        if (node := self.ops.nodes.get(number)) is None:
            return [f"Input {self.ops.function.parameters[number].name}"]
        names = [self.ops.variable(number), *map(shown_name, node.results[1:])]
        places = [f" {place}" for place in range(len(names))] if names[1:] else [""]
        return [
            f"Result{place} of {title}" + (f": {name}" if name else "")
            for place, name in zip(places, names, strict=True)
        ]

    def _link(self, location: str, *place: Any) -> Link:
        try:
            return self.kernels.link(parse_location(location), *place)
        except CompileError:  # no kernels are known
            return Link()

    def _of_nodes(self, nodes: Iterable[Node]) -> Link:
        return Link(frozenset().union(*map(self.kernels.provenance.of_node, nodes)))

    def _as_written(self, nodes: Iterable[Node]) -> Link:
        made = (self.ops.makers[value] for node in nodes for value in node.results[:1])
        return Link(frozenset(self.ops.covered(number for numbers in made for number in numbers)))

    def _rows(self, stage: str) -> Iterable[tuple[str, Link]]:
        if stage == "ir":
            return [(line, self._as_written(nodes)) for line, nodes in listing(self.ops.function)]
        program = self.instance.program
        if stage == "rewrites":
            return [(line, self._of_nodes(nodes)) for line, nodes in listing(program.function)]
        if stage == "assembly":
            link = cache(self.kernels.link_code)
            return [(line, link(*place)) for line, *place in program.code_lines()]
        described = program.describe(stage)
        links = [self._link(*place) for place in described["places"]]
        lines = described["text"].splitlines()
        return [(line, links[k]) for line, k in zip(lines, described["lines"], strict=True)]

    def _picture(self, stage: str) -> dict[str, Any]:
        if stage == "rewrites":
            ops = Ops(self.instance.program.function)

            def link(numbers: Iterable[int]) -> Link:
                return self._of_nodes(ops.nodes[n] for n in numbers if n in ops.nodes)

            picture = graph_picture(ops, by_node=True, link=link)
        elif stage == "ir":
            picture = graph_picture(self.ops, by_node=True)
        elif stage == "assembly":
            picture = code_picture(list(self._rows(stage)))
        else:
            picture = dataflow_picture(
                self.instance.program.describe(stage)["dataflow"], self._link
            )
        marks = {id: {"link": mark["link"]} for id, mark in picture.marks.items() if "link" in mark}
        return picture.as_document() | {"marks": marks}

    def _passes(self, stage: str) -> list[Pass]:
        last = self._last_passes
        if last[0] != stage:
            last = self._last_passes = stage, self.instance.program.passes(stage)
        return last[1]

    def _pass_list(self, stage: str) -> list[dict[str, Any]]:
        fields = "name", "flag", "subject", "added", "removed"
        link = cache(self._link)

        def changed(step: Pass) -> Link:
            """Shared code has the locations of one launch, so the others' ops are added."""
            whole = self.kernels.link_code("", step.kernel) if step.kernel else Link()
            if step.kernel:
                parts = [self.kernels.link_code(x, step.kernel) for x in step.locations]
            else:
                parts = list(map(link, step.locations))
            return functools.reduce(operator.or_, parts, Link()) if parts else whole

        return [
            {field: getattr(step, field) for field in fields}
            | {"link": changed(step).as_document()}
            for step in self._passes(stage)
        ]

    def _diff(self, text: str) -> str:
        return "\n".join(map(_cut, text.splitlines()))

    def _memory(self) -> dict[str, Any]:
        program = self.instance.program
        names = [value.name or "array" for value in program.function.parameters if value.type.size]
        return memory_document(self.kernels, program.compilation.report, names)

    def _profile(self) -> dict[str, Any]:
        self.instance.require_memory("profiling", input_copies=3)
        return ExplainedProfile.of(self.instance, self.kernels, self._inputs()[0]).as_document()
