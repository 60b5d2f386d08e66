"""Chooses IREE's flags for a function."""

from collections.abc import Sequence

from knok_lab.compiler.costs import flops
from knok_lab.compiler.targets import Target
from knok_lab.ir.nodes import Function, Node
from knok_lab.primitives.terms import summed_terms

_ALWAYS = (
    "--iree-input-type=none",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-opt-level=O3",
    # Constants are folded before lowering. IREE would hand out one shared buffer for a result.
    "--iree-opt-const-expr-hoisting=false",
    "--iree-opt-const-eval=false",
)
_PACKING = "--iree-opt-data-tiling"
PORTABLE_FLAGS = (*_ALWAYS, _PACKING)  # those that are not about the target
_SMALLEST_PACKED_SIDE = 64
_WIDEST_UNPACKED = 1024  # a column of such rows no longer stays in the cache
_LARGEST_UNPACKED = 2**19  # elements of the right operand


def _repays_packing(node: Node) -> bool:
    """Packing costs a copy of each matrix, but it lays their tiles in order."""
    if node.op != "matmul" or len(node.type.shape) != 2:
        return False
    (rows, columns), terms = node.type.shape, summed_terms(node)
    return min(rows, terms) >= _SMALLEST_PACKED_SIDE and (
        columns >= _WIDEST_UNPACKED or terms * columns >= _LARGEST_UNPACKED
    )


def choose_flags(function: Function, target: Target, extra: Sequence[str]) -> tuple[str, ...]:
    """The whole command line. A user's flag replaces ours of the same name."""
    flags = [*target.flags, *_ALWAYS]
    products = [node for node in function.walk() if node.op in ("matmul", "conv")]
    packable = sum(flops(node) for node in products if _repays_packing(node))
    if target.kind.backend == "llvm-cpu" and 2 * packable > sum(map(flops, products)):
        flags.append(_PACKING)
    overridden = {flag.partition("=")[0] for flag in extra}
    return (*(flag for flag in flags if flag.partition("=")[0] not in overridden), *extra)
