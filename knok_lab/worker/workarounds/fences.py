"""Finds the values that IREE must not fuse with their readers.

IREE fuses a reduction or a product with a later op even when that op reads it in two ways, as
`s[:, None] - s` does. Each tile then sees only its own part of `s`, and the result is wrong.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from knok_lab.ir.nodes import Function, Node, Value
from knok_lab.ir.types import Shape
from knok_lab.primitives import PRIMITIVES

# For each axis of a value, the axis of an earlier result that it follows, or None.
type Axes = tuple[Hashable, ...]

_MOST_FOLLOWED = 8  # no kernel holds more reductions, and the walk stays linear
_LONGEST_CHAIN = 240


@dataclass(frozen=True)
class Step:
    """One op, of the IR or of imported MLIR.

    Each of `reads` is an operand, and a function from how that operand follows an earlier result
    to how this `result` does. The function gives None if a new kernel begins here.
    """

    result: Any
    shape: Shape
    reads: Sequence[tuple[Any, Callable[[Axes], Axes | None]]]
    reduces: bool


def scrambled(how: Hashable, shape: Shape, axes: Axes) -> Axes:
    """Axes that equal only those of a value that was moved about in the same way."""
    mark = hash((how, axes))
    return tuple((mark, axis) if size > 1 else None for axis, size in enumerate(shape))


def through_reshape(given: Shape, shape: Shape, axes: Axes) -> Axes:
    if [n for n in given if n > 1] != [n for n in shape if n > 1]:
        return scrambled(shape, shape, axes)
    kept = (axis for axis, size in zip(axes, given, strict=True) if size > 1)
    return tuple(next(kept) if size > 1 else None for size in shape)


def _through(node: Node, place: int, axes: Axes) -> Axes | None:
    """How the node's result reads what its operand at `place` reads by `axes`."""
    family, settings, shape = PRIMITIVES[node.op].family, node.attributes, node.type.shape
    if family == "elementwise":
        return axes
    if node.op == "transpose":
        return tuple(axes[axis] for axis in settings["axes"])
    if node.op == "broadcast":
        kept = iter(axes)
        return tuple(None if axis in settings["axes"] else next(kept) for axis in range(len(shape)))
    if node.op == "reshape":
        return through_reshape(node.operands[place].type.shape, shape, axes)
    if family == "reduction" and node.op != "cumsum":
        gone = settings["axes"]
        if any(axes[axis] is not None for axis in gone):
            return None
        return tuple(followed for axis, followed in enumerate(axes) if axis not in gone)
    # A product of one term is elementwise to IREE. A longer one starts a kernel.
    if node.op == "matmul" and node.operands[0].type.shape[-1] > 1:
        return None
    return scrambled((node.op, place, *settings.values()), shape, axes)


def sources_read_two_ways(steps: Iterable[Step]) -> list[Any]:
    found: dict[Any, None] = {}
    sources_of: dict[Any, dict[Any, Axes]] = {}
    for step in steps:
        sources = sources_of[step.result] = {}
        for operand, through in step.reads:
            for source, axes in sources_of.get(operand, {}).items():
                followed = None if source in found else through(axes)
                if followed is not None and sources.setdefault(source, followed) != followed:
                    found[source] = None
        if step.reduces:
            sources[step.result] = tuple(a if n > 1 else None for a, n in enumerate(step.shape))
        for source in list(sources)[:-_MOST_FOLLOWED]:
            found[source] = None
            del sources[source]
    return list(found)


def read_two_ways(function: Function) -> set[Value]:
    def step(node: Node) -> Step:
        reads = [(x, partial(_through, node, place)) for place, x in enumerate(node.operands)]
        reduces = PRIMITIVES[node.op].family in ("reduction", "linear")
        return Step(node.result, node.type.shape, reads, reduces)

    return set(sources_read_two_ways(step(n) for n in function.nodes if n.op in PRIMITIVES))


def chain_ends(function: Function) -> set[Value]:
    """Values that cut long chains short. IREE's time for one kernel grows with its square."""
    found = set()
    lengths: dict[Value, int] = {}
    for node in function.nodes:
        if node.op in PRIMITIVES and PRIMITIVES[node.op].family in ("elementwise", "movement"):
            length = 1 + max(lengths.get(operand, 0) for operand in node.operands)
            lengths[node.result] = length % _LONGEST_CHAIN
            if length == _LONGEST_CHAIN:
                found.add(node.result)
    return found


def transposed_products(function: Function) -> set[Value]:
    """IREE would have such a product write its columns as rows, at half the speed."""
    turned: set[Value] = set()
    for node in reversed(function.nodes):
        if node.op == "transpose" and node.attributes["axes"][-1] != len(node.type.shape) - 1:
            turned.add(node.operands[0])
        elif node.op in ("reshape", "transpose", "add", "multiply") and node.result in turned:
            turned.update(node.operands)
    return {node.result for node in function.nodes if node.op == "matmul" and node.result in turned}


def subtracts_a_maximum(node: Node, function: Function) -> bool:
    """From such a node IREE would find a softmax, and keep only the last of its five locations."""
    if node.op != "subtract":
        return False
    maker = function.maker_behind(node.operands[1], ("broadcast", "reshape"))
    return maker is not None and maker.op == "max"
