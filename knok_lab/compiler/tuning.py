"""Chooses IREE's flags for a function."""

from collections.abc import Sequence

from knok_lab.compiler.costs import flops
from knok_lab.compiler.targets import Target
from knok_lab.ir.nodes import Function, Node

_ALWAYS = (
    "--iree-input-type=none",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-opt-level=O3",
    # Constants are folded before lowering. IREE would hand out one shared buffer for a result.
    "--iree-opt-const-expr-hoisting=false",
    "--iree-opt-const-eval=false",
)
_SMALLEST_PACKED_SIDE = 256


def _repays_packing(node: Node) -> bool:
    if node.op != "matmul" or len(node.type.shape) != 2:
        return False
    return min(*node.type.shape, node.operands[0].type.shape[1]) >= _SMALLEST_PACKED_SIDE


def choose_flags(function: Function, target: Target, extra: Sequence[str]) -> tuple[str, ...]:
    """The whole command line. A user's flag replaces ours of the same name."""
    flags = [*target.flags, *_ALWAYS]
    products = [node for node in function.walk() if node.op in ("matmul", "conv")]
    packable = sum(flops(node) for node in products if _repays_packing(node))
    if target.backend == "llvm-cpu" and 2 * packable > sum(map(flops, products)):
        flags.append("--iree-opt-data-tiling")
    overridden = {flag.partition("=")[0] for flag in extra}
    return (*(flag for flag in flags if flag.partition("=")[0] not in overridden), *extra)
