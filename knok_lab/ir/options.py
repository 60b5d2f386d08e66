"""What the worker is told about a compile, beyond IREE's flags."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    backend: str
    has_f64: bool
    retiles: bool
    unfused: frozenset[int] = frozenset()  # the numbers of nodes that get kernels of their own

    @property
    def is_host(self) -> bool:
        """Whether the kernels read NumPy's arrays where they lie."""
        return self.backend in ("llvm-cpu", "vmvx")
