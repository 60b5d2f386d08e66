"""Einstein summation, as diagonals, sums and batched matrix products."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from knok_lab.ir.errors import ShapeError
from knok_lab.language.operands import Operand, cast, reshaped, tensors, transposed, widened
from knok_lab.language.ops.linalg import diagonal, product, total
from knok_lab.language.public_ops import composite
from knok_lab.language.tensor import Tensor

_Term = tuple[Tensor, list[str]]  # a tensor and the label of each axis
_SUBSCRIPT = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")


def _labels(subscript: str, dots: int) -> list[str]:
    """The subscript's labels. The axes under `...` are numbered from the right."""
    parts = _SUBSCRIPT.fullmatch(subscript)
    if not parts:
        raise ShapeError(f"cannot read the subscript {subscript!r}", "Use letters and one '...'.")
    return [*parts[1], *(map(str, range(dots, 0, -1)) if parts[2] else ()), *parts[3]]


def _parse(subscripts: str, operands: Sequence[Tensor]) -> tuple[list[_Term], list[str]]:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(operands):
        raise ShapeError(
            f"{subscripts!r} has {inputs.count(',') + 1} subscripts for {len(operands)} operands"
        )
    terms = []
    for subscript, x in zip(inputs.split(","), operands, strict=True):
        labels = _labels(subscript, x.ndim - len(subscript.replace(".", "")))
        if len(labels) != x.ndim:
            raise ShapeError(f"{subscript!r} does not fit {x.type}", "Give one letter per axis.")
        terms.append((x, labels))
    uses = Counter(label for _, labels in terms for label in labels)
    dots = sum(label.isdigit() for label in uses)
    if not arrow:
        output = "..." + "".join(sorted(k for k, n in uses.items() if n == 1 and k.isalpha()))
    wanted = _labels(output, dots)
    if len(set(wanted)) != len(wanted) or set(wanted) - set(uses) or (dots and "." not in output):
        raise ShapeError(
            f"cannot make the output {output!r}",
            "Use each of the operands' letters at most once, and keep their '...'.",
        )
    return terms, wanted


def _sizes(terms: Iterable[_Term]) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for x, labels in terms:
        lengths = dict(zip(labels, x.shape, strict=True))
        for label, size in zip(labels, x.shape, strict=True):
            known = sizes.get(label, 1)
            if lengths[label] != size or 1 != known != size != 1:
                other = lengths[label] if lengths[label] != size else known
                name = repr(label) if label.isalpha() else "an axis under '...'"
                raise ShapeError(f"{name} has size {size} in {x.type}, but {other} elsewhere")
            sizes[label] = size if known == 1 else known
    return sizes


def _tidy(term: _Term, needed: set[str], sizes: dict[str, int]) -> _Term:
    """The term without repeated labels, axes that only broadcast, and axes nobody else needs."""
    x, labels = term
    for label, count in Counter(labels).items():
        for _ in range(count - 1):
            first = labels.index(label)
            second = labels.index(label, first + 1)
            x = diagonal(x, 0, first, second)
            labels = [k for i, k in enumerate(labels) if i not in (first, second)] + [label]
    labels = [label for label, size in zip(labels, x.shape, strict=True) if size == sizes[label]]
    x = reshaped(x, (sizes[label] for label in labels))
    x = total(x, [axis for axis, label in enumerate(labels) if label not in needed])
    return x, [label for label in labels if label in needed]


def _contract(left: _Term, right: _Term, needed: set[str], sizes: dict[str, int]) -> _Term:
    left, right = (
        _tidy(left, needed | set(right[1]), sizes),
        _tidy(right, needed | set(left[1]), sizes),
    )
    shared = [label for label in left[1] if label in right[1]]
    batch = [label for label in shared if label in needed]
    summed = [label for label in shared if label not in needed]
    rows, columns = ([k for k in term[1] if k not in shared] for term in (left, right))

    def arranged(term: _Term, *groups: list[str]) -> Tensor:
        ordered = transposed(term[0], (term[1].index(k) for group in groups for k in group))
        return reshaped(ordered, (math.prod(sizes[k] for k in group) for group in groups))

    lead = [batch] if batch else []
    first, second = arranged(left, *lead, rows, summed), arranged(right, *lead, summed, columns)
    result = product(first, second) if summed else first * second
    labels = batch + rows + columns
    return reshaped(result, (sizes[label] for label in labels)), labels


@composite
def einsum(subscripts: str, *operands: Operand, optimize: Any = True) -> Tensor:
    """Einstein summation. Of many operands, the pair with the smallest product goes first."""
    given = tensors(*operands)
    terms, wanted = _parse(subscripts, list(map(widened, given)))
    sizes = _sizes(terms)

    def needed_beyond(*places: int) -> set[str]:
        return set(wanted).union(*(term[1] for i, term in enumerate(terms) if i not in places))

    def result_size(pair: tuple[int, int]) -> int:
        kept = needed_beyond(*pair) & {*terms[pair[0]][1], *terms[pair[1]][1]}
        return math.prod(sizes[label] for label in kept)

    while len(terms) > 1:
        first, second = min(itertools.combinations(range(len(terms)), 2), key=result_size)
        merged = _contract(terms[first], terms[second], needed_beyond(first, second), sizes)
        terms = [term for i, term in enumerate(terms) if i not in (first, second)] + [merged]
    x, labels = _tidy(terms[0], set(wanted), sizes)
    return cast(transposed(x, map(labels.index, wanted)), given[0].dtype)
