"""How the ops read their arguments: numbers, arrays, broadcasting, axes."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from knok_lab.ir.arrays import aligned_copy, as_array, convert, kind_of
from knok_lab.ir.captured import Captured
from knok_lab.ir.errors import DTypeError, ShapeError
from knok_lab.ir.types import (
    Array,
    DType,
    Shape,
    TensorType,
    as_dtype,
    boolean,
    describe_array,
    f32,
    f64,
    i32,
    i64,
    u64,
)
from knok_lab.language.public_ops import spelling
from knok_lab.language.tensor import OPS, Tensor
from knok_lab.language.tracer import bind, current
from knok_lab.language.user_code import holds_tensor

type Operand = Any  # a Tensor, a number, or whatever NumPy makes an array of
type Axes = int | Sequence[int] | None

_NUMBERS = (bool, int, float, np.generic)


def op_name() -> str:
    origin = current().origin
    return origin.op if origin else "this op"


def label(operand: Operand, fallback: str) -> str:
    return spelling(operand) or fallback


def constant(value: Any, dtype: DType, shape: Shape = ()) -> Tensor:
    """A tensor filled with one number. As in NumPy, a float too large for `dtype` is infinite."""
    if dtype.kind == "float" and type(value) in (float, int):
        with np.errstate(over="ignore"):
            number = float(dtype.dtype.type(float(value)))
    elif type(value) is int and not i64.limits[0] <= value <= u64.limits[1]:
        raise DTypeError(f"{value} does not fit in {dtype}")
    elif isinstance(value, np.floating) and dtype.kind == "float":
        return constant(float(value), dtype, shape)
    else:
        kind = kind_of(as_array(value))
        if kind not in ("bool", dtype.kind) and dtype.kind != "float":
            raise DTypeError(
                f"cannot use the number {value} with a tensor of {dtype}",
                f"A number takes the tensor's type. Convert the tensor first: "
                f"astype({f32 if kind == 'float' else i32}).",
            )
        number = convert(value, dtype).item()
    return bind("constant", value=number, type=TensorType(dtype, shape))


def capture(array: Array, dtype: DType, name: str | None) -> Tensor:
    """A node that holds a copy of `array`. An array that a loop reads again is held once."""
    trace = current()
    converted = convert(array, dtype)
    type = TensorType(dtype, array.shape)
    if trace.eager:
        return bind("captured", data=Captured(converted), type=type)
    key = array.ctypes.data, array.strides, type
    if key in trace.captures:
        held, known = trace.captures[key]
        bits = f"u{dtype.itemsize}"
        if np.array_equal(held.view(bits), converted.view(bits)):
            return known
    held = aligned_copy(converted)
    made = bind("captured", data=Captured(held), type=type)
    made.value.name = name
    trace.captures[key] = held, made
    return made


def natural_dtype(operands: Sequence[Operand]) -> DType:
    """The type for operands of which none is a tensor. Python's numbers defer to arrays."""
    arrays = [as_array(x) for x in operands]
    kinds = set(map(kind_of, arrays))
    if "float" not in kinds:
        narrow = all(np.can_cast(array.dtype, np.int32) for array in arrays if array.ndim)
        sized = any(array.ndim and kind_of(array) == "int" for array in arrays)
        return boolean if kinds == {"bool"} else i32 if narrow and sized else i64
    typed = [
        as_dtype(array.dtype)
        for x, array in zip(operands, arrays, strict=True)
        if kind_of(array) == "float" and not isinstance(x, float | list | tuple)
    ]
    return max(typed, key=lambda dtype: dtype.itemsize, default=f64 if current().eager else f32)


def tensor(x: Operand, dtype: DType | None = None) -> Tensor:
    """`x` as a tensor. Anything else takes `dtype`, or its own type if there is none."""
    if isinstance(x, Tensor):
        return x
    if isinstance(x, list | tuple) and holds_tensor(x):
        stacked: Tensor = OPS["stack"](x)
        return stacked
    dtype = dtype or natural_dtype([x])
    if isinstance(x, _NUMBERS):
        return constant(x, dtype)
    return capture(as_array(x), dtype, spelling(x))


def shared_dtype(operands: Sequence[Operand]) -> DType:
    given = [x for x in operands if isinstance(x, Tensor)]
    if not given:
        return natural_dtype(operands)
    for other in given[1:]:
        if other.dtype is not given[0].dtype:
            narrow, wide = sorted(
                (given[0], other), key=lambda x: (x.dtype.kind == "float", x.dtype.itemsize)
            )
            name = label(narrow, f"the {narrow.dtype} tensor")
            advice = f"{name}.astype({wide.dtype})"
            raise DTypeError(
                f"{op_name()} got {given[0].type} and {other.type}",
                "Tensors never change type by themselves. "
                + (f"Write {advice}." if name.isidentifier() else f"Use astype({wide.dtype})."),
            )
    return given[0].dtype


def tensors(*operands: Operand) -> list[Tensor]:
    """The operands as tensors of one element type."""
    listed = [tensor(x) if type(x) in (list, tuple) and holds_tensor(x) else x for x in operands]
    dtype = shared_dtype(listed)
    return [tensor(x, dtype) for x in listed]


def floats(*operands: Operand) -> list[Tensor]:
    """The operands as tensors of one float type."""
    if current().eager and not holds_tensor(operands) and natural_dtype(operands).kind != "float":
        return [tensor(x, f64) for x in operands]
    found = tensors(*operands)
    if found[0].dtype.kind != "float":
        culprit = next((x for x in operands if isinstance(x, Tensor)), found[0])
        also = ", or use // for whole numbers" if op_name() == "divide" else ""
        raise DTypeError(
            f"{op_name()} needs floats, but got {culprit.type}",
            f"Convert {label(culprit, 'the tensor')} with astype(f32){also}.",
        )
    return found


def numbers(*operands: Operand) -> list[Tensor]:
    """The operands as tensors of one integer or float type."""
    found = tensors(*operands)
    if found[0].dtype is boolean:
        raise DTypeError(
            f"{op_name()} needs numbers, but got {found[0].type}",
            "Convert it with astype(i32), or use & | ^ ~ for logic.",
        )
    return found


def cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype is dtype else bind("convert", x, dtype=dtype)


def widened(x: Tensor) -> Tensor:
    """`x` in the type that a chain of steps should be computed in."""
    return cast(x, x.dtype.working)


def reshaped(x: Tensor, shape: Iterable[int]) -> Tensor:
    shape = tuple(shape)
    return x if x.shape == shape else bind("reshape", x, shape=shape)


def transposed(x: Tensor, axes: Iterable[int]) -> Tensor:
    axes = tuple(axes)
    return x if axes == tuple(range(x.ndim)) else bind("transpose", x, axes=axes)


def can_stretch(shape: Shape, goal: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(goal), strict=False)
    return len(shape) <= len(goal) and all(size in (1, wanted) for size, wanted in pairs)


def stretched(x: Tensor, shape: Shape) -> Tensor:
    """`x` broadcast to `shape` by NumPy's rule."""
    if x.shape == shape:
        return x
    if not can_stretch(x.shape, shape):
        raise ShapeError(
            f"cannot broadcast {x.type} to {list(shape)}",
            "Counting from the right, each size must be equal or 1.",
        )
    if x.op == "constant":
        return bind("constant", value=x.number, type=TensorType(x.dtype, shape))
    padded = (None,) * (len(shape) - x.ndim) + x.shape
    axes = tuple(axis for axis, size in enumerate(shape) if padded[axis] != size)
    kept = reshaped(x, (size for axis, size in enumerate(shape) if axis not in axes))
    return bind("broadcast", kept, shape=shape, axes=axes)


def describe(operand: Operand) -> str:
    return str(operand.type) if isinstance(operand, Tensor) else describe_array(as_array(operand))


def shape_of(operand: Operand) -> Shape:
    return operand.shape if isinstance(operand, Tensor) else np.shape(operand)


def common_shape(*operands: Operand, ignoring: int = 0) -> Shape:
    """The shape that the operands broadcast to, apart from their last `ignoring` axes."""
    sizes: dict[int, tuple[int, Operand]] = {}
    for operand in operands:
        shape = shape_of(operand)
        for axis in range(-len(shape), -ignoring):
            size, owner = sizes.get(axis, (1, None))
            if size == 1:
                sizes[axis] = shape[axis], operand
            elif shape[axis] not in (1, size):
                raise ShapeError(
                    f"{op_name()} cannot broadcast {describe(owner)} with {describe(operand)}",
                    f"On axis {axis}, {label(owner, 'the first')} has size {size}, but "
                    f"{label(operand, 'the second')} has size {shape[axis]}. "
                    "Sizes must be equal, or one of them 1.",
                )
    return tuple(sizes[axis][0] for axis in sorted(sizes))


def aligned(*operands: Tensor) -> list[Tensor]:
    """The operands broadcast to one shape."""
    if all(x.shape == operands[0].shape for x in operands):
        return list(operands)
    shape = common_shape(*operands)
    return [stretched(x, shape) for x in operands]


def whole(number: Any, what: str) -> int:
    if isinstance(number, Tensor) or not hasattr(number, "__index__") or number is True:
        raise ShapeError(
            f"{what} must be a Python integer, not {number!r}",
            "Shapes and axes are fixed when the graph is traced. Use // to divide sizes.",
        )
    return operator.index(number)


def wholes(numbers: Any, what: str) -> Shape:
    many = isinstance(numbers, tuple | list | range) or getattr(numbers, "ndim", 0) > 0
    return tuple(whole(number, what) for number in (numbers if many else (numbers,)))


def sizes_of(shape: Any) -> Shape:
    """A shape from sizes or, as knok writes it, from a tensor type."""
    sizes = wholes(shape.shape if hasattr(shape, "sized") else shape, "a size")
    if any(size < 0 for size in sizes):
        raise ShapeError(f"{list(sizes)} is not a shape", "A size cannot be negative.")
    return sizes


def axis_of(x: Tensor, axis: Any, new: int = 0) -> int:
    """`axis` counted from the left, in `x` after it gains `new` axes."""
    rank, index = x.ndim + new, whole(axis, "an axis")
    if not -rank <= index < rank:
        hint = f"Use an axis from {-rank} to {rank - 1}." if rank else "It has no axes."
        raise ShapeError(f"axis {index} is out of range for {x.type}", hint)
    return index % rank


def axes_of(x: Tensor, axes: Axes, new: int = 0) -> Shape:
    if axes is None:
        return tuple(range(x.ndim))
    found = tuple(axis_of(x, axis, new) for axis in wholes(axes, "an axis"))
    if len(set(found)) != len(found):
        raise ShapeError(f"{axes} names an axis twice", "Name each axis once.")
    return found
