"""Ops that combine the elements along axes."""

from collections.abc import Callable

from knok_lab.frontends.onnx.rules.indexing import places_along
from knok_lab.frontends.onnx.rules.table import Known, listed, rule
from knok_lab.ir.errors import ShapeError
from knok_lab.ir.types import Shape, boolean, f64
from knok_lab.language.operands import axes_of, axis_of, cast, constant
from knok_lab.language.ops import reductions
from knok_lab.language.ops.control import emit_scan, running_product
from knok_lab.language.ops.elementwise import isnan, where
from knok_lab.language.ops.shapes import flip, moveaxis, padded, roll, squeeze
from knok_lab.language.tensor import Tensor


def _reduction(name: str, reduce: Callable[[Tensor, Shape], Tensor]) -> None:
    @rule(name)
    def apply(
        x: Tensor, axes: Known | None = None, *, keepdims: int, noop_with_empty_axes: int
    ) -> Tensor:
        chosen = axes_of(x, listed(axes) or (() if noop_with_empty_axes else None))
        sizes = enumerate(x.shape)
        shape = [1 if axis in chosen else n for axis, n in sizes if keepdims or axis not in chosen]
        return cast(reduce(x, chosen), x.dtype).reshape(shape)


def _extreme(is_largest: bool) -> Callable[[Tensor, Shape], Tensor]:
    def reduce(x: Tensor, axes: Shape) -> Tensor:
        widths = [(0, int(axis in axes and not size)) for axis, size in enumerate(x.shape)]
        nonempty = padded(x, widths, x.dtype.limits[not is_largest])
        return (reductions.max if is_largest else reductions.min)(nonempty, axes)

    return reduce


def _real(x: Tensor) -> Tensor:
    return x if x.dtype.kind == "float" else cast(x, f64)


_reduction("ReduceSum", reductions.sum)
_reduction("ReduceProd", reductions.prod)
_reduction("ReduceMax", _extreme(True))
_reduction("ReduceMin", _extreme(False))
_reduction("ReduceMean", lambda x, axes: reductions.mean(_real(x), axes))
_reduction("ReduceLogSumExp", lambda x, axes: reductions.logsumexp(_real(x), axes))


def _position(name: str, find: Callable[..., Tensor]) -> None:
    @rule(name)
    def apply(x: Tensor, *, axis: int, keepdims: int, select_last_index: int) -> Tensor:
        found = find(flip(x, axis) if select_last_index else x, axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - found if select_last_index else found


_position("ArgMax", reductions.argmax)
_position("ArgMin", reductions.argmin)


@rule("Hardmax")
def _hardmax(x: Tensor, *, axis: int) -> Tensor:
    winners = reductions.argmax(x, axis, keepdims=True)
    return cast(winners == places_along(axis_of(x, axis), x.shape), x.dtype)


def _shifted(x: Tensor, axis: int, places: int, fill: int) -> Tensor:
    is_new = places_along(axis, x.shape) < places
    return where(is_new, fill, roll(x, places, axis)) if places else x


def _running(name: str, combine: Callable[[Tensor, int], Tensor], start: int) -> None:
    @rule(name)
    def apply(x: Tensor, axis: Known, *, exclusive: int, reverse: int) -> Tensor:
        along = axis_of(x, axis.item())
        turned = [along] if reverse else []
        terms = _shifted(flip(x, turned), along, int(bool(exclusive)), start)
        return flip(cast(combine(terms, along), x.dtype), turned)


_running("CumSum", reductions.cumsum, 0)
_running("CumProd", running_product, 1)


@rule("TopK", outputs=2)
def _top(x: Tensor, k: Known, *, axis: int, largest: int, sorted: int) -> list[Tensor]:
    """One pass for each of the `k`. They always come sorted, and ties in their own order."""
    rows, count = moveaxis(x, axis, -1), k.item()
    if not 0 <= count <= rows.shape[-1]:
        raise ShapeError(f"cannot take {count} elements from axis {axis} of {x.type}")

    def step(carries: list[Tensor], _: list[Tensor]) -> list[Tensor]:
        (is_left,) = carries
        scores = where(is_left, rows, x.dtype.limits[not largest])
        best = (reductions.max if largest else reductions.min)(scores, -1, keepdims=True)
        place = reductions.argmax(is_left & ((scores == best) | isnan(scores)), -1, keepdims=True)
        is_other = place != places_along(x.ndim - 1, rows.shape)
        return [is_left & is_other, squeeze(best, -1), squeeze(place, -1)]

    _, *stacks = emit_scan(step, [constant(True, boolean, rows.shape)], (), count, reverse=False)
    return [moveaxis(stack, 0, axis) for stack in stacks]
