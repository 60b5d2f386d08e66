"""A model's values while it is imported: arrays where they are known, and Tensors elsewhere."""

from knok_lab.ir.arrays import aligned_copy
from knok_lab.ir.nodes import Captured
from knok_lab.ir.types import Array, TensorType, as_dtype
from knok_lab.language.operands import constant
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import bind, current

type Item = Array | Tensor


def type_of(item: Item) -> TensorType:
    return item.type if isinstance(item, Tensor) else TensorType(as_dtype(item.dtype), item.shape)


def as_tensor(item: Item, name: str | None = None) -> Tensor:
    """A weight is the importer's own and never changes, so all specializations share it."""
    if isinstance(item, Tensor):
        return item
    type, captures = type_of(item), current().captures
    if item.size <= 1 or not any(item.strides):
        return constant(item.item(0) if item.size else False, type.dtype, type.shape)
    if id(item) not in captures:
        is_ready = item.flags.c_contiguous and item.flags.writeable
        made = bind("captured", data=Captured(item if is_ready else aligned_copy(item)), type=type)
        made.value.name = name
        captures[id(item)] = item, made
    return captures[id(item)][1]
