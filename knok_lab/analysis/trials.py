"""Ways to run the reference that show how far rounding can move a result."""

import math
from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from knok_lab.analysis.comparison import wide
from knok_lab.ir.nodes import Node
from knok_lab.ir.types import Array, DType, Shape, f16
from knok_lab.primitives import PRIMITIVES
from knok_lab.primitives.elementwise import TRANSCENDENTALS
from knok_lab.primitives.evaluator import Apply, apply_primitive
from knok_lab.primitives.linear import LONGEST_PLAIN_PRODUCT
from knok_lab.primitives.terms import summed_terms

_FULL_TRIALS, _GENTLE_TRIALS = 40, 12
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
    return np.tile(np.asarray(sizes, np.float32), 2)


def _noise(shape: Shape, generator: np.random.Generator) -> Array:
    start, count = int(generator.integers(_NOISE_PERIOD)), math.prod(shape)
    return np.resize(_noise_pool()[start : start + min(count, _NOISE_PERIOD)], shape)


def _nudged(
    generator: np.random.Generator, strength: float, node: Node, operands: list[Array]
) -> Array:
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
    if node.op in (*TRANSCENDENTALS, *_SUMS):  # a subnormal result has fewer digits
        least = np.finfo(dtype.working.dtype).smallest_subnormal
        size = np.where(result == 0, size, np.maximum(size, 2 * math.sqrt(terms) * least))
    nudge = np.where(np.isfinite(size), size, 0) * (strength * _noise(result.shape, generator))
    return np.asarray(np.where(nudge == 0, result, result + nudge), dtype.dtype)


def _flush(array: Array, dtype: DType) -> Array:
    if dtype.kind != "float" or dtype is f16:  # f16's subnormals are normal in f32
        return array
    is_tiny = np.abs(wide(array)) < np.finfo(dtype.working.dtype).tiny
    if not (is_tiny & (array != 0)).any():  # a copy in another layout would be summed otherwise
        return array
    return np.where(is_tiny, wide(array) * 0, wide(array)).astype(array.dtype)


def _product_underflows(node: Node, factors: Array) -> Array:
    """Where the product so far is subnormal at some point, and so stays 0 from there on."""
    axes = node.attributes["axes"]
    rows = np.moveaxis(wide(factors), axes, range(-len(axes), 0)).reshape(*node.type.shape, -1)
    return np.asarray((np.abs(np.cumprod(rows, -1)) < np.finfo(rows.dtype).tiny).any(-1))


def without_subnormals(node: Node, operands: list[Array]) -> Array:
    if PRIMITIVES[node.op].family in ("source", "movement") or node.op == "select":
        return apply_primitive(node, operands)
    flushed = [
        _flush(x, value.type.dtype) for x, value in zip(operands, node.operands, strict=True)
    ]
    result = apply_primitive(node, flushed)
    if node.op == "prod" and node.type.dtype.kind == "float" and flushed[0].size:
        result = np.where(_product_underflows(node, flushed[0]), result * 0, result)
    return _flush(result, node.type.dtype)


def without_residues(node: Node, operands: list[Array]) -> Array:
    """A sum that is tiny beside its terms becomes 0, which tells whether a result is near zero."""
    result, dtype = apply_primitive(node, operands), node.type.dtype
    if dtype.kind != "float" or node.op not in ("add", "subtract", *_SUMS):
        return result
    add_up = PRIMITIVES["add" if node.op == "subtract" else node.op].evaluate
    terms = add_up(*(np.abs(wide(x)) for x in operands), **node.attributes)
    # Many terms cancel in part by chance, so they must cancel further than two.
    share = dtype.eps ** (1 / 2 if node.op in _SUMS else 1 / 3)
    is_residue = np.abs(wide(result)) < share * terms
    return np.where(is_residue, np.zeros((), result.dtype), result)


def trials(may_flush: bool = True) -> Iterator[Apply]:
    """Trials come in mirrored pairs, so a value on the edge of a step is pushed over it."""
    for number in range(_FULL_TRIALS):
        yield partial(_nudged, np.random.default_rng(number // 2), (-1) ** number)
        if number == 1 and may_flush:
            yield without_subnormals
    # In 16 bits, a full nudge flips many roundings, which can carry a later value off its edge.
    for number in range(_GENTLE_TRIALS):
        strength = (-1) ** number / 4 ** (1 + number // 2 % 3)
        yield partial(_nudged, np.random.default_rng(number // 2), strength)
