"""The choices that decide a function's speed: from the cost model, or as `tune` found them."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from knok_lab.compiler import cache as disk
from knok_lab.compiler.targets import Target
from knok_lab.hardware import processor
from knok_lab.ir.nodes import Function, Node
from knok_lab.ir.printer import digest
from knok_lab.primitives.terms import summed_terms
from knok_lab.schedule.costs import flops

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


def _repays_packing(node: Node) -> bool:
    """Packing costs a copy of each matrix, but it pads to whole tiles and lays them in order."""
    if node.op != "matmul" or len(node.type.shape) != 2:
        return False
    (rows, columns), terms = node.type.shape, summed_terms(node)
    is_wide = columns >= _WIDEST_UNPACKED or terms * columns >= _LARGEST_UNPACKED
    is_ragged = bool(rows % 8 or columns % 32 or terms % 4)
    return min(rows, columns, terms) >= _SMALLEST_PACKED_SIDE and (is_wide or is_ragged)


@dataclass(frozen=True)
class Choices:
    """What `tune` may change in a plan."""

    packs: bool | None = None  # None leaves it to the cost model, product by product
    is_threaded: bool = True
    chains: bool = True  # whether kernels may take turns on a few rows at a time

    def __str__(self) -> str:
        packing = {None: "packed where it pays", True: "packed", False: "unpacked"}[self.packs]
        threads = "threads" if self.is_threaded else "one thread"
        return f"{packing}, {threads}, {'tile by tile' if self.chains else 'kernel by kernel'}"


def _key(function: Function, target: Target, extra: Sequence[str]) -> str:
    machine = processor.description(), processor.cores()
    return disk.key("plan choices", digest(function), target.flags, tuple(extra), machine)


def remember(function: Function, target: Target, extra: Sequence[str], choices: Choices) -> None:
    disk.store(_key(function, target, extra), json.dumps(asdict(choices)).encode())


def choose(function: Function, target: Target, extra: Sequence[str]) -> Choices:
    stored = disk.load(_key(function, target, extra))
    return Choices(**json.loads(stored)) if stored else Choices()


def repays_data_tiling(function: Function, target: Target) -> bool:
    """Whether IREE should pack the products, where it forms the CPU's kernels itself."""
    products = [node for node in function.walk() if node.op in ("matmul", "conv")]
    packable = sum(flops(node) for node in products if _repays_packing(node))
    return target.kind.backend == "llvm-cpu" and 2 * packable > sum(map(flops, products))


def asks_for_packing(flags: Sequence[str]) -> bool:
    """Whether one of these turns on IREE's data tiling, which has several flags."""
    return any(flag.endswith(("data-tiling", "data-tiling=true")) for flag in flags)


def flags_for(target: Target, extra: Sequence[str], *, packs: bool = False) -> tuple[str, ...]:
    """The whole command line. A user's flag replaces ours of the same name."""
    flags = [*target.flags, *PORTABLE_FLAGS]
    if packs:
        flags.append(_PACKING)
    overridden = {flag.partition("=")[0] for flag in extra}
    return (*(flag for flag in flags if flag.partition("=")[0] not in overridden), *extra)
