"""Gives indices that are out of range StableHLO's meaning, which IREE's lowering drops."""

import re
from typing import Any

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import arith, tensor

from knok_lab.worker.emit.editing import steps_in_loop_nests
from knok_lab.worker.inspect.walking import within


def clamp_reads(module: Any) -> None:
    """A gather reads the nearest element. This is for a module that has become linalg."""
    for op in [op for op in steps_in_loop_nests(module) if op.name == "tensor.extract"]:
        source, *indices = op.operands
        with ir.InsertionPoint(op), op.location:
            zero, one = (arith.constant(ir.IndexType.get(), n) for n in (0, 1))
            for axis, index in enumerate(indices):
                if getattr(index.owner, "name", "").startswith("arith.index_cast"):
                    size = tensor.dim(source, arith.constant(ir.IndexType.get(), axis))
                    last = arith.subi(size, one)
                    op.operands[1 + axis] = arith.minsi(arith.maxsi(index, zero), last)


def _make(name: str, type: Any, *operands: Any, **attributes: Any) -> Any:
    return ir.Operation.create(f"stablehlo.{name}", [type], list(operands), attributes).result


def _constant(array: Any) -> Any:
    value = ir.DenseElementsAttr.get(np.asarray(array, np.int64))
    return _make("constant", value.type, value=value)


def _grown(x: Any, by: list[int]) -> Any:
    """With more elements at the end of each axis, or with fewer where `by` is negative."""
    element = x.type.element_type
    zero = _make("convert", ir.RankedTensorType.get([], element), _constant(0))
    shape = [size + extra for size, extra in zip(x.type.shape, by, strict=True)]
    none = ir.DenseI64ArrayAttr.get([0] * len(by))
    widths = {"edge_padding_high": ir.DenseI64ArrayAttr.get(by)}
    widths |= {"edge_padding_low": none, "interior_padding": none}
    return _make("pad", ir.RankedTensorType.get(shape, element), x, zero, **widths)


def _dimension_numbers(scatter: Any, field: str) -> list[int]:
    text = str(scatter.attributes["scatter_dimension_numbers"])
    found = re.search(rf"\b{field} = (\[.*?\]|\d+)", text)
    return list(map(int, re.findall(r"\d+", found[1]))) if found else []


def _window(scatter: Any, rank: int) -> list[int]:
    """How many elements one update covers along each of the operand's axes."""
    updates = scatter.operands[len(scatter.operands) - 1].type.shape
    sizes = (updates[axis] for axis in _dimension_numbers(scatter, "update_window_dims"))
    single = _dimension_numbers(scatter, "inserted_window_dims")
    single += _dimension_numbers(scatter, "input_batching_dims")
    return [1 if axis in single else next(sizes) for axis in range(rank)]


def _drop_stray_updates(scatter: Any) -> None:
    """The operands get a margin, stray updates go there, and the margin is cut off again."""
    count = len(scatter.results)
    shape, indices = scatter.operands[0].type.shape, scatter.operands[count]
    window = _window(scatter, len(shape))
    axes = _dimension_numbers(scatter, "scatter_dims_to_operand_dims")
    (vector_axis,) = _dimension_numbers(scatter, "index_vector_dim") or [0]
    margin = [window[axis] if axis in axes else 0 for axis in range(len(shape))]
    wide = ir.RankedTensorType.get(indices.type.shape, ir.IntegerType.get_signless(64))
    truth = ir.RankedTensorType.get(indices.type.shape, ir.IntegerType.get_signless(1))

    def for_each_index(numbers: list[int]) -> Any:
        along = [vector_axis] if vector_axis < wide.rank else []
        small = _constant(numbers if along else numbers[0])
        dimensions = ir.DenseI64ArrayAttr.get(along)
        return _make("broadcast_in_dim", wide, small, broadcast_dimensions=dimensions)

    with ir.InsertionPoint(scatter), scatter.location:
        given = _make("convert", wide, indices)
        highest = for_each_index([shape[axis] - window[axis] for axis in axes])
        nearest = _make("clamp", wide, _constant(0), given, highest)
        equal = ir.Attribute.parse("#stablehlo<comparison_direction EQ>")
        is_inside = _make("compare", truth, given, nearest, comparison_direction=equal)
        outside = for_each_index([shape[axis] for axis in axes])
        scatter.operands[count] = _make("select", wide, is_inside, given, outside)
        for place in range(count):
            scatter.operands[place] = _grown(scatter.operands[place], margin)
    for promise in ("unique_indices", "indices_are_sorted"):
        scatter.attributes[promise] = ir.BoolAttr.get(False)
    with ir.InsertionPoint.after(scatter), scatter.location:
        for place, result in enumerate(scatter.results):
            result.set_type(scatter.operands[place].type)
            cut = _grown(result, [-extra for extra in margin])
            result.replace_all_uses_except(cut, cut.owner.operation)


def drop_stray_updates(module: Any) -> Any:
    """A scatter skips the updates that do not fit. Gives one whose sizes are not fixed, if any."""
    for op in [op for op in within(module.operation) if op.name == "stablehlo.scatter"]:
        if not all(x.type.has_static_shape for x in op.operands):
            return op
        if _dimension_numbers(op, "scatter_dims_to_operand_dims"):
            _drop_stray_updates(op)
    return None
