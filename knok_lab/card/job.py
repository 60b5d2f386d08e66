"""Does the work behind a card, and reports each step as it is done."""

import contextlib
import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from knok_lab.analysis.check import MEMORY_COPIES, check_results
from knok_lab.analysis.contest import largest_error
from knok_lab.analysis.shown_inputs import Plan, ShownInputs, build_inputs
from knok_lab.analysis.timing import time_compiled
from knok_lab.card.explorer import Explorer
from knok_lab.card.keeping import keep, keep_cheap_views
from knok_lab.compiler.targets import KINDS, Target
from knok_lab.ir.errors import ArgumentError, KnokError, no_reference
from knok_lab.ir.nodes import Function, unflatten
from knok_lab.ir.printer import format_head
from knok_lab.ir.types import Array
from knok_lab.runtime.instance import Instance
from knok_lab.runtime.timing import format_seconds, measure
from knok_lab.schedule.costs import estimated_seconds
from knok_lab.views.card import Card, Shown
from knok_lab.views.markup import preformatted
from knok_lab.views.phases import NATIVE_TIMELINE, OWN_STEPS, PLANNED_TIMELINE
from knok_lab.views.tensors import TensorView

_RUN_BUDGET, _LONGEST_REPEATED = 0.03, 2.0
_REFERENCE_BUDGET = 0.015
_CHECK_BUDGET = 0.5
_PREVIEW_SECONDS = 0.004  # estimated for compiled code; NumPy takes some times as long
_MOST_RESULTS, _MOST_LARGE_VIEWS = 100, 8


def _signature(function: Function, plan: Plan) -> str:
    sized = (
        replace(item.parameter.annotation, shape=value.type.shape)
        for item, value in zip(plan.inputs, function.parameters, strict=True)
    )
    parameters = ", ".join(
        f"{value.name}: {type}" for value, type in zip(function.parameters, sized, strict=True)
    )
    results = unflatten(function.layout, [value.type for value in function.results])
    return f"{function.name}({parameters}) → {results}"


def _shown(function: Function, results: list[Array], label: str = "") -> list[Shown]:
    shown: list[Shown] = []
    titled = zip(function.result_titles, function.results, results, strict=True)
    for title, value, array in itertools.islice(titled, _MOST_RESULTS):
        view = TensorView((array,), most=(2, 6, 8) if len(results) < 3 else (1, 4, 8))
        title += f" ({value.name})" if value.name and title.startswith("result") else ""
        if len(shown) < _MOST_LARGE_VIEWS:
            shown.append(Shown(label + title, view.summary, repr(view), view.html()))
        else:
            shown.append(
                Shown(label + title, view.summary, view.summary, preformatted(view.summary))
            )
    if (rest := len(results) - len(shown)) > 0:
        remark = f"{rest:,} more are not shown. Call the graph, or use -o, to get them all."
        shown.append(Shown("…", remark, remark, preformatted(remark)))
    return shown


def _returned(function: Function, results: list[Array]) -> Any:
    """What `-o` stores: the result or, if there is none, the written parameters' new values."""
    if function.layout is not None:
        return unflatten(function.layout, results)
    return results[0] if len(results) == 1 else tuple(results)


def _timed(call: Callable[[], list[Array]]) -> tuple[list[Array], float]:
    start = time.perf_counter()
    return call(), time.perf_counter() - start


@dataclass
class Job:
    instance: Instance
    plan: Plan
    trace_seconds: float
    runs: bool = True
    view: str = "graph"
    is_pictured: bool = True
    needs_result: bool = True  # if not, a target with no device here shows its code

    @cached_property
    def _inputs(self) -> ShownInputs:
        return ShownInputs(self.plan, self.instance)

    @cached_property
    def explorer(self) -> Explorer:
        spans = [item.parameter.span for item in self.plan.inputs]
        return Explorer(self.instance, spans, self._inputs.again)

    def arguments(self) -> list[Array]:
        return self._inputs.build()[0]

    def on(self, target: Target) -> Job:
        """The same job for another target, which must run on the very same inputs."""
        if self.runs and not target.obstacle and (change := self._inputs.change()):
            raise ArgumentError(
                f"cannot run on {target.name}: {change.removesuffix('.')}",
                f"Run the cell again, with --target {target.name}.",
            )
        job = replace(self, instance=replace(self.instance, target=target), needs_result=False)
        job._inputs = self._inputs
        return job

    def draw(self) -> Card:
        function, target = self.instance.function, self.instance.target.name
        targets = list(dict.fromkeys([*(() if self.instance.body.edited else KINDS), target]))
        signature = _signature(function, self.plan)
        card = Card(signature, target, format_head(function), "", targets, self.view)
        if self.instance.has_plan:
            card.timeline = NATIVE_TIMELINE if self.instance.is_native else PLANNED_TIMELINE
        elif not self.instance.has_reference:
            card.timeline = card.timeline[OWN_STEPS:]
        if self.is_pictured:
            card.svg = keep(card, self.explorer, "graph")["svg"]
        if self.runs and self.instance.target.obstacle and not self.needs_result:
            card.view = "assembly"
            card.notes.append(f"{self.instance.target.obstacle} The Assembly tab has its code.")
        card.steps.append(("trace", format_seconds(self.trace_seconds)))
        card.device = self.instance.target.device
        card.notes += filter(None, [self.instance.target.note])
        card.notes += [item.note for item in self.plan.inputs if item.note]
        card.notes += [
            f"{name} is {self.plan.sizes[name]} here. Choose another size with --dim {name}=32."
            for name in self.plan.guessed
        ]
        if self.runs and self.is_pictured and not self.instance.target.obstacle:
            self._preview(card)
        return card

    def complete(self, card: Card, update: Callable[[], None] = lambda: None) -> Any:
        """Fill in the card, and give the graph's result. A failure is marked on it and raised."""
        obstacle = self.instance.target.obstacle
        try:
            if self.runs:
                self.instance.require_memory("running", input_copies=2)
                self._inputs.remember()
            self._compile(card)
            result = None
            if self.runs and not obstacle:
                card.status = "running"
                if self.instance.program.binary.seconds > _RUN_BUDGET:
                    update()  # the browser's drawing would slow a short run that is being timed
                result = self._run(card)
            else:
                card.status = "compiled, cannot run here" if self.runs else "compiled, not run"
            if self.is_pictured:
                keep_cheap_views(card, self.explorer)
        except (KnokError, KeyboardInterrupt) as error:
            card.status = "failed" if isinstance(error, KnokError) else "interrupted"
            card.tone = "bad"
            raise
        finally:
            card.is_busy = False
        if self.runs and obstacle and self.needs_result:
            self.instance.load()  # which says what is missing
        return result

    def run_quietly(self) -> Any:
        self.instance.require_memory("running", input_copies=2)
        results = self.instance.run(build_inputs(self.plan, self.instance.flat)[0])
        return _returned(self.instance.function, results)

    def _preview(self, card: Card) -> None:
        """NumPy's result, to look at while the compiler works, if it comes quickly."""
        instance = self.instance
        if estimated_seconds(instance.function) > _PREVIEW_SECONDS:
            return
        with contextlib.suppress(KnokError):  # the real run reports it
            if not instance.program.is_cached:
                instance.require_memory("running", input_copies=2)
                results = instance.reference(self._inputs.build()[0])
                card.results = _shown(instance.function, results, "reference ")

    def _compile(self, card: Card) -> None:
        if self.instance.has_reference:
            rewrites = self.explorer.rewrites
            card.rewrites = [rewrite.heading for rewrite in rewrites]
            card.first_rewrite = next((n for n, x in enumerate(rewrites) if x.is_telling), 0)
        card.mlir = self.instance.program.text("input")
        compilation = self.instance.program.compilation
        if compilation.unfused:
            card.notes.append(
                f"IREE could not compile the graph as it first fused it, so "
                f"{len(compilation.unfused)} of its ops have kernels of their own."
            )
        cached = " (from the cache)" if compilation.was_cached else ""
        card.steps.append(("compile", format_seconds(compilation.seconds) + cached))

    def _run(self, card: Card) -> Any:
        instance = self.instance
        arguments, inputs = self._inputs.build()
        instance.load()
        pairs = zip(inputs, instance.function.parameters, strict=True)
        card.inputs = [(item.parameter.name, str(value.type), item.source) for item, value in pairs]
        results, first = _timed(lambda: instance.run(arguments))
        card.results = _shown(instance.function, results)
        # A first call also waits for its memory, and can take twice as long as the next.
        only_call = first if first > _LONGEST_REPEATED else None
        card.timing = time_compiled(instance, arguments, _RUN_BUDGET, only_call)
        card.notes += filter(None, [card.timing.warning])
        try:
            if not instance.has_reference:
                raise no_reference()
            instance.require_memory("checking", MEMORY_COPIES)
        except KnokError as error:
            card.status = "not checked"
            card.notes.append(f"Not checked: {error.message}.")
        else:
            with instance.baseline.weights_unpacked():
                self._check(card, arguments, results)
        return _returned(instance.function, results)

    def _check(self, card: Card, arguments: list[Array], results: list[Array]) -> None:
        assert card.timing is not None
        baseline = self.instance.baseline
        expected, first = _timed(lambda: baseline.reference(arguments))
        evaluated = measure(lambda: baseline.reference(arguments), _REFERENCE_BUDGET, first)
        card.timing = replace(card.timing, evaluated=evaluated)
        report = check_results(self.instance, arguments, expected, results, _CHECK_BUDGET)
        card.status, card.tone = report.verdict, "good" if report.passed else "bad"
        card.notes += report.details
        card.largest_error = largest_error(results, expected)
