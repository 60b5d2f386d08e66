"""Rules that move scales and shifts, such as batch norm's, into constant weights.

They change the order of rounding, so they leave 16-bit floats alone.
"""

import numpy as np

from knok_lab.ir.types import Array
from knok_lab.language.operands import reshaped
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import bind, current
from knok_lab.transforms.rewriter import Rewriter
from knok_lab.transforms.simplify import held, known_array

_LARGEST_MERGED_SHIFT = 16  # times the most that the product gives for inputs up to 1
_WIDEST_MERGED_RATIO = 2**16  # among two shifts and their sum


def _per_feature(x: Tensor) -> Array | None:
    """The values along the last axis, if `x` is known, finite, and alike along the others."""
    array = known_array(x) if x.size and x.shape else None
    if array is None or any(
        n > 1 and step for n, step in zip(x.shape[:-1], array.strides, strict=False)
    ):
        return None
    row = array[(0,) * (x.ndim - 1)].astype(np.float64)
    return row if np.isfinite(row).all() else None


def _is_private(x: Tensor) -> bool:
    """Otherwise its other readers would still need it, and the work would double."""
    rewriter = current()
    return isinstance(rewriter, Rewriter) and rewriter.uses[x] <= 1


def _product(x: Tensor) -> Tensor | None:
    """The matmul or convolution by constant weights that `x` is, with its features last."""
    product = x.operands[0] if x.op == "reshape" else x
    if product.op not in ("matmul", "conv") or x.dtype.kind != "float" or x.dtype.is_half:
        return None
    features = np.prod(product.shape[3:]) if product.op == "conv" else product.shape[-1]
    is_constant = product.operands[1].op == "captured" and x.shape[-1:] == (features,)
    return product if is_constant and _is_private(x) and _is_private(product) else None


def _split_known(x: Tensor, forward: str, inverse: str) -> tuple[Tensor, Array] | None:
    """`x` as a tensor and the row that `forward` combines it with. `inverse` is turned around."""
    if x.op not in (forward, inverse):
        return None
    left, right = x.operands
    if (row := _per_feature(right)) is not None:
        with np.errstate(all="ignore"):
            return left, row if x.op == forward else -row if inverse == "subtract" else 1 / row
    row = _per_feature(left) if x.op == forward else None
    return None if row is None else (right, row)


def _layer(x: Tensor) -> tuple[Tensor, Array | None] | None:
    """`x` as a product by constant weights, and the bias that is added to it, if any."""
    inner, bias = (_split_known(x, "add", "subtract") if _is_private(x) else None) or (x, None)
    return None if _product(inner) is None else (inner, bias)


def _fits(array: Array, original: Array, x: Tensor) -> bool:
    """Whether scaling took nothing out of the type's range."""
    info, sizes = np.finfo(x.dtype.dtype), np.abs(array)
    return bool(((sizes <= info.max) & ((sizes >= info.tiny) == (original != 0))).all())


def fold_scale(x: Tensor) -> Tensor | None:
    """Scaling each feature of a product by constant weights is scaling those weights."""
    scaled = _split_known(x, "multiply", "divide")
    layer = scaled and _layer(scaled[0])
    if not scaled or not layer or (product := _product(layer[0])) is None:
        return None
    scale, bias = scaled[1], layer[1]
    data, weights = product.operands[0], product.operands[1].attributes["data"].array
    with np.errstate(all="ignore"):
        folded = weights * scale.reshape(weights.shape[3:] if product.op == "conv" else -1)
        if not _fits(folded, weights, x) or not (bias is None or _fits(bias * scale, bias, x)):
            return None
    result = reshaped(bind(product.op, data, held(folded, x), **product.attributes), x.shape)
    return result if bias is None else result + held(bias * scale, x)


def _may_round(product: Tensor, first: Array, second: Array) -> bool:
    """Whether these shifts could be meant to drop digits, as in `(x + 12582912) - 12582912`.

    That takes a shift that dwarfs the product, the other shift, or their sum.
    """
    weights = product.operands[1].attributes["data"].array
    reach = np.abs(weights).reshape(-1, first.size).sum(0, np.float64)
    sizes = np.abs([first, second, first + second])
    is_lopsided = sizes.max(0) > _WIDEST_MERGED_RATIO * sizes.min(0)
    is_large = sizes.max(0) > _LARGEST_MERGED_SHIFT * reach
    return bool(((first != 0) & (second != 0) & (is_lopsided | is_large)).any())


def merge_biases(x: Tensor) -> Tensor | None:
    """Two constant shifts after a product are one."""
    shifted = _split_known(x, "add", "subtract")
    layer = shifted and _layer(shifted[0])
    if not shifted or not layer or layer[1] is None:
        return None
    if (product := _product(layer[0])) is None or _may_round(product, layer[1], shifted[1]):
        return None
    total = layer[1] + shifted[1]
    return layer[0] + held(total, x) if _fits(total, total, x) else None
