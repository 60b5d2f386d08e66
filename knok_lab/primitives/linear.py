"""Matrix products and convolution."""

import numpy as np

from knok_lab.ir.types import Array, Shape, TensorType
from knok_lab.primitives.movement import sliding_windows, window_counts
from knok_lab.primitives.table import define

# A product that sums more terms than this is computed in parts, or in f64 by the reference.
LONGEST_PLAIN_PRODUCT = 8192


def _matmul_type(left: TensorType, right: TensorType) -> TensorType:
    assert left.dtype is right.dtype
    assert left.shape[:-2] == right.shape[:-2] and left.shape[-1] == right.shape[-2]
    return TensorType(left.dtype, left.shape[:-1] + right.shape[-1:])


def _matmul(left: Array, right: Array) -> Array:
    long = left.dtype.kind == "f" and left.shape[-1] > LONGEST_PLAIN_PRODUCT
    return np.asarray(np.matmul(left, right, dtype=np.float64 if long else None), left.dtype)


def _conv_type(x: TensorType, kernel: TensorType, strides: Shape, dilations: Shape) -> TensorType:
    """Images are NHWGC, kernels HWCGF and the result NHWGF, where G counts groups.

    Padding and the dilated inputs that gradients need are `embed` nodes before this one.
    """
    assert x.dtype is kernel.dtype and x.shape[3:] == (kernel.shape[3], kernel.shape[2])
    counts = window_counts(x.shape[1:3], kernel.shape[:2], strides, dilations)
    return TensorType(x.dtype, (x.shape[0], *counts, *kernel.shape[3:]))


def _conv(x: Array, kernel: Array, strides: Shape, dilations: Shape) -> Array:
    batch, height, width, groups, channels = x.shape
    rows, columns, _, _, features = kernel.shape
    images = x.reshape(batch, height, width, groups * channels)
    windows = sliding_windows(images, (rows, columns), strides, dilations)
    positions, terms = windows.shape[:3], rows * columns * channels
    patches = windows.reshape(*positions, groups, channels, rows, columns)
    patches = patches.transpose(3, 0, 1, 2, 5, 6, 4).reshape(groups, np.prod(positions), terms)
    product = _matmul(patches, kernel.transpose(3, 0, 1, 2, 4).reshape(groups, terms, features))
    return product.transpose(1, 0, 2).reshape(*positions, groups, features)


define("matmul", "linear", _matmul_type, _matmul)
define("conv", "linear", _conv_type, _conv)
