"""Decides whether rounding explains a difference from the reference.

The reference is run again with each op's result nudged by a generous multiple of the error that
its type and its number of terms allow. How far an output moves is its tolerance. So the tolerance
is wide where the graph is sensitive (cancellation, a near tie in `argmax`) and narrow elsewhere.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from knok_lab.analysis.comparison import agree, distance, wide
from knok_lab.ir.errors import RangeError
from knok_lab.ir.nodes import Function, Node
from knok_lab.ir.types import Array, DType, Shape, f16
from knok_lab.primitives import PRIMITIVES
from knok_lab.primitives.elementwise import TRANSCENDENTALS
from knok_lab.primitives.evaluator import Apply, apply_primitive, evaluate
from knok_lab.primitives.linear import LONGEST_PLAIN_PRODUCT
from knok_lab.primitives.terms import summed_terms

_MOST_TRIALS = 40
_MARGIN = 2
# Nudges, in units of the working type's epsilon.
_NUDGES = dict.fromkeys(("add", "subtract", "multiply", "divide", "sqrt"), 4)
_NUDGES |= dict.fromkeys(TRANSCENDENTALS, 16)
_SUM_NUDGE = 4
_SUMS = ("sum", "cumsum", "matmul", "conv", "scatter")
_NOISE_PERIOD = 65_537


@cache
def _noise_pool() -> Array:
    generator = np.random.default_rng(0)
    sizes = generator.uniform(0.5, 1, _NOISE_PERIOD) * generator.choice((-1, 1), _NOISE_PERIOD)
    return np.tile(sizes.astype(np.float32), 2)


def _noise(shape: Shape, generator: np.random.Generator) -> Array:
    start, count = int(generator.integers(_NOISE_PERIOD)), math.prod(shape)
    return np.resize(_noise_pool()[start : start + min(count, _NOISE_PERIOD)], shape)


def _nudged(generator: np.random.Generator, sign: int, node: Node, operands: list[Array]) -> Array:
    dtype, terms = node.type.dtype, summed_terms(node)
    rounds = node.op in _NUDGES or (terms > 1 and node.op in (*_SUMS, "prod"))
    if dtype.kind != "float" or not rounds:
        return apply_primitive(node, operands)
    compute = partial(PRIMITIVES[node.op].evaluate, **node.attributes)
    operands = list(map(wide, operands))
    result = np.asarray(compute(*operands))
    if node.op in _SUMS:
        # Terms that cancel leave errors of their own size. Terms that agree leave a running
        # total's error at each step, and no plain sum in compiled code has more steps than this.
        steps = math.sqrt(min(terms, LONGEST_PLAIN_PRODUCT))
        scale = _SUM_NUDGE * dtype.working.eps
        size = scale * compute(*map(np.abs, operands)) + scale * steps * np.abs(result)
    else:
        size = _NUDGES.get(node.op, terms) * dtype.working.eps * np.abs(result)
    nudge = np.where(np.isfinite(size), size, 0) * (sign * _noise(result.shape, generator))
    return np.asarray(np.where(nudge == 0, result, result + nudge), dtype.dtype)


def _flush(array: Array, dtype: DType) -> Array:
    if dtype.kind != "float" or dtype is f16:  # f16's subnormals are normal in f32
        return array
    is_tiny = np.abs(wide(array)) < np.finfo(dtype.working.dtype).tiny
    if not (is_tiny & (array != 0)).any():  # a copy in another layout would be summed otherwise
        return array
    return np.where(is_tiny, wide(array) * 0, wide(array)).astype(array.dtype)


def _without_subnormals(node: Node, operands: list[Array]) -> Array:
    if PRIMITIVES[node.op].family in ("source", "movement") or node.op == "select":
        return apply_primitive(node, operands)
    flushed = [
        _flush(x, value.type.dtype) for x, value in zip(operands, node.operands, strict=True)
    ]
    return _flush(apply_primitive(node, flushed), node.type.dtype)


def _trials() -> Iterator[Apply]:
    """Trials come in mirrored pairs, so a value on the edge of a step is pushed over it."""
    for number in range(_MOST_TRIALS):
        yield partial(_nudged, np.random.default_rng(number // 2), (-1) ** number)
        if number == 1:
            yield _without_subnormals


@dataclass
class Verdict:
    wrong: list[Array]  # for each result, the elements that nothing explains
    flushed: bool = False  # subnormals explained some
    hurried: bool = False  # time ran out, so quiet elements were given the typical tolerance

    @property
    def passed(self) -> bool:
        return not any(mask.any() for mask in self.wrong)


def _last_place(expected: Array, dtype: DType) -> Array:
    if dtype.kind != "float":
        return np.zeros((), np.float64)
    floor = float(np.finfo(np.float16).smallest_subnormal) if dtype is f16 else 0
    sizes = np.nan_to_num(np.abs(wide(expected)), posinf=0)
    return np.asarray(sizes * (dtype.eps if dtype.is_half else 4 * dtype.eps) + floor)


def judge(
    function: Function,
    arguments: Sequence[Array],
    expected: Sequence[Array],
    actual: Sequence[Array],
    deadline: float = math.inf,
) -> Verdict:
    """Trials run only while some element is unexplained, so most graphs need one or two."""
    dtypes = [value.type.dtype for value in function.results]
    slack = list(map(_last_place, expected, dtypes))
    spreads = [np.zeros(()) for _ in expected]
    verdict = Verdict([~agree(*triple) for triple in zip(actual, expected, slack, strict=True)])
    for trial in _trials():
        if verdict.passed:
            break
        try:
            outcomes = evaluate(function, arguments, trial)
        except RangeError:  # the nudge moved an index
            continue
        for k, outcome in enumerate(outcomes):
            moved = np.nan_to_num(distance(outcome, expected[k]), posinf=0)
            spreads[k] = np.maximum(spreads[k], moved * (_MARGIN if dtypes[k].eps else 1))
            explained = agree(actual[k], expected[k], slack[k] + spreads[k])
            if not explained.all():
                explained = explained | agree(actual[k], outcome, slack[k])
            if trial is _without_subnormals and (verdict.wrong[k] & explained).any():
                verdict.flushed = True
            verdict.wrong[k] = verdict.wrong[k] & ~explained
        if not verdict.passed and time.perf_counter() > deadline:
            verdict.hurried = True
            for k, spread in enumerate(spreads):
                typical = np.median(spread) if spread.size else 0
                verdict.wrong[k] &= ~agree(actual[k], expected[k], slack[k] + typical)
            break
    return verdict
