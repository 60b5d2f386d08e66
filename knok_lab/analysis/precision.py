"""Finds out whether a graph magnifies its rounding errors until a check can prove nothing."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from knok_lab.analysis.comparison import distance
from knok_lab.analysis.faults import Fault
from knok_lab.analysis.rounding import Comparison
from knok_lab.analysis.trials import trials, without_residues
from knok_lab.ir.errors import RangeError
from knok_lab.ir.nodes import Function, Node
from knok_lab.ir.types import Array
from knok_lab.primitives.evaluator import Apply, apply_primitive, evaluate

_SMALLEST_SHARE = 0.1  # of a result's typical element, below which an element is near zero
_CLEANED_SHARE = 0.02  # small, or else a chaotic result would often shrink that far by chance
_SAMPLED_ELEMENTS = 64
_MOST_SAMPLED_STEPS = 100_000


def _typical_size(array: Array) -> float:
    sizes = np.abs(array[np.isfinite(array)])
    return float(sizes.mean()) if sizes.size else 0.0


def _is_residue(function: Function, arguments: Sequence[Array], size: Array) -> Array:
    """The elements of the result that are only what some cancellation left over."""

    def in_last_op(node: Node, operands: list[Array]) -> Array:
        return (without_residues if node is function.nodes[-1] else apply_primitive)(node, operands)

    found = np.zeros(size.shape, bool)
    for apply in (without_residues, in_last_op):
        with contextlib.suppress(RangeError):
            (cleaned,) = evaluate(function, arguments, apply)
            found |= np.abs(cleaned.astype(np.float64)) < _CLEANED_SHARE * size
    return found


def _negation_passes(function: Function, arguments: Sequence[Array], result: Comparison) -> bool:
    """Whether some element that is far from zero would also pass with the other sign."""
    if not (result.differs & (result.tolerance >= 2 * np.abs(result.expected))).any():
        return False
    actual, expected = result.actual.astype(np.float64), result.expected.astype(np.float64)
    size = np.abs(expected)
    doubtful = (result.tolerance >= 2 * size) & (size > _SMALLEST_SHARE * _typical_size(size))
    # Half of the digits do not agree by chance, and nor does a step, as of `floor`.
    doubtful &= distance(actual, expected) > math.sqrt(result.value.type.dtype.eps) * size
    doubtful &= ~(result.reproduced & (np.sign(actual) != -np.sign(expected)))
    return bool(doubtful.any() and (doubtful & ~_is_residue(function, arguments, size)).any())


def _samples(
    function: Function, arguments: Sequence[Array], apply: Apply
) -> list[tuple[Node, Array]]:
    """A few elements of each float value, in the order in which they are computed."""
    samples: list[tuple[Node, Array]] = []

    def watch(node: Node, operands: list[Array]) -> Array:
        result = apply(node, operands)
        if node.type.dtype.kind == "float" and operands and len(samples) < _MOST_SAMPLED_STEPS:
            stride = result.size // _SAMPLED_ELEMENTS | 1
            samples.append((node, result.flat[::stride].astype(np.float64)))
        return result

    with contextlib.suppress(RangeError):
        evaluate(function, arguments, watch)
    return samples


@dataclass(frozen=True)
class Loss(Fault):
    turn: int  # how often the graph had come to that place by then

    def __str__(self) -> str:
        turns = f"\nThat is on pass {self.turn} through this line." if self.turn > 1 else ""
        return super().__str__() + turns


def _first_loss(function: Function, arguments: Sequence[Array]) -> Loss | None:
    """The first value that is not near zero, and whose error is about as large as itself."""
    runs = (
        _samples(function, arguments, apply)
        for apply in (apply_primitive, next(trials()), without_residues)
    )
    passed: list[Node] = []
    for (node, exact), (same, nudged), (also_same, cleaned) in zip(*runs, strict=False):
        if not (node is same is also_same):  # they took different branches
            break
        passed.append(node)
        size = _typical_size(exact)
        if min(_typical_size(distance(nudged, exact)), _typical_size(cleaned)) > size / 4 > 0:
            turn = sum((n.op, n.origin.path) == (node.op, node.origin.path) for n in passed)
            return Loss("loss of all precision", node, turn)
    return None


def lost_precision(
    function: Function, arguments: Sequence[Array], result: Comparison
) -> Loss | None:
    """Where precision was lost, if `result` passed only because almost anything would."""
    if result.wrong.any() or not result.differs.any():
        return None
    part = function.returning([result.value])
    with np.errstate(all="ignore"):
        if result.value.type.dtype.kind != "float":
            return _first_loss(part, arguments)
        if not _negation_passes(part, arguments, result):
            return None
        return _first_loss(part, arguments) or Loss("loss of all precision", part.nodes[-1], 1)
