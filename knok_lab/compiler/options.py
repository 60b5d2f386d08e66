"""What the worker is told about a compile, beyond IREE's flags."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    is_host: bool  # the kernels read NumPy's arrays where they lie
    retiles: bool
    unfused: frozenset[int] = frozenset()  # the numbers of nodes that get kernels of their own
