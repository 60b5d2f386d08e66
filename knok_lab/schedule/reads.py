"""Which elements of its operands one element of a node's result is made from."""

from collections.abc import Callable
from typing import Protocol

from knok_lab.ir.nodes import Node
from knok_lab.schedule.indices import Index, flattened, weighted_sum

# These only choose elements. A reader can index straight through them.
VIEWS = ("reshape", "broadcast", "transpose", "reverse", "slice", "windows")
PRODUCTS = ("matmul", "conv")


class LoopMaker(Protocol):
    def reduce_over(self, length: int) -> Index: ...
    def row_given_by(self, node: Node, position: Index) -> Index: ...


# A rule takes the index of each of the result's axes, and gives the same for each operand.
Axes = list[Index]
Rule = Callable[[Node, Axes, LoopMaker], list[Axes]]


def _broadcast(node: Node, at: Axes, _: LoopMaker) -> list[Axes]:
    return [[index for axis, index in enumerate(at) if axis not in node.attributes["axes"]]]


def _transpose(node: Node, at: Axes, _: LoopMaker) -> list[Axes]:
    return [[at[node.attributes["axes"].index(axis)] for axis in range(len(at))]]


def _reverse(node: Node, at: Axes, _: LoopMaker) -> list[Axes]:
    mirrored = list(at)
    for axis in node.attributes["axes"]:
        mirrored[axis] = weighted_sum([(at[axis], -1)]).shifted(node.type.shape[axis] - 1)
    return [mirrored]


def in_window(node: Node, at: Axes) -> Axes:
    """Where an element of a slice lies in the whole. `node` is a `slice` or an `embed`."""
    axes = zip(at, node.attributes["starts"], node.attributes["steps"], strict=True)
    return [weighted_sum([(index, step)]).shifted(start) for index, start, step in axes]


def _pixel(node: Node, at: Axes, within: Axes) -> Axes:
    """The row and the column in an image, for those of the result and those in a window."""
    strides, gaps = node.attributes["strides"], node.attributes.get("dilations", (1, 1))
    return [weighted_sum([(at[1 + a], strides[a]), (within[a], gaps[a])]) for a in (0, 1)]


def _windows(node: Node, at: Axes, _: LoopMaker) -> list[Axes]:
    return [[at[0], *_pixel(node, at, at[4:]), at[3]]]


def _gather(node: Node, at: Axes, loops: LoopMaker) -> list[Axes]:
    first, shape = node.attributes["axis"], node.operands[1].type.shape
    last = first + len(shape)
    row = loops.row_given_by(node, flattened(at[first:last], shape))
    return [[*at[:first], row, *at[last:]], at[first:last]]


def _reduce(node: Node, at: Axes, loops: LoopMaker) -> list[Axes]:
    kept, axes = iter(at), node.attributes["axes"]
    sizes = enumerate(node.operands[0].type.shape)
    return [[loops.reduce_over(size) if axis in axes else next(kept) for axis, size in sizes]]


def _matmul(node: Node, at: Axes, loops: LoopMaker) -> list[Axes]:
    *batch, row, column = at
    term = loops.reduce_over(node.operands[0].type.shape[-1])
    return [[*batch, row, term], [*batch, term, column]]


def _conv(node: Node, at: Axes, loops: LoopMaker) -> list[Axes]:
    image, _, _, group, feature = at
    within = list(map(loops.reduce_over, node.operands[1].type.shape[:3]))
    return [[image, *_pixel(node, at, within), group, within[2]], [*within, group, feature]]


# A node that is not here reads each operand at the same position in memory.
READS: dict[str, Rule] = {
    "broadcast": _broadcast,
    "transpose": _transpose,
    "reverse": _reverse,
    "slice": lambda node, at, _: [in_window(node, at)],
    "windows": _windows,
    "gather": _gather,
    **dict.fromkeys(("sum", "prod", "max", "min"), _reduce),
    "matmul": _matmul,
    "conv": _conv,
}
