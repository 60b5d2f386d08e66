"""What the worker is told about a compile, beyond IREE's flags."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    backend: str
    retiles: bool
    unfused: frozenset[int] = frozenset()  # the numbers of nodes that get kernels of their own
    packs: bool = False  # whether IREE will pack the operands of products
    has_f64: bool = True
    plans_products: bool = False  # whether convolutions and batched products get our kernels

    @property
    def is_host(self) -> bool:
        """Whether the kernels read NumPy's arrays where they lie."""
        return self.backend in ("llvm-cpu", "vmvx")

    @property
    def is_spirv(self) -> bool:
        return self.backend.endswith("spirv")
