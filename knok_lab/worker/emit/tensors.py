"""Building blocks on MLIR tensors: fills, reshapes and `linalg.generic`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, iree_tensor_ext, linalg, tensor, util

from knok_lab.ir.types import Shape, TensorType, boolean, i64
from knok_lab.worker.emit.scalars import Scalar, element_type, literal, select


def tensor_type(type: TensorType) -> Any:
    return ir.RankedTensorType.get(list(type.shape), element_type(type.dtype))


def empty(type: TensorType) -> Any:
    return tensor.empty(list(type.shape), element_type(type.dtype))


def with_standard_body(op: Any) -> Any:
    linalg.fill_builtin_region(op.operation)
    return op.result


def filled(number: Any, type: TensorType) -> Any:
    element = literal(number, type.dtype).value
    return with_standard_body(linalg.FillOp([tensor_type(type)], [element], [empty(type)]))


@dataclass(frozen=True, eq=False)
class Lowered:
    """A tensor in MLIR. A constant stays a plain number until something needs it as a tensor."""

    type: TensorType
    built: Any = None
    number: Any = None
    is_own: bool = False  # it has one reader, and no simplifying can make it an argument

    @property
    def value(self) -> Any:
        return filled(self.number, self.type) if self.built is None else self.built

    @property
    def rank(self) -> int:
        return len(self.type.shape)

    def stored(self) -> Lowered:
        return self if self.built is not None else Lowered(self.type, self.value)


Access = tuple[Lowered, Sequence[Any]]  # a tensor, and a loop or affine expression for each axis


def loop(number: int) -> Any:
    return ir.AffineDimExpr.get(number)


def loop_index(axis: int) -> Any:
    """The index of a loop, from inside a generic's body."""
    return linalg.IndexOp(axis).result


def position(axis: int) -> Scalar:
    return Scalar(arith.index_cast(element_type(i64), loop_index(axis)), i64)


def generic(
    reads: Sequence[Access],
    writes: Sequence[Access],
    body: Callable[..., Sequence[Scalar]],
    loops: int,
) -> list[Lowered]:
    """A loop nest. `body` gets an element of each tensor read, then of each written.

    The loops that do not index the written tensors are reductions.
    """
    inputs = [access for access in reads if access[0].built is not None]
    maps = [
        ir.AffineMap.get(loops, 0, [loop(i) if isinstance(i, int) else i for i in indices])
        for _, indices in (*inputs, *writes)
    ]
    kinds = ["parallel" if number in writes[0][1] else "reduction" for number in range(loops)]
    op = linalg.GenericOp_([x.value for x, _ in inputs], [x.value for x, _ in writes], maps, kinds)
    block = op.regions[0].blocks[0]
    with ir.InsertionPoint(block):
        arguments = iter(block.arguments)
        elements = [
            literal(x.number, x.type.dtype)
            if x.built is None and place < len(reads)
            else Scalar(next(arguments), x.type.dtype)
            for place, (x, _) in enumerate((*reads, *writes))
        ]
        linalg.yield_([element.value for element in body(*elements)])
    return [Lowered(x.type, result) for (x, _), result in zip(writes, op.results, strict=True)]


def each(type: TensorType, reads: Sequence[Access], body: Callable[..., Scalar]) -> Lowered:
    """A tensor whose every element is `body` of the elements read."""
    axes = range(len(type.shape))
    output = Lowered(type, empty(type)), axes
    return generic(reads, [output], lambda *elements: [body(*elements[:-1])], len(axes))[0]


def opaque(value: Any) -> Any:
    """The same value, but IREE knows nothing about it, and never merges two."""
    return util.optimization_barrier([value.type], [value])


def fenced(x: Lowered) -> Lowered:
    """`x`, but IREE will not fuse what makes it with what reads it. This costs nothing to run."""
    if x.built is None or isinstance(x.built, ir.BlockArgument):
        return x
    return Lowered(x.type, iree_tensor_ext.compute_barrier_start(x.built.type, x.built, []))


def packed_apart(x: Lowered) -> Lowered:
    """`x` as the operand of a product, to be packed by a kernel that does nothing else.

    Fused into the kernel that makes `x`, the packing can cross a reshape. It then pads the merged
    axes once, while the product expects each matrix of a batch to be padded.
    """
    return fenced(x)


def part(x: Lowered, starts: Shape, shape: Shape, steps: Shape) -> Lowered:
    type = TensorType(x.type.dtype, shape)
    if type == x.type:
        return x
    return Lowered(
        type, tensor.extract_slice(tensor_type(type), x.value, [], [], [], starts, shape, steps)
    )


def own_copy(x: Lowered) -> Any:
    """`x` in memory of its own, for an op that updates in place.

    IREE would update the caller's array itself, and it removes any copy that it can see through.
    """
    if x.built is None or x.is_own:
        return x.value
    true = Scalar(opaque(literal(True, boolean).value), boolean)
    return each(x.type, [(x, range(x.rank))], lambda element: select(true, element, 0)).value


def _groups(source: Shape, goal: Shape) -> list[tuple[list[int], list[int], int]]:
    """The shortest runs of axes that hold as many elements in both shapes, with that count."""
    groups: list[tuple[list[int], list[int], int]] = []
    i = j = 0
    while i < len(source) and j < len(goal):
        ours, theirs, left, right = [i], [j], source[i], goal[j]
        i, j = i + 1, j + 1
        while left != right:
            if left < right:
                ours, left, i = [*ours, i], left * source[i], i + 1
            else:
                theirs, right, j = [*theirs, j], right * goal[j], j + 1
        groups.append((ours, theirs, left))
    if groups:  # what is left has size 1
        groups[-1][0].extend(range(i, len(source)))
        groups[-1][1].extend(range(j, len(goal)))
    return groups


def reshape(x: Lowered, shape: Shape) -> Lowered:
    result = TensorType(x.type.dtype, shape)
    if x.built is None:
        return Lowered(result, number=x.number)
    groups = _groups(x.type.shape, shape)
    value = x.built
    if len(groups) < x.rank:
        merged = tensor_type(TensorType(x.type.dtype, tuple(size for _, _, size in groups)))
        value = tensor.collapse_shape(merged, value, [axes for axes, _, _ in groups])
    if len(groups) < len(shape):
        split = [axes for _, axes, _ in groups]
        value = tensor.expand_shape(tensor_type(result), value, split, [], list(shape))
    return Lowered(result, value)
