"""This CPU's peak rates, measured with graphs that do nothing but multiply or move memory."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np

from knok_lab.compiler.targets import find_target
from knok_lab.ir.nodes import Function
from knok_lab.ir.source import Origin
from knok_lab.ir.types import TensorType, f32
from knok_lab.language.tracer import Trace, bind
from knok_lab.runtime.instance import Instance
from knok_lab.runtime.timing import measure

_PRODUCT = (1536, 256), (256, 256)  # its operands stay in the caches
_MOVED_BYTES = (3 * 2**17, 3 * 2**19, 3 * 2**21, 3 * 2**25)  # from the nearer caches out to memory
_BUDGET = 0.1


@dataclass(frozen=True, repr=False)
class Peaks:
    """With all the threads."""

    flops: float  # a second, in f32
    bandwidths: tuple[float, ...]  # bytes a second, for each of _MOVED_BYTES

    def bandwidth(self, moved: float) -> float:
        """For work that moves that many bytes, which decides the cache that it fits in."""
        sizes = np.log(_MOVED_BYTES)
        return float(np.interp(math.log(max(moved, 1)), sizes, self.bandwidths))

    def __repr__(self) -> str:
        return (
            f"Peaks: {self.flops / 1e9:.0f} GFLOP/s in f32, {max(self.bandwidths) / 1e9:.0f} GB/s "
            f"in cache and {self.bandwidths[-1] / 1e9:.0f} GB/s in memory."
        )


def _best_seconds(op: str, *shapes: tuple[int, ...]) -> float:
    with Trace() as trace:
        trace.origin = Origin(op)
        operands = [trace.parameter(TensorType(f32, shape)) for shape in shapes]
        function: Function = trace.function(op, operands, [bind(op, *operands)], 0)
    instance = Instance(function, find_target("cpu"))
    arrays = [np.ones(shape, np.float32) for shape in shapes]
    instance.load()
    return min(measure(lambda: instance.update(arrays), _BUDGET).seconds)


@cache
def machine_peaks() -> Peaks:
    """Measured once in a process, which takes half a second."""
    (rows, terms), (_, columns) = _PRODUCT
    return Peaks(
        2 * rows * terms * columns / _best_seconds("matmul", *_PRODUCT),
        tuple(size / _best_seconds("add", *[(size // 12,)] * 2) for size in _MOVED_BYTES),
    )
