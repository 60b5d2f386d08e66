"""A model's values while it is imported: arrays where they are known, and Tensors elsewhere."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType

from knok_lab.ir.arrays import aligned_copy
from knok_lab.ir.captured import Captured
from knok_lab.ir.types import Array, TensorType, as_dtype
from knok_lab.language.operands import constant
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import bind, current

type Item = Array | Tensor

_shared: ContextVar[Mapping[int, Captured]] = ContextVar("shared", default=MappingProxyType({}))


@contextmanager
def sharing(weights: Collection[Captured]) -> Iterator[None]:
    """Within it, the array of one of these weights becomes that same weight in the graph."""
    arrays = [weight.array for weight in weights]
    with _shared.set(dict(zip(map(id, arrays), weights, strict=True))):
        yield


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
        data = _shared.get().get(id(item)) or Captured(item if is_ready else aligned_copy(item))
        made = bind("captured", data=data, type=type)
        made.value.name = name
        captures[id(item)] = item, made
    return captures[id(item)][1]
