"""Keeps images' channels last between convolutions, in graphs that are written channels first."""

from knok_lab.language.operands import reshaped, stretched, transposed
from knok_lab.language.ops.reductions import reduced
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import bind
from knok_lab.primitives import PRIMITIVES

_TO_FIRST, _TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


def _is_turned(x: Tensor) -> bool:
    return x.op == "transpose" and x.attributes["axes"] == _TO_FIRST


def _turned_back(x: Tensor) -> Tensor:
    if x.op != "broadcast":
        return transposed(x, _TO_LAST)
    sizes = (1 if axis in x.attributes["axes"] else size for axis, size in enumerate(x.shape))
    small = transposed(reshaped(x.operands[0], sizes), _TO_LAST)
    return stretched(small, tuple(x.shape[axis] for axis in _TO_LAST))


def keep_channels_last(x: Tensor) -> Tensor | None:
    """A transpose from NHWC to NCHW moves past this op, to cancel against the next one back."""
    if x.op not in PRIMITIVES or not any(map(_is_turned, x.operands)):
        return None
    if not all(
        _is_turned(operand) or operand.op in ("constant", "broadcast") for operand in x.operands
    ):
        return None
    if x.op in ("sum", "max") and x.attributes["axes"] == (2, 3):
        return reduced(x.op, _turned_back(x.operands[0]), (1, 2))
    if x.op != "concat" and PRIMITIVES[x.op].family != "elementwise":
        return None
    settings = {"axis": _TO_FIRST[x.attributes["axis"]]} if x.op == "concat" else x.attributes
    return transposed(bind(x.op, *map(_turned_back, x.operands), **settings), _TO_FIRST)
