"""Decides whether rounding explains a difference from the reference.

The reference is run again with each op's result nudged by a generous multiple of the error that
its type and its number of terms allow. How far an output moves is its tolerance. So the tolerance
is wide where the graph is sensitive, as after a cancellation, and narrow elsewhere.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from knok_lab.analysis.comparison import agree, distance, wide
from knok_lab.analysis.trials import trials, without_subnormals
from knok_lab.ir.errors import RangeError
from knok_lab.ir.nodes import Function, Node, Value
from knok_lab.ir.types import Array, DType
from knok_lab.primitives.evaluator import evaluate

_MARGIN = 2


def _last_place(expected: Array, dtype: DType) -> Array:
    if dtype.kind != "float":
        return np.zeros((), np.float64)
    floor = float(np.spacing(dtype.dtype.type(0)))  # the smallest subnormal number
    sizes = np.nan_to_num(np.abs(wide(expected)), posinf=0)
    return np.asarray(sizes * (dtype.eps if dtype.is_half else 4 * dtype.eps) + floor)


def _moved(outcome: Array, expected: Array) -> Array:
    return np.asarray(np.nan_to_num(distance(outcome, expected), posinf=0))


class Comparison:
    """One result beside the reference's, and what the trials so far allow it."""

    def __init__(self, value: Value, actual: Array, expected: Array) -> None:
        self.value, self.actual, self.expected = value, actual, expected
        self.watched = [value]  # what each trial must give
        self._slack = _last_place(expected, value.type.dtype)
        self._spread: Array = np.zeros(())
        self.differs = ~agree(actual, expected, self._slack)
        self.wrong = self.differs  # the elements that nothing explains
        self.reproduced = np.zeros(actual.shape, bool)  # some trial gave that very number

    @property
    def tolerance(self) -> Array:
        return np.asarray(self._slack + self._spread)

    def _allowed_after(self, outcomes: Sequence[Array]) -> Array:
        margin = _MARGIN if self.value.type.dtype.kind == "float" else 1
        self._spread = np.maximum(self._spread, _moved(outcomes[0], self.expected) * margin)
        return agree(self.actual, self.expected, self.tolerance)

    def learn(self, outcomes: Sequence[Array]) -> bool:
        """Takes one trial's `watched` values, and tells whether they explained anything more."""
        self.reproduced |= agree(self.actual, outcomes[0], self._slack)
        explained = self.wrong & (self._allowed_after(outcomes) | self.reproduced)
        self.wrong = self.wrong & ~explained
        return bool(explained.any())

    def allow_typical(self) -> None:
        """Gives the elements that have hardly moved so far the tolerance of a typical one."""
        self._spread = np.maximum(self._spread, np.median(self._spread) if self.actual.size else 0)
        self.wrong = self.wrong & ~agree(self.actual, self.expected, self.tolerance)


class Search(Comparison):
    """The result of an `argmax` or `argmin`. Another position is right only at a near tie."""

    def __init__(
        self, value: Value, actual: Array, expected: Array, node: Node, scores: Array
    ) -> None:
        super().__init__(value, actual, expected)
        self.node, self._scores = node, scores
        self.watched.append(node.operands[0])
        self._score_spread: Array = np.zeros(scores.shape)

    def _at(self, array: Array, positions: Array) -> Array:
        axis = self.node.attributes["axis"]
        positions = np.expand_dims(positions.reshape(self.node.type.shape), axis)
        found = np.take_along_axis(array, positions.clip(0, array.shape[axis] - 1), axis)
        return found.reshape(self.actual.shape)

    @cached_property
    def _gap(self) -> Array:
        """Between the best score and the one that was chosen."""
        count = self._scores.shape[self.node.attributes["axis"]]
        gap = distance(self._at(self._scores, self.actual), self._at(self._scores, self.expected))
        return np.where((self.actual >= 0) & (self.actual < count), gap, np.inf)

    def _allowed_after(self, outcomes: Sequence[Array]) -> Array:
        spread = np.maximum(self._score_spread, _moved(outcomes[1], self._scores) * _MARGIN)
        self._score_spread = spread
        return self._gap < self._at(spread, self.actual) + self._at(spread, self.expected)


def _search_behind(function: Function, value: Value) -> Node | None:
    """The `argmax` or `argmin` of floats whose positions `value` holds, if there is one."""
    node = function.producers.get(value)
    while node and node.op in ("reshape", "convert") and node.type.dtype.name in ("i32", "i64"):
        node = function.producers.get(node.operands[0])
    is_search = node and node.op in ("argmax", "argmin")
    return node if node and is_search and node.operands[0].type.dtype.kind == "float" else None


@dataclass
class Verdict:
    comparisons: list[Comparison] = field(default_factory=list)  # one for each result
    flushed: bool = False  # subnormals explained some
    hurried: bool = False  # time ran out, so quiet elements were given the typical tolerance

    @property
    def wrong(self) -> list[Array]:
        return [comparison.wrong for comparison in self.comparisons]

    @property
    def passed(self) -> bool:
        return not any(mask.any() for mask in self.wrong)


def judge(
    function: Function,
    arguments: Sequence[Array],
    expected: Sequence[Array],
    actual: Sequence[Array],
    deadline: float = math.inf,
    may_flush: bool = True,
) -> Verdict:
    """Trials run only while some element is unexplained, so most graphs need one or two.

    `may_flush` says whether `actual` comes from a runtime that counts subnormal floats as zero.
    """
    verdict = Verdict()
    for value, got, wanted in zip(function.results, actual, expected, strict=True):
        comparison = Comparison(value, got, wanted)
        if comparison.wrong.any() and (node := _search_behind(function, value)):
            (scores,) = evaluate(function.returning(node.operands), arguments)
            comparison = Search(value, got, wanted, node, scores)
        verdict.comparisons.append(comparison)
    watched = function.returning([v for each in verdict.comparisons for v in each.watched])
    for trial in trials(may_flush):
        if verdict.passed:
            break
        try:
            outcomes = iter(evaluate(watched, arguments, trial))
        except RangeError:  # the nudge moved an index
            continue
        for comparison in verdict.comparisons:
            has_helped = comparison.learn([next(outcomes) for _ in comparison.watched])
            verdict.flushed |= has_helped and trial is without_subnormals
        if not verdict.passed and time.perf_counter() > deadline:
            verdict.hurried = True
            for comparison in verdict.comparisons:
                comparison.allow_typical()
            break
    return verdict
