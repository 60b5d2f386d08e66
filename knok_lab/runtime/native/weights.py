"""Packs a plan's weights when it is loaded. The panels then replace the original in memory."""

import math
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from knok_lab.compiler.binary import NativeBinary
from knok_lab.ir.arrays import in_row_major_order
from knok_lab.ir.captured import Captured, View, viewed
from knok_lab.ir.types import Array, Shape
from knok_lab.machine_code import Library
from knok_lab.runtime.native import entry
from knok_lab.runtime.native.encoding import Encoding
from knok_lab.runtime.native.loading import runtime
from knok_lab.schedule.plan import Buffer, Launch, Schedule, symbol_of

_SMALLEST_RELEASED_BYTES = 2**18

type Packer = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class PackedWeight:
    panels: Array
    pack: Packer

    def sources(self, view: View | None, shape: Shape) -> Array:
        """Where each element of the panels came from. Packing the positions themselves shows it."""
        bits = np.dtype(f"u{self.panels.itemsize}")
        positions = np.arange(math.prod(shape), dtype=bits).view(self.panels.dtype)
        return self.pack(viewed(view, positions.reshape(shape))).view(bits)

    def unpack(self, view: View | None, whole: Array) -> None:
        sources = self.sources(view, whole.shape)
        whole.view(sources.dtype).reshape(-1)[sources] = self.panels.view(sources.dtype)


# By the storage, and then by all else that decides the panels.
_known: weakref.WeakKeyDictionary[Any, weakref.WeakValueDictionary[Any, PackedWeight]]
_known = weakref.WeakKeyDictionary()


def _packer(binary: NativeBinary, launch: Launch, library: Library) -> Packer:
    target, source = (binary.schedule.buffers[buffer].type for buffer in launch.buffers)
    buffers = Buffer(source, "argument"), Buffer(target, "result")
    work = (binary.schedule.work[launch.kernel],)
    schedule = Schedule(buffers, (Launch(0, (1, 0), launch.starts),), work, (1,), (), 0)
    encoding = Encoding(schedule, [library.address(symbol_of(0))], {}, is_threaded=False)
    holdings = encoding.program(runtime().process, 1, None), encoding, library
    run = runtime().function(entry.call_for_array, holdings)
    return lambda weight: run(in_row_major_order(weight))


def _can_replace(packed: PackedWeight, weight: Captured) -> bool:
    """Whether the panels hold every value of a weight that is large enough to matter."""
    size, itemsize = math.prod(weight.storage.shape), weight.storage.dtype.itemsize
    if size * itemsize < _SMALLEST_RELEASED_BYTES or size > 256**itemsize:
        return False
    is_held = np.zeros(size, bool)
    is_held[packed.sources(weight.view, weight.storage.shape)] = True
    return bool(is_held.all())


def packed_weight(binary: NativeBinary, launch: Launch, library: Library) -> PackedWeight:
    """What a `Setup` step makes. A graph's sizes, and its variants, share one copy."""
    weight = binary.weights[launch.buffers[1] - len(binary.inputs)]
    known = _known.setdefault(weight.storage, weakref.WeakValueDictionary())
    key = binary.codes[launch.kernel].binary, weight.view, launch.starts
    if (packed := known.get(key)) is None:
        pack = _packer(binary, launch, library)
        packed = known[key] = PackedWeight(pack(weight.array), pack)
        if _can_replace(packed, weight):
            weight.storage.release(partial(packed.unpack, weight.view))
    return packed
