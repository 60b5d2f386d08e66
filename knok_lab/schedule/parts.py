"""Concatenations and pads, as tensors that are assembled from parts.

If one is stored, each part is written to its place. If not, the reader picks the part it is in.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from knok_lab.ir.nodes import Function, Node, Value
from knok_lab.ir.types import Shape, TensorType
from knok_lab.schedule.indices import Index

ASSEMBLE = "assemble"  # its attribute `corners` says where each operand begins in the result


class Part(NamedTuple):
    tensor: Value
    corner: tuple[int, ...]

    def indices(self, at: list[Index]) -> list[Index]:
        """Where in the part an element of the whole lies. That may be outside it."""
        return [index.shifted(-start) for index, start in zip(at, self.corner, strict=True)]


def parts_of(node: Node) -> list[Part]:
    return list(map(Part, node.operands, node.attributes["corners"], strict=True))


def choices_of(node: Node) -> list[Part]:
    """What a reader picks among. The first serves wherever no other lies, as a pad's fill does."""
    parts = parts_of(node)
    if node.attributes["is_pad"]:
        one_strip_of_border, *_, inside = parts
        return [one_strip_of_border, inside]
    return parts


def _assembling(node: Node, parts: list[Part], is_pad: bool) -> Node:
    settings = {"corners": tuple(part.corner for part in parts), "is_pad": is_pad}
    return replace(node, op=ASSEMBLE, operands=tuple(x.tensor for x in parts), attributes=settings)


def _concatenation(node: Node) -> list[Node]:
    axis, axes = node.attributes["axis"], range(len(node.type.shape))
    starts = accumulate((x.type.shape[axis] for x in node.operands[:-1]), initial=0)
    corners = (tuple(start * (other == axis) for other in axes) for start in starts)
    return [_assembling(node, list(map(Part, node.operands, corners, strict=True)), is_pad=False)]


def _border(whole: Shape, inner: Shape, starts: Shape) -> Iterator[tuple[Shape, Shape]]:
    """The corner and the shape of each strip around the inner box. No two overlap."""
    for axis, (size, length, start) in enumerate(zip(whole, inner, starts, strict=True)):
        for first, width in ((0, start), (start + length, size - start - length)):
            if width:
                corner = (*starts[:axis], first, *[0] * len(whole[axis + 1 :]))
                yield corner, (*inner[:axis], width, *whole[axis + 1 :])


def _pad(node: Node, fill: Node) -> list[Node]:
    """`fill` makes the canvas. Only its strips around the padded tensor are needed."""
    inner = Part(node.operands[1], node.attributes["starts"])
    strips, parts = [], []
    for corner, shape in _border(node.type.shape, inner.tensor.type.shape, inner.corner):
        parts.append(Part(Value(TensorType(node.type.dtype, shape)), corner))
        strips.append(replace(fill, results=(parts[-1].tensor,)))
    return [*strips, _assembling(node, [*parts, inner], is_pad=bool(parts))]


def _is_one_number(node: Node) -> bool:
    return node.op == "constant" or (node.op == "broadcast" and not node.operands[0].type.shape)


def assembled(function: Function) -> dict[Node, list[Node]]:
    """The nodes that replace each concatenation and each pad."""
    new_nodes = {}
    for node in function.nodes:
        if node.op == "concat":
            new_nodes[node] = _concatenation(node)
        elif node.op == "embed" and set(node.attributes["steps"]) <= {1}:
            canvas = function.producers.get(node.operands[0])
            if canvas and _is_one_number(canvas):
                new_nodes[node] = _pad(node, canvas)
    return new_nodes
