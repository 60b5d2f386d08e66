"""Reads the kernels in a module that has been through IREE's `executable-configurations`."""

from collections.abc import Iterator
from typing import Any

from iree.compiler import ir


def inside(op: Any) -> Iterator[Any]:
    return (child.operation for region in op.regions for block in region for child in block)


def kernels(op: Any) -> Iterator[Any]:
    for child in inside(op):
        if child.name == "func.func":
            yield child
        elif child.name.startswith(("hal.executable", "builtin.module")):
            yield from kernels(child)


def _adds_a_constant(op: Any) -> bool:
    if op.name != "linalg.generic" or "reduction" not in str(op.attributes["iterator_types"]):
        return False
    block = op.regions[0].blocks[0]
    varying = set(list(block.arguments)[: -len(op.results)])
    *steps, end = inside(op)
    for step in steps:
        if step.name == "linalg.index" or not varying.isdisjoint(step.operands):
            varying.update(step.results)
    return any(
        total not in varying and not isinstance(total, ir.BlockArgument) for total in end.operands
    )


def require_sound(module: Any) -> None:
    """IREE would add a constant term only once a vector. It can fold a term to one by itself."""
    for kernel in kernels(module.operation):
        for op in filter(_adds_a_constant, inside(kernel)):
            raise RuntimeError(f"{op.location}: error: a reduction over a constant is miscompiled")
