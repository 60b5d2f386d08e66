"""Branches and loops."""

import math
from typing import Any

import numpy as np

from knok_lab.frontends.onnx.rules.table import Body, Either, Known, rule
from knok_lab.frontends.onnx.values import as_tensor
from knok_lab.ir.errors import ShapeError, SourceError
from knok_lab.language.ops.control import cond, emit_scan
from knok_lab.language.ops.creation import arange
from knok_lab.language.ops.shapes import flip, moveaxis
from knok_lab.language.tensor import Tensor


@rule("If", outputs=math.inf)
def _if(condition: Either, *, then_branch: Body, else_branch: Body) -> Any:
    if isinstance(condition, np.ndarray):
        return then_branch() if condition.item() else else_branch()
    return cond(
        condition,
        lambda: list(map(as_tensor, then_branch())),
        lambda: list(map(as_tensor, else_branch())),
    )


def _next(results: list[Any], carries: list[Tensor]) -> list[Tensor]:
    tensors = list(map(as_tensor, results))
    for old, new in zip(carries, tensors, strict=False):
        if old.type != new.type:
            raise ShapeError(
                f"a loop's value starts as {old.type}, but becomes {new.type}",
                "Only loops whose values keep their types are supported.",
            )
    return tensors


@rule("Scan", outputs=math.inf)
def _scan(
    *operands: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
) -> list[Tensor]:
    def turned(x: Tensor, directions: list[int] | None, place: int) -> Tensor:
        return flip(x, 0) if directions and directions[place] else x

    count = len(operands) - num_scan_inputs
    sequences = [
        turned(
            moveaxis(x, scan_input_axes[k] if scan_input_axes else 0, 0), scan_input_directions, k
        )
        for k, x in enumerate(operands[count:])
    ]
    if len({len(x) for x in sequences}) != 1:
        raise ShapeError(f"Scan cannot count its steps from {[x.type for x in sequences]}")
    results = emit_scan(
        lambda carries, items: _next(body(*carries, *items), carries),
        operands[:count],
        sequences,
        len(sequences[0]),
        reverse=False,
    )
    return results[:count] + [
        moveaxis(
            turned(x, scan_output_directions, k), 0, scan_output_axes[k] if scan_output_axes else 0
        )
        for k, x in enumerate(results[count:])
    ]


@rule("Loop", outputs=math.inf)
def _loop(trips: Known | None, proceeds: Known | None, *starts: Tensor, body: Body) -> list[Tensor]:
    refusal = SourceError(
        "a Loop that stops on a condition is not supported", "Give it only a trip count."
    )
    if trips is None:
        raise refusal

    def step(carries: list[Tensor], items: list[Tensor]) -> list[Tensor]:
        goes_on, *results = body(*items, np.array(True), *carries)
        if proceeds is not None and not (isinstance(goes_on, np.ndarray) and goes_on.all()):
            raise refusal
        return _next(results, carries)

    count = max(0, trips.item()) if proceeds is None or proceeds.item() else 0
    return emit_scan(step, starts, [arange(count)], count, reverse=False)
