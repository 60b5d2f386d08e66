"""Keeps the memory of attention's gradient linear in the length.

A gradient keeps what the forward pass made, and attention makes a score for each query and key. But
the gradient of a loop computes its body again. So a large attention becomes a loop over blocks of
queries. However it is written, it is `f(a @ b) @ c`, where `f` works row by row and has a softmax.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from knok_lab.language.operands import reshaped
from knok_lab.language.ops.control import emit_scan
from knok_lab.language.ops.shapes import moveaxis, replaced, sliced
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import bind, current
from knok_lab.primitives import PRIMITIVES

_MOST_KEPT_BYTES = 2**26  # of scores
_BLOCK_BYTES = 2**22
_FEWEST_ROWS, _FEWEST_BLOCKS = 64, 4
_MOST_NODES = 100


class _Rows(NamedTuple):
    """A tensor, and its axis that runs over the queries: once, or once for each head."""

    tensor: Tensor
    axis: int

    @property
    def key(self) -> tuple[object, int]:
        return self.tensor.value, self.axis


def _axes_of_operands(x: Tensor, axis: int, queries: int) -> list[int | None] | None:
    """Where the rows lie in each operand, or None for one that all rows read whole.

    None if one row of `x` does not come from one row of its operands.
    """
    if x.op == "constant" or (x.op in PRIMITIVES and PRIMITIVES[x.op].family == "elementwise"):
        return [axis] * len(x.operands)
    if x.op == "matmul" and axis == x.ndim - 2:
        return [axis, None]
    if x.op == "broadcast":
        kept = [other for other in range(x.ndim) if other not in x.attributes["axes"]]
        return [kept.index(axis) if axis in kept else None]
    if x.op in ("sum", "max", "min"):
        kept = [other for other in range(x.operands[0].ndim) if other not in x.attributes["axes"]]
        return [kept[axis]]
    if x.op == "reshape":
        shape, stride = x.operands[0].shape, math.prod(x.shape[axis + 1 :])
        long_enough = (old for old, size in enumerate(shape) if size % queries == 0)
        same = [old for old in long_enough if math.prod(shape[old + 1 :]) == stride]
        return [same[0]] if same else None
    return None


class _Region:
    """The nodes behind a product that work row by row, as far back as the product before it."""

    def __init__(self, product: Tensor, queries: int) -> None:
        self.root, self._queries = _Rows(product, product.ndim - 2), queries
        self.steps: dict[object, tuple[_Rows, list[int | None]]] = {}  # operands first
        self.inputs: dict[object, _Rows] = {}
        self._budget = _MOST_NODES
        self._take_in(self.root, [self.root.axis, None])

    def _take_in(self, rows: _Rows, axes: list[int | None]) -> None:
        for operand, axis in zip(rows.tensor.operands, axes, strict=True):
            if axis is None:
                continue
            if rows.tensor.op == "matmul" and rows is not self.root:
                self.inputs[_Rows(operand, axis).key] = _Rows(operand, axis)  # the queries
            else:
                self._visit(_Rows(operand, axis))
        self.steps[rows.key] = rows, axes

    def _visit(self, rows: _Rows) -> None:
        if rows.key in self.steps or rows.key in self.inputs:
            return
        self._budget -= 1
        axes = _axes_of_operands(*rows, self._queries) if self._budget > 0 else None
        if axes is None:
            self.inputs[rows.key] = rows
        else:
            self._take_in(rows, axes)

    @property
    def is_attention(self) -> bool:
        ops = [rows.tensor.op for rows, _ in self.steps.values()]
        return "exp" in ops and "sum" in ops and ops.count("matmul") > 1

    def computed(self, inputs: list[Tensor], count: int) -> Tensor:
        """The product's rows, from `count` rows of each input."""
        trace, made = current(), dict(zip(self.inputs, inputs, strict=True))
        for key, ((old, axis), axes) in self.steps.items():
            assert old.node is not None
            pairs = zip(old.operands, axes, strict=True)
            operands = [x if at is None else made[x.value, at] for x, at in pairs]
            size = old.shape[axis] // self._queries * count
            type = replace(old.type, shape=replaced(old.shape, axis, size))
            resized = {"shape": type.shape, "type": type}
            attributes = {name: resized.get(name, value) for name, value in old.attributes.items()}
            trace.origin = old.node.origin
            (made[key],) = trace.emit(old.op, operands, attributes, [type])
        return made[self.root.key]


def _in_blocks(rows: _Rows, queries: int, start: int, blocks: int, block: int) -> Tensor:
    """Some blocks of queries, stacked along a new first axis."""
    x, axis = rows
    heads = x.shape[axis] // queries
    x = reshaped(x, replaced(rows.tensor.shape, axis, heads, queries))
    x = sliced(x, axis + 1, start, start + blocks * block)
    x = moveaxis(reshaped(x, replaced(rows.tensor.shape, axis, heads, blocks, block)), axis + 1, 0)
    return reshaped(x, (blocks, *replaced(rows.tensor.shape, axis, heads * block)))


def _query_count(weights: Tensor) -> int:
    """A product with one matrix takes all the heads' rows as one axis."""
    source = weights.operands[0] if weights.op == "reshape" else weights
    is_merged = source.ndim > weights.ndim and source.shape[-1] == weights.shape[-1]
    is_merged = is_merged and weights.shape[-2] % source.shape[-2] == 0
    return source.shape[-2] if is_merged else weights.shape[-2]


def attention_in_blocks(x: Tensor) -> Tensor | None:
    if x.op != "matmul" or (scores := x.operands[0].type.nbytes) < _MOST_KEPT_BYTES:
        return None
    queries = _query_count(x.operands[0])
    block = max(_FEWEST_ROWS, _BLOCK_BYTES * queries // scores // _FEWEST_ROWS * _FEWEST_ROWS)
    blocks, left_over = divmod(queries, block)
    if blocks < _FEWEST_BLOCKS or not (region := _Region(x, queries)).is_attention:
        return None
    axis, heads = region.root.axis, x.shape[-2] // queries

    def looped(start: int, count: int, size: int) -> Tensor:
        sequences = [
            _in_blocks(rows, queries, start, count, size) for rows in region.inputs.values()
        ]
        (stack,) = emit_scan(
            lambda _, items: [region.computed(items, size)], [], sequences, count, reverse=False
        )
        stack = moveaxis(
            reshaped(stack, (count, *replaced(x.shape, axis, heads, size))), 0, axis + 1
        )
        return reshaped(stack, replaced(x.shape, axis, heads, count * size))

    result = looped(0, blocks, block)
    if left_over:
        result = bind("concat", result, looped(blocks * block, 1, left_over), axis=axis + 1)
    return reshaped(result, x.shape)
