"""Integers that stand for floats, by a scale and a zero point."""

from knok_lab.frontends.onnx.rules.images import AutoPad, Sizes, conv
from knok_lab.frontends.onnx.rules.table import rule
from knok_lab.ir.errors import DTypeError
from knok_lab.ir.types import DType, f32, i32, u8
from knok_lab.language.operands import axis_of, cast
from knok_lab.language.ops.elementwise import clip, rint
from knok_lab.language.ops.shapes import repeat, replaced, sliced
from knok_lab.language.tensor import Tensor


def _spread(values: Tensor, x: Tensor, axis: int, block: int = 0) -> Tensor:
    """One value, one for each place along `axis`, or one for each block of places."""
    if values.size == 1:
        return values.reshape(())
    along = axis_of(x, axis)
    if block:
        return sliced(repeat(values, block, along), along, 0, x.shape[along])
    return values.reshape(replaced((1,) * x.ndim, along, -1)) if values.ndim == 1 else values


def _centred(x: Tensor, zero: Tensor | None, axis: int, block: int = 0) -> Tensor:
    if x.dtype.kind != "int":
        raise DTypeError(f"quantized values must be integers, but got {x.type}")
    return cast(x, i32) if zero is None else cast(x, i32) - cast(_spread(zero, x, axis, block), i32)


def _saturated(steps: Tensor, zero: Tensor | None, dtype: DType) -> Tensor:
    whole = cast(rint(steps), f32)
    return cast(clip(whole if zero is None else whole + cast(zero, f32), *dtype.limits), dtype)


@rule("DequantizeLinear")
def _dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: DType | None,
) -> Tensor:
    steps = cast(_centred(x, zero, axis, block_size), f32)
    return cast(steps * cast(_spread(scale, x, axis, block_size), f32), output_dtype or scale.dtype)


@rule("QuantizeLinear")
def _quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int,
    block_size: int,
    output_dtype: DType | None,
    precision: DType | None,
    saturate: int,
) -> Tensor:
    """`saturate` matters only for 8-bit floats."""
    working, dtype = precision or scale.dtype, (output_dtype or u8) if zero is None else zero.dtype
    steps = cast(x, working) / cast(_spread(scale, x, axis, block_size), working)
    return _saturated(steps, None if zero is None else _spread(zero, x, axis, block_size), dtype)


@rule("MatMulInteger")
def _integer_product(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return _centred(a, a_zero, -2) @ _centred(b, b_zero, -1)


@rule("QLinearMatMul")
def _quantized_product(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
) -> Tensor:
    left, right = cast(_spread(a_scale, a, -2), f32), cast(_spread(b_scale, b, -1), f32)
    factor = left * right / cast(scale.reshape(()), f32)
    steps = cast(_integer_product(a, b, a_zero, b_zero), f32) * factor
    return _saturated(steps, zero.reshape(()), zero.dtype)


@rule("ConvInteger")
def _integer_conv(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: AutoPad,
    group: int,
    dilations: Sizes = None,
    kernel_shape: Sizes = None,
    pads: Sizes = None,
    strides: Sizes = None,
) -> Tensor:
    sizes = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    images, kernel = _centred(x, x_zero, 1), _centred(w, w_zero, 0)
    return conv(images, kernel, None, auto_pad=auto_pad, group=group, **sizes)
