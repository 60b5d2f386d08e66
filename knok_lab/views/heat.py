"""Heat maps: blue below zero, orange above, purple for NaN and infinity."""

import math
import struct
import zlib

import numpy as np

from knok_lab.analysis.comparison import wide
from knok_lab.ir.types import Array

_BELOW, _ABOVE, _NOT_FINITE = (0, 114, 178), (230, 126, 0), (170, 51, 170)
_MOST_PIXELS = 96  # a side
_SHOWN_PIXELS = 150


def heat_colour(level: float) -> str:
    """A translucent background for a level from -1 to 1, so that it suits either theme."""
    if not math.isfinite(level):
        return "rgba({},{},{},0.5)".format(*_NOT_FINITE)
    return "rgba({},{},{},{:.2f})".format(*(_BELOW if level < 0 else _ABOVE), 0.45 * abs(level))


def _png(pixels: Array) -> bytes:
    def chunk(kind: bytes, content: bytes) -> bytes:
        body = kind + content
        return struct.pack(">I", len(content)) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 6, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def heat_map(matrix: Array, largest: float) -> tuple[bytes, int, int]:
    """A PNG, and the size to show it at. A pixel shows the most extreme element that it covers."""
    high = low = wide(matrix) if matrix.dtype.kind not in "biu" else matrix.astype(np.float64)
    for axis, size in enumerate(matrix.shape):
        starts = np.unique(np.arange(_MOST_PIXELS) * size // _MOST_PIXELS)
        high, low = np.maximum.reduceat(high, starts, axis), np.minimum.reduceat(low, starts, axis)
    levels = np.where(high >= -low, high, low) / (largest or 1)
    is_finite = np.isfinite(levels)
    pixels = np.empty((*levels.shape, 4), np.uint8)
    pixels[..., :3] = np.where((levels < 0)[..., None], _BELOW, _ABOVE)
    pixels[..., 3] = np.rint(np.abs(np.where(is_finite, levels, 1)) * 15) * 17
    pixels[~is_finite, :3] = _NOT_FINITE
    width, height = (
        max(24, _SHOWN_PIXELS * size // max(matrix.shape)) for size in matrix.shape[::-1]
    )
    # Browsers blur an enlarged image, and the style that stops them does not survive sanitizing.
    repeats = [
        max(1, shown // size) for shown, size in zip((height, width), levels.shape, strict=True)
    ]
    return _png(pixels.repeat(repeats[0], 0).repeat(repeats[1], 1)), width, height
