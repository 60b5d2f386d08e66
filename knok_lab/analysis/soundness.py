"""Looks for inputs on which a user's rewrite rule changes a graph's result."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from knok_lab.analysis.comparison import Mismatch
from knok_lab.analysis.faults import Fault
from knok_lab.analysis.rounding import judge
from knok_lab.ir.errors import RangeError
from knok_lab.ir.nodes import Function
from knok_lab.ir.types import Array
from knok_lab.primitives.evaluator import evaluate
from knok_lab.transforms.optimizer import apply_rule
from knok_lab.transforms.rewriter import Rule, inline
from knok_lab.transforms.steps import Step, rule_name

_EDGES = {
    "float": (np.nan, np.inf, -np.inf, 0.0, -1.0, 1e4, -1e4, 1e-4),
    "int": (0, -1, 1, 7, -7),
    "bool": (False, True),
}


@dataclass(frozen=True)
class Flaw:
    title: str
    mismatch: Mismatch
    fault: Fault


def _trials(function: Function, given: Sequence[Array]) -> Iterator[tuple[str, list[Array]]]:
    """The given inputs; then each edge value in one input at a time, and in all at once."""
    yield "on these inputs", list(given)
    for kind, edges in _EDGES.items():
        places = [k for k, v in enumerate(function.parameters) if v.type.dtype.kind == kind]
        groups = [[place] for place in places] + ([places] if len(places) > 1 else [])
        for edge, group in itertools.product(edges, groups):
            arguments = [np.array(x) if place in group else x for place, x in enumerate(given)]
            for place in group:
                arguments[place].flat[::3] = np.array(edge).astype(arguments[place].dtype)
            names = " and ".join(str(function.parameters[place].name) for place in group)
            yield f"with {edge} in {names}", arguments


def first_unsound(function: Function, rules: Sequence[Rule], given: Sequence[Array]) -> Flaw | None:
    for rule in rules:
        steps: list[Step] = []
        before, function = inline(function), apply_rule(function, rule, steps)[0]
        fired = [step for step in steps if step.rule == rule_name(rule)]
        for title, arguments in _trials(before, given) if fired else ():
            try:
                expected, actual = evaluate(before, arguments), evaluate(function, arguments)
            except RangeError:
                continue
            masks = judge(before, arguments, expected, actual).wrong
            for got, wanted, wrong in zip(actual, expected, masks, strict=True):
                if wrong.any():
                    mismatch = Mismatch.of(got, wanted, wrong, wrong.size)
                    fault = Fault(f"use of {rule_name(rule)}", fired[0].removed[-1])
                    return Flaw(f"The rule {rule_name(rule)} is unsound {title}", mismatch, fault)
    return None
