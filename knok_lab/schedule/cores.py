"""What the cost model knows about one core of the CPU that a plan is for."""

from collections.abc import Collection
from typing import NamedTuple

from knok_lab.schedule.dots import Dot, dots_of

# Of the second cache. A larger one is usually shared, as on Apple's CPUs.
_SMALLEST_CACHE, _USUAL_CACHE, _LARGEST_CACHE = 2**18, 2**19, 2**20


class Core(NamedTuple):
    vector_bytes: int
    registers: int
    dots: tuple[Dot, ...] = ()  # its instructions for products of narrow numbers
    cache_bytes: int = _USUAL_CACHE

    @classmethod
    def of(cls, features: Collection[str], cache_bytes: int | None = None) -> Core:
        """From LLVM's names for the CPU's instruction sets. Without these, it is Arm's NEON."""
        known = {"avx512f": (64, 32), "avx2": (32, 16), "sse2": (16, 16)}
        vectors = next((known[name] for name in known if name in features), (16, 32))
        cache_bytes = min(max(cache_bytes or _USUAL_CACHE, _SMALLEST_CACHE), _LARGEST_CACHE)
        return cls(*vectors, dots_of(features), cache_bytes)

    @property
    def largest_panel(self) -> int:
        """In bytes. The rest of the cache is for the rows that pass by it."""
        return self.cache_bytes // 2

    @property
    def largest_row_tile(self) -> int:
        """In bytes: the rows of a product's left operand that a workgroup takes."""
        return self.cache_bytes * 3 // 8

    @property
    def largest_chain_tile(self) -> int:
        return self.cache_bytes // 4
