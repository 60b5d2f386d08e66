"""Lays constant weights out once, in the order in which a plan's kernels read them."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from knok_lab.ir.arrays import aligned_copy
from knok_lab.ir.nodes import Captured
from knok_lab.ir.types import Array, TensorType, f32
from knok_lab.language.operands import reshaped
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import bind

_PANEL = 64  # features
_FEWEST_ELEMENTS = 2**15  # a smaller array stays in the cache however it is read


@dataclass(frozen=True, eq=False)
class _Panels(Captured):
    source: Array  # held, since its address is the key


# A graph's specializations, and its variants for other flags, share one copy.
_made: WeakValueDictionary[Any, _Panels] = WeakValueDictionary()


def _panels(kernel: Array) -> Tensor:
    key = kernel.ctypes.data, kernel.shape, kernel.strides
    if (data := _made.get(key)) is None:
        split = kernel.reshape(*kernel.shape[:3], -1, _PANEL)
        data = _made[key] = _Panels(aligned_copy(split.transpose(3, 0, 1, 2, 4)), kernel)
    return bind("captured", data=data, type=TensorType(f32, data.array.shape))


def pack_weights(x: Tensor) -> Tensor | None:
    """A product by a matrix is a convolution of one row of pixels by a 1 by 1 kernel."""
    if x.op not in ("matmul", "conv") or x.operands[1].op != "captured" or x.dtype is not f32:
        return None
    given, weights = x.operands[0], x.operands[1].attributes["data"].array
    features = weights.shape[-1]
    if features % _PANEL or features == _PANEL or weights.size < _FEWEST_ELEMENTS:
        return None
    if x.op == "matmul" and x.ndim == 2:
        images, kernel = reshaped(given, (1, 1, *given.shape)), weights[None, None]
        settings: Any = {"strides": (1, 1), "dilations": (1, 1)}
    elif x.op == "conv" and weights.shape[3] == 1:
        images, kernel = reshaped(given, (*given.shape[:3], given.shape[4])), weights[..., 0, :]
        settings = x.attributes
    else:
        return None
    return reshaped(bind("panel_conv", images, _panels(kernel), **settings), x.shape)
