"""Ways through the ops of real MLIR."""

from collections.abc import Iterator
from typing import Any


def inside(op: Any) -> Iterator[Any]:
    return (child.operation for region in op.regions for block in region for child in block)


def within(op: Any) -> Iterator[Any]:
    """Every op at any depth, each before its own contents."""
    for child in inside(op):
        yield child
        yield from within(child)


def symbol(op: Any) -> str:
    return str(op.attributes["sym_name"].value) if "sym_name" in op.attributes else ""
