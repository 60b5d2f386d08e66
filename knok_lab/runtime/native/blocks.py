"""Memory that is used again, since fresh pages are slow to touch. Native code: see `language.py`.

A block starts on a cache line. The two words before it say how it was allocated.
"""

from knok_lab.runtime.native.language import WORD, Record, call_at, copy_bytes
from knok_lab.runtime.native.records import Blocks

MOST_KEPT = 256
_MOST_KEPT_BYTES = 256 * 2**20
_CACHE_LINE = 64
_HEADER_BYTES = 2 * WORD


class _Header(Record):
    allocation: int
    bytes: int


def _size(block: int) -> int:
    return _Header(block - _HEADER_BYTES).bytes


def _allocate(blocks: Blocks, size: int) -> int:
    numpy = blocks.allocator
    allocation = call_at(numpy.malloc, numpy.context, size + _HEADER_BYTES + _CACHE_LINE)
    if not allocation:
        return 0
    block = (allocation + _HEADER_BYTES + _CACHE_LINE - 1) & -_CACHE_LINE
    header = _Header(block - _HEADER_BYTES)
    header.allocation = allocation
    header.bytes = size
    return block


def _free(blocks: Blocks, block: int) -> None:
    if block:
        header = _Header(block - _HEADER_BYTES)
        size = header.bytes + _HEADER_BYTES + _CACHE_LINE
        call_at(blocks.allocator.free, blocks.allocator.context, header.allocation, size)


def _take_out(blocks: Blocks, place: int) -> int:
    block = blocks.kept[place]
    blocks.count -= 1
    blocks.bytes -= _size(block)
    for later in range(blocks.count - place):
        blocks.kept[place + later] = blocks.kept[place + later + 1]
    return block


def take_result(blocks: Blocks, size: int) -> int:
    """NumPy's `malloc` for a large result. The block freed last is the likeliest to be cached."""
    for age in range(blocks.count):
        if _size(blocks.kept[blocks.count - 1 - age]) == size:
            return _take_out(blocks, blocks.count - 1 - age)
    return _allocate(blocks, size)


def keep_result(blocks: Blocks, block: int, _: int) -> None:
    """NumPy's `free`. However large this block is, there is room for it."""
    if not block:
        return
    room = max(0, _MOST_KEPT_BYTES - _size(block))
    while blocks.count == MOST_KEPT or blocks.bytes > room:
        _free(blocks, _take_out(blocks, 0))
    blocks.kept[blocks.count] = block
    blocks.count += 1
    blocks.bytes += _size(block)


def resize_result(blocks: Blocks, block: int, size: int) -> int:
    """NumPy's `realloc`."""
    resized = _allocate(blocks, size)
    if resized and block:
        copy_bytes(resized, block, min(size, _size(block)))
        _free(blocks, block)
    return resized


def take_arena(blocks: Blocks, size: int) -> int:
    """All programs share one arena. A call that finds it in use gets another."""
    arena = blocks.arena
    blocks.arena = 0
    if arena and _size(arena) >= size:
        return arena
    _free(blocks, arena)
    return _allocate(blocks, size)


def keep_arena(blocks: Blocks, arena: int) -> None:
    _free(blocks, blocks.arena)
    blocks.arena = arena


def free_all(blocks: Blocks) -> None:
    keep_arena(blocks, 0)
    while blocks.count:
        _free(blocks, _take_out(blocks, 0))
