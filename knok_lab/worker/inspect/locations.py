"""MLIR's locations: keeping them true, and reading them for each line of a module's text."""

from collections.abc import Iterator
from typing import Any

from iree.compiler import ir

from knok_lab.ir.locations import marks_in
from knok_lab.worker.inspect.walking import inside, within

# An op's location, the kernel that it lies in or 0, and whether other kernels may share that code.
Place = tuple[str, int, bool]

NOWHERE: Place = "", 0, False
_EXECUTABLES = ".executable", ".executable.source"


def node_of(op: Any) -> int:
    """The first node that the op's location names, or 0."""
    return next((mark.node for mark in marks_in(str(op.location))), 0)


def kernel_of(op: Any) -> int:
    """The one kernel that the op's location names, or 0."""
    named = {mark.kernel for mark in marks_in(str(op.location))}
    return named.pop() if len(named) == 1 else 0


def mark_kernel(op: Any, number: int) -> None:
    """What IREE derives from a dispatch gets its location, which so far named only one node."""
    op.location = ir.Location.file("node", node_of(op), number)


def locate_implied_bodies(root: Any) -> None:
    """The multiply inside a `linalg.matmul` is built with the location of the op's operand."""
    for op in inside(root):
        if not op.name.startswith("linalg."):
            locate_implied_bodies(op)
        elif op.name != "linalg.generic":
            for step in inside(op):
                step.location = op.location


def locate_fused_loops(root: Any) -> None:
    """A loop nest that IREE fused from several ops has the location of only one of them."""
    for op in within(root):
        if op.name == "linalg.generic":
            places = [op.location, *(step.location for step in inside(op))]
            op.location = ir.Location.fused(places)


def simplify_for_llvm(root: Any, kernel: Any = None) -> None:
    """An instruction can have only one place: the inlined op's own, or else its kernel."""
    for op in inside(root):
        while isinstance(op.location, ir.CallSiteLoc):
            op.location = op.location.callee
        if kernel is not None and isinstance(op.location, ir.FusedLoc):
            op.location = kernel
        simplify_for_llvm(op, op.location if op.name == "func.func" else kernel)


def place_of(op: Any, parent: Place) -> Place:
    _, kernel, is_shared = parent
    is_kernel = op.name.startswith("flow.dispatch.") or (is_shared and "func" in op.name)
    named = kernel_of(op) if is_kernel or op.name.endswith(".export") else 0
    return str(op.location), named or kernel, is_shared or op.name.endswith(_EXECUTABLES)


def _places(op: Any, parent: Place) -> Iterator[Place]:
    for child in inside(op):
        yield (place := place_of(child, parent))
        yield from _places(child, place)


def line_places(module: Any, text: str) -> list[Place]:
    """The place of each line of the module's `text`. Parsed again, each op knows its line."""
    starts: dict[int, Place] = {}
    parsed = ir.Module.parse(text)
    pairs = zip(within(parsed.operation), _places(module.operation, NOWHERE), strict=True)
    for op, place in pairs:
        starts.setdefault(getattr(op.location, "start_line", 0), place)
    places, open_ops = [], [(-1, NOWHERE)]
    for number, line in enumerate(text.splitlines(), 1):
        depth = len(line) - len(line.lstrip())
        while open_ops[-1][0] >= depth + (number not in starts):
            open_ops.pop()
        if number in starts:
            open_ops.append((depth, starts[number]))
        places.append(open_ops[-1][1])
    return places
