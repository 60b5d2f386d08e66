"""Compares the reference, the optimized graph and the compiled code."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from knok_lab.analysis.comparison import Mismatch, wide
from knok_lab.analysis.faults import Fault, Runner, first_non_finite, first_wrong
from knok_lab.analysis.precision import lost_precision
from knok_lab.analysis.rounding import Search, Verdict, judge
from knok_lab.analysis.soundness import first_unsound
from knok_lab.analysis.values import Values
from knok_lab.ir.nodes import Function
from knok_lab.ir.types import Array
from knok_lab.primitives.evaluator import evaluate
from knok_lab.runtime.instance import Instance
from knok_lab.transforms.optimizer import optimize
from knok_lab.transforms.steps import rule_name

MEMORY_COPIES = 8  # of the graph's peak: three sets of results, a trial, and its tolerances


@dataclass(repr=False)
class Report:
    name: str
    values: Values
    mismatches: dict[str, Mismatch] = field(default_factory=dict)  # by path and result
    faults: list[Fault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_finished: bool = True  # False if time ran out with differences still unexplained
    is_conclusive: bool = True  # False if the graph magnifies rounding until anything would pass

    @property
    def passed(self) -> bool:
        return self.is_conclusive and not self.mismatches

    def __bool__(self) -> bool:
        return self.passed

    def __getitem__(self, name: str) -> Array:
        return self.values[name]

    @property
    def verdict(self) -> str:
        if not self.mismatches:
            return "matches reference" if self.is_conclusive else "check inconclusive"
        return "differs from reference" if self.is_finished else "check unfinished"

    @property
    def details(self) -> list[str]:
        found = [f"{title}: {mismatch}" for title, mismatch in self.mismatches.items()]
        return [*found, *self.notes, *map(str, self.faults)]

    def __repr__(self) -> str:
        return "\n".join([f"{self.name}: {self.verdict}", *self.details])


def _is_finite(arrays: Sequence[Array]) -> bool:
    return all(np.isfinite(wide(array)).all() for array in arrays)


def check(instance: Instance, arguments: Sequence[Array]) -> Report:
    instance.require_memory("checking", MEMORY_COPIES)
    return check_results(
        instance, arguments, instance.baseline.reference(arguments), instance.run(arguments)
    )


def check_results(
    instance: Instance,
    arguments: Sequence[Array],
    expected: Sequence[Array],
    compiled: Sequence[Array],
    budget: float = math.inf,
) -> Report:
    """With a `budget` in seconds, the slower searches are left out once it is spent."""
    deadline = time.perf_counter() + budget
    function = instance.baseline.flat
    report = Report(function.name, Values(function, arguments))

    def run_optimized(part: Function) -> list[Array]:
        return evaluate(optimize(part, instance.rules).function, arguments)

    def run_compiled(part: Function) -> list[Array]:
        return replace(instance, function=part, written=None).run(arguments)

    paths: list[tuple[str, Sequence[Array], Runner]] = [("compiled", compiled, run_compiled)]
    if any(step.rule not in ("inline", "dead_code") for step in instance.optimized.steps):
        paths.insert(
            0, ("optimized", evaluate(instance.optimized.function, arguments), run_optimized)
        )
    for path, actual, run in paths:
        verdict = judge(function, arguments, expected, actual, deadline, not instance.is_native)
        for number, wrong in enumerate(verdict.wrong):
            if wrong.any():
                title = f"{path} {function.result_titles[number]}"
                report.mismatches[title] = Mismatch.of(
                    actual[number], expected[number], wrong, wrong.size
                )
        if verdict.flushed:
            report.notes.append("Some results differ because subnormal floats count as zero.")
        if not verdict.passed and verdict.hurried:
            report.is_finished = False
            report.notes.append(f"Rounding may explain this. {function.name}.check() will tell.")
        elif not (verdict.passed or report.faults or instance.body.edited):
            report.faults += filter(None, [first_wrong(function, arguments, run)])
        if verdict.passed and report.is_conclusive:
            _note_wide_tolerances(report, function, arguments, verdict)
    _test_rules(report, instance, arguments)
    _note_non_finite(report, function, arguments, expected, is_thorough=budget == math.inf)
    report.notes = list(dict.fromkeys(report.notes))
    return report


def _note_wide_tolerances(
    report: Report, function: Function, arguments: Sequence[Array], verdict: Verdict
) -> None:
    for title, result in zip(function.result_titles, verdict.comparisons, strict=True):
        if loss := lost_precision(function, arguments, result):
            report.is_conclusive = False
            report.faults.append(loss)
            report.notes.append(
                f"The {title} differs from NumPy's, but rounding alone can change it entirely, "
                "so a wrong one would pass too. Try f64, or inputs that are magnified less."
            )
            return
        if isinstance(result, Search):
            span = result.node.origin.span
            report.notes.append(
                f"{result.node.op}{f' at {span}' if span else ''} differs from NumPy's in "
                f"{result.differs.sum()} of {result.differs.size} places, each at a near tie."
            )


def _test_rules(report: Report, instance: Instance, arguments: Sequence[Array]) -> None:
    """A user's rule must also hold for values that the given inputs may not have."""
    for rule in instance.rules:
        steps = [step for step in instance.optimized.steps if step.rule == rule_name(rule)]
        if not steps:
            report.notes.append(f"The rule {rule_name(rule)} matched nothing.")
    if flaw := first_unsound(instance.baseline.function, instance.rules, arguments):
        report.mismatches[flaw.title] = flaw.mismatch
        report.faults = [flaw.fault]


def _note_non_finite(
    report: Report,
    function: Function,
    arguments: Sequence[Array],
    expected: Sequence[Array],
    is_thorough: bool,
) -> None:
    """A thorough search also finds an overflow that the result hides."""
    is_finite = _is_finite(expected)
    if not is_finite:
        kinds = "NaN" if any(np.isnan(wide(array)).any() for array in expected) else "infinity"
        report.notes.append(f"The result holds {kinds}, and so does NumPy's.")
        given = zip(function.parameters, arguments, strict=True)
        tainted = [value.name for value, array in given if not _is_finite([array])]
        report.notes += [f"The input {name} already holds NaN or infinity." for name in tainted]
    if is_thorough or not is_finite:
        report.faults += first_non_finite(function, arguments)
