"""How each primitive that is not elementwise becomes linalg and tensor ops."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import arith, linalg, scf, tensor

from knok_lab.ir.types import Shape, TensorType, boolean, f32, f64
from knok_lab.primitives.reductions import LONGEST_PLAIN_SUM
from knok_lab.worker.emit.scalars import Scalar, element_type, literal
from knok_lab.worker.emit.tensors import (
    Lowered,
    each,
    empty,
    fenced,
    filled,
    generic,
    loop,
    loop_index,
    own_copy,
    part,
    position,
    reshape,
    tensor_type,
    with_standard_body,
)

_FEWEST_SHARING_ROWS = 16


def _broadcast(type: TensorType, x: Lowered, shape: Shape, axes: Shape) -> Lowered:
    return Lowered(type, linalg.broadcast(x.value, outs=[empty(type)], dimensions=axes).results[0])


def _transpose(type: TensorType, x: Lowered, axes: Shape) -> Lowered:
    return Lowered(type, linalg.transpose(x.value, outs=[empty(type)], permutation=axes).results[0])


def _element(x: Any, indices: list[Any], type: TensorType) -> Scalar:
    return Scalar(tensor.extract(x, indices), type.dtype)


def _reverse(type: TensorType, x: Lowered, axes: Shape) -> Lowered:
    source = x.value

    def mirrored() -> Scalar:
        sizes = enumerate(type.shape)
        indices = [(n - 1 - position(a)).index if a in axes else loop_index(a) for a, n in sizes]
        return _element(source, indices, type)

    return each(type, [], mirrored)


def _slice(type: TensorType, x: Lowered, starts: Shape, shape: Shape, steps: Shape) -> Lowered:
    taken = part(x, starts, shape, steps)
    return fenced(taken) if max(steps) > 1 else taken  # IREE cannot gather from a strided slice


def _embed(type: TensorType, canvas: Lowered, x: Lowered, starts: Shape, steps: Shape) -> Lowered:
    window = starts, x.type.shape, steps
    if max(steps) > 1:  # merged with the insertion before or after it, this would lose its strides
        inserted, around = fenced(x.stored()).value, own_copy(canvas)
        return fenced(Lowered(type, tensor.insert_slice(inserted, around, [], [], [], *window)))
    updated = tensor.insert_slice(x.value, own_copy(canvas), [], [], [], *window)
    return Lowered(type, updated, is_own=x.type.size < type.size)


def _concat(type: TensorType, *parts: Lowered, axis: int) -> Lowered:
    return Lowered(type, tensor.concat(tensor_type(type), axis, [x.value for x in parts]))


def _gather(type: TensorType, x: Lowered, indices: Lowered, axis: int) -> Lowered:
    source, after = x.value, range(axis + indices.rank, len(type.shape))

    def fetch(index: Scalar) -> Scalar:
        place = [*map(loop_index, range(axis)), index.index, *map(loop_index, after)]
        return _element(source, place, type)

    return each(type, [(indices, range(axis, axis + indices.rank))], fetch)


def _covered(x: Lowered, counts: Shape, window: Shape, strides: Shape, gaps: Shape) -> Lowered:
    """Images without the rows and columns that no window reaches, which confuse IREE.

    The fence matters: fused with a strided read, a producer would fill only the elements read.
    """
    axes = zip(counts, window, strides, gaps, strict=True)
    sizes = [(count - 1) * stride + (extent - 1) * gap + 1 for count, extent, stride, gap in axes]
    shape = (x.type.shape[0], *sizes, *x.type.shape[3:])
    return part(fenced(x.stored()), (0,) * x.rank, shape, (1,) * x.rank)


def _windows(type: TensorType, x: Lowered, window: Shape, strides: Shape) -> Lowered:
    x = _covered(x, type.shape[1:3], window, strides, (1, 1))
    rows, columns = (loop(1 + axis) * strides[axis] + loop(4 + axis) for axis in (0, 1))
    return each(type, [(x, (0, rows, columns, 3))], lambda element: element)


def _extension_op(
    name: str,
    type: TensorType,
    operands: list[Any],
    results: list[Any],
    combine: Any,
    **settings: Any,
) -> Lowered:
    """An op of IREE's linalg_ext dialect, which has no generated Python builders."""
    op = ir.Operation.create(f"iree_linalg_ext.{name}", results, operands, settings, regions=1)
    block = op.regions[0].blocks.append(*[element_type(type.dtype)] * 2)
    with ir.InsertionPoint(block):
        combined = combine(*(Scalar(argument, type.dtype) for argument in block.arguments))
        ir.Operation.create("iree_linalg_ext.yield", [], [combined.value])
    return Lowered(type, op.results[0])


def _scatter(
    type: TensorType, x: Lowered, rows: Lowered, updates: Lowered, add: bool, most_terms: int = 0
) -> Lowered:
    return _extension_op(
        "scatter",
        type,
        # Fused in, the updates would be put on the stack, however large.
        [fenced(updates.stored()).value, rows.value, own_copy(x)],
        [tensor_type(type)],
        operator.add if add else lambda new, _: new,
        dimension_map=ir.DenseI64ArrayAttr.get([0]),
        unique_indices=ir.BoolAttr.get(False),
    )


def _cumsum(type: TensorType, x: Lowered, axis: int) -> Lowered:
    totals = TensorType(type.dtype, type.shape[:axis] + type.shape[axis + 1 :])
    return _extension_op(
        "scan",
        type,
        [fenced(x.stored()).value, empty(type), filled(0, totals)],
        [tensor_type(type), tensor_type(totals)],
        operator.add,
        dimension=ir.IntegerAttr.get(ir.IntegerType.get_signless(64), axis),
        inclusive=ir.BoolAttr.get(True),
    )


def _summand(x: Lowered) -> Lowered:
    """A constant is put in memory first: see `kernels.require_sound`."""
    return fenced(x.stored()) if x.built is None else x


def _reduce(start: Any, combine: Any, type: TensorType, x: Lowered, axes: Shape) -> Lowered:
    kept = [axis for axis in range(x.rank) if axis not in axes]
    reads, writes = (_summand(x), range(x.rank)), (Lowered(type, number=start), kept)
    return generic([reads], [writes], lambda term, total: [combine(term, total)], x.rank)[0]


def _sum(type: TensorType, x: Lowered, axes: Shape) -> Lowered:
    """A plan adds a long row in the lanes of vectors, so it is not split. IREE needs f64 for it."""
    if type.dtype is not f32 or x.type.size <= LONGEST_PLAIN_SUM * type.size:
        return _reduce(0, operator.add, type, x, axes)
    wide = TensorType(f64, type.shape)
    totals = _reduce(0, lambda term, total: total + term.cast(arith.extf, f64), wide, x, axes)
    return each(type, [(totals, range(totals.rank))], lambda total: total.cast(arith.truncf, f32))


def reduced_product(type: TensorType, x: Lowered, axes: Shape) -> Lowered:
    """For integers, and for VMVX, which has no lanes and can lose a number that a loop carries."""
    return _reduce(1, operator.mul, type, x, axes)


def _product(type: TensorType, x: Lowered, axes: Shape) -> Lowered:
    """Floats are multiplied one after another, as in NumPy.

    A reduction would share them out among a vector's lanes, and in `[1e3, 1e-3] * 256` one lane
    would overflow while the next reached 0.
    """
    if type.dtype.kind != "float":
        return reduced_product(type, x, axes)
    source, kept = fenced(x.stored()).value, [axis for axis in range(x.rank) if axis not in axes]

    def multiply(total: Scalar, indices: dict[int, Any]) -> Scalar:
        """`total` times each element along the axes that `indices` lacks."""
        axis = next((axis for axis in axes if axis not in indices), None)
        if axis is None:
            return total * _element(source, [indices[k] for k in range(x.rank)], type)
        zero, end, one = (arith.constant(ir.IndexType.get(), n) for n in (0, x.type.shape[axis], 1))
        op = scf.ForOp(zero, end, one, [total.value])
        with ir.InsertionPoint(op.body):
            so_far = Scalar(op.inner_iter_args[0], type.dtype)
            scf.yield_([multiply(so_far, indices | {axis: op.induction_variable}).value])
        return Scalar(op.result, type.dtype)

    def element() -> Scalar:
        indices = {axis: loop_index(place) for place, axis in enumerate(kept)}
        return multiply(literal(1, type.dtype), indices)

    return fenced(each(type, [], element))


def _extreme(largest: bool, type: TensorType, x: Lowered, axes: Shape) -> Lowered:
    on_bool = operator.or_ if largest else operator.and_
    on_numbers = Scalar.maximum if largest else Scalar.minimum
    combine = on_bool if type.dtype is boolean else on_numbers
    return _reduce(type.dtype.limits[not largest], combine, type, x, axes)


def _matmul(type: TensorType, left: Lowered, right: Lowered) -> Lowered:
    batch = (math.prod(type.shape[:-2]),) if len(type.shape) > 2 else ()
    product = TensorType(type.dtype, batch + type.shape[-2:])
    # A transpose fused in on the right would be redone for every few rows of the result.
    right = fenced(right) if type.shape[-2] >= _FEWEST_SHARING_ROWS else right
    operands = [reshape(_summand(x), batch + x.type.shape[-2:]).value for x in (left, right)]
    builder = linalg.batch_matmul if batch else linalg.matmul
    return reshape(Lowered(product, builder(*operands, outs=[filled(0, product)])), type.shape)


def _conv(
    type: TensorType, x: Lowered, kernel: Lowered, strides: Shape, dilations: Shape
) -> Lowered:
    rows, columns, channels, groups, features = kernel.type.shape
    x = _covered(x, type.shape[1:3], (rows, columns), strides, dilations)
    if groups == 1:
        builder, kernel_shape = linalg.Conv2DNhwcHwcfOp, (rows, columns, channels, features)
    elif channels == features == 1:
        builder, kernel_shape = linalg.DepthwiseConv2DNhwcHwcOp, (rows, columns, groups)  # type: ignore[assignment]
    else:
        row, column = (loop(1 + a) * strides[a] + loop(5 + a) * dilations[a] for a in (0, 1))
        reads = [
            (x, (0, row, column, 3, 7)),
            (kernel.stored(), (5, 6, 7, 3, 4)),
        ]
        output = Lowered(type, number=0), range(5)
        return generic(reads, [output], lambda a, b, total: [total + a * b], 8)[0]
    result = TensorType(type.dtype, (*type.shape[:3], groups * features))
    images = reshape(x, (*x.type.shape[:3], groups * channels))
    op = builder(
        [tensor_type(result)],
        [images.value, reshape(kernel, kernel_shape).value],
        [filled(0, result)],
        strides=_pair(strides),
        dilations=_pair(dilations),
    )
    return reshape(Lowered(result, with_standard_body(op)), type.shape)


def _pair(sizes: Shape) -> Any:
    return ir.DenseElementsAttr.get(np.array(sizes, np.int64))


# Each takes the result's type, then the operands, then the attributes by keyword.
TENSOR_RULES: dict[str, Callable[..., Lowered]] = {
    "constant": lambda _, value, type: Lowered(type, number=value),
    "iota": lambda type, size: each(type, [], lambda: position(0)),
    "reshape": lambda _, x, shape: reshape(x, shape),
    "broadcast": _broadcast,
    "transpose": _transpose,
    "reverse": _reverse,
    "slice": _slice,
    "embed": _embed,
    "concat": _concat,
    "gather": _gather,
    "scatter": _scatter,
    "windows": _windows,
    "sum": _sum,
    "prod": _product,
    "max": partial(_extreme, True),
    "min": partial(_extreme, False),
    "cumsum": _cumsum,
    "matmul": _matmul,
    "conv": _conv,
}
