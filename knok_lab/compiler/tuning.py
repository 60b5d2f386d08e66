"""The choices that decide a function's speed: from the cost model, or as `tune` found them."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from knok_lab.compiler import cache as disk
from knok_lab.compiler.costs import flops, repays_threads
from knok_lab.compiler.targets import Target
from knok_lab.hardware import processor
from knok_lab.ir.nodes import Function, Node
from knok_lab.ir.printer import digest
from knok_lab.primitives.terms import summed_terms

PORTABLE_FLAGS = (  # those that every target gets
    "--iree-input-type=none",
    "--iree-input-demote-f64-to-f32=false",
    "--iree-opt-level=O3",
    # Constants are folded before lowering. IREE would hand out one shared buffer for a result.
    "--iree-opt-const-expr-hoisting=false",
    "--iree-opt-const-eval=false",
)
_PACKING = "--iree-opt-data-tiling"
_SMALLEST_PACKED_SIDE = 64
_WIDEST_UNPACKED = 1024  # a column of such rows no longer stays in the cache
_LARGEST_UNPACKED = 2**19  # elements of the right operand


def _repays_packing(node: Node, target: Target) -> bool:
    """Packing costs a copy of each matrix, but it pads to whole tiles and lays them in order."""
    if node.op != "matmul" or len(node.type.shape) != 2:
        return False
    (rows, columns), terms = node.type.shape, summed_terms(node)
    is_wide = columns >= _WIDEST_UNPACKED or terms * columns >= _LARGEST_UNPACKED
    # On x86 our own vector code takes any size.
    is_ragged = target.arch != "x86_64" and bool(rows % 8 or columns % 32 or terms % 4)
    return min(rows, columns, terms) >= _SMALLEST_PACKED_SIDE and (is_wide or is_ragged)


@dataclass(frozen=True)
class Choices:
    """They matter only on the CPU."""

    packs: bool
    vectorizes: bool
    is_threaded: bool

    def __str__(self) -> str:
        return ", ".join(
            [
                "packed" if self.packs else "unpacked",
                "knok-lab's vectors" if self.vectorizes else "IREE's vectors",
                "threads" if self.is_threaded else "one thread",
            ]
        )


def _key(function: Function, target: Target, extra: Sequence[str]) -> str:
    machine = processor.description(), processor.cores()
    return disk.key("choices", digest(function), target.flags, tuple(extra), machine)


def remember(function: Function, target: Target, extra: Sequence[str], choices: Choices) -> None:
    disk.store(_key(function, target, extra), json.dumps(asdict(choices)).encode())


def choose(function: Function, target: Target, extra: Sequence[str]) -> Choices:
    if (stored := disk.load(_key(function, target, extra))) is not None:
        return Choices(**json.loads(stored))
    products = [node for node in function.walk() if node.op in ("matmul", "conv")]
    packable = sum(flops(node) for node in products if _repays_packing(node, target))
    packs = target.kind.backend == "llvm-cpu" and 2 * packable > sum(map(flops, products))
    return Choices(packs, True, repays_threads(function))


def asks_for_packing(flags: Sequence[str]) -> bool:
    """Whether one of these turns on IREE's data tiling, which has several flags."""
    return any(flag.endswith(("data-tiling", "data-tiling=true")) for flag in flags)


def flags_for(choices: Choices, target: Target, extra: Sequence[str]) -> tuple[str, ...]:
    """The whole command line. A user's flag replaces ours of the same name."""
    flags = [*target.flags, *PORTABLE_FLAGS]
    if choices.packs:
        flags.append(_PACKING)
    overridden = {flag.partition("=")[0] for flag in extra}
    return (*(flag for flag in flags if flag.partition("=")[0] not in overridden), *extra)
