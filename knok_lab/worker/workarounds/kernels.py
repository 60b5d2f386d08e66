"""Reads the kernels in a module that has been through IREE's `executable-configurations`."""

import re
from collections.abc import Iterator
from typing import Any

from iree.compiler import ir

from knok_lab.ir.errors import IreeFailure
from knok_lab.worker.inspect.walking import inside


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
            raise IreeFailure(f"{op.location}: error: a reduction over a constant is miscompiled")


def cpu_features(module: Any) -> list[str]:
    """Those that the module's kernels were allowed to use."""
    executables = (op for op in inside(module.operation) if op.name == "hal.executable")
    variants = (op for executable in executables for op in inside(executable))
    targets = {str(op.attributes["target"]) for op in variants if "target" in op.attributes}
    listed = (
        found for target in targets for found in re.findall(r'cpu_features = "(.*?)"', target)
    )
    return sorted({name for text in listed for name in re.findall(r"\+([^,]+)", text)})
