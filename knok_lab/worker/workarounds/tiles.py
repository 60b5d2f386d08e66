"""Replaces the tile sizes that IREE chose for CPU kernels, where better ones are known.

It works on the module after `executable-configurations`, when the kernels are formed. Vector
tiles change only where they divide the loops evenly; other kernels keep IREE's choice.
"""

import math
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

from knok_lab.worker.inspect.schedules import loop_nest, tile_levels
from knok_lab.worker.inspect.walking import inside
from knok_lab.worker.workarounds.kernels import kernels

_ATTRIBUTE = "lowering_config"
_PARALLEL, _SUMMED, _SHARED = "vector_common_parallel", "vector_reduction", "distribution"
_AVX512_FLOATS = 16
_LONGEST_STRIP = 256
_CACHED_PANEL_BYTES = 2**19  # half of a core's second-level cache
_LARGEST_NEAR_OPERAND = 2**22  # bytes; up to here sharing gains nothing
_MOST_PASSING_PANELS = 16
_FEWEST_WORKGROUPS = 64


@dataclass
class _Nest:
    """A linalg op: its loops' lengths, the loop of each operand's axes, and its tiles by level."""

    op: Any
    lengths: list[int]
    reads: list[list[int | None]]
    tiles: dict[str, list[int]]

    @classmethod
    def of(cls, op: Any) -> _Nest:
        loops = loop_nest(op) if "indexing_maps" in op.attributes else ([], [])
        return cls(op, *loops, tile_levels(op))

    @property
    def summed(self) -> list[int]:
        return [loop for loop, size in enumerate(self.tiles.get(_SUMMED, ())) if size]

    @property
    def innermost(self) -> list[int | None]:
        return [loops[-1] if loops else None for loops in self.reads]

    def reduces_matrices(self, stored_along: int) -> bool:
        """Whether loop 1 reduces matrices that all lie in memory along that loop."""
        matrices = {loops[-1] for loops in self.reads if len(loops) == 2}
        return self.summed == [1] and len(self.lengths) == 2 and matrices == {stored_along}

    def save(self) -> None:
        levels = ", ".join(f"{level} = {sizes}" for level, sizes in self.tiles.items())
        self.op.attributes[_ATTRIBUTE] = ir.Attribute.parse(f"#iree_cpu.{_ATTRIBUTE}<{levels}>")


def _set_parallel(nests: list[_Nest], old: list[int], new: list[int]) -> bool:
    """Change the leading vector tiles of every op, if they all agree on them."""
    if any(nest.tiles.get(_PARALLEL, [])[: len(old)] != old for nest in nests):
        return False
    for nest in nests:
        nest.tiles[_PARALLEL][: len(old)] = new
    return True


def _widen_product(root: _Nest, nests: list[_Nest]) -> bool:
    """Two vectors of each output row, not one: each loaded element then feeds twice the FMAs."""
    shape = list(root.op.results[0].type.shape)
    last, width = len(shape) - 1, 2 * _AVX512_FLOATS
    old = root.tiles[_PARALLEL][: last + 1]
    if not root.summed or root.summed[0] <= last or root.innermost[1:] != [last, last]:
        return False
    if root.innermost[0] == last or old[-1] != _AVX512_FLOATS or math.prod(old[:-1]) > 8:
        return False
    if shape[last] % width or root.tiles[_SHARED][last] % width:
        return False
    if root.tiles[_SUMMED][-1] % 4 == 0:  # unrolling further only slows the compile
        root.tiles[_SUMMED][-1] = 4
    return _set_parallel(nests, old, [*old[:-1], width])


def _lengthen_rows(root: _Nest, nests: list[_Nest]) -> bool:
    """IREE adds across a vector's lanes once per tile, so a long tile of one row is far cheaper."""
    if not root.reduces_matrices(stored_along=1):
        return False
    lanes = root.tiles[_SUMMED][1]
    fitting = (count * lanes for count in range(8, 3, -1) if root.lengths[1] % (count * lanes) == 0)
    length = next(fitting, None)
    if length is None or lanes < 4:
        return False
    for nest in nests:
        for level in (_SUMMED, "vector_inner_parallel"):
            if level in nest.tiles:
                if nest.tiles[level] != [0, lanes] or nest.lengths[1:] != root.lengths[1:]:
                    return False
                nest.tiles[level] = [0, length]
    return _set_parallel(nests, root.tiles[_PARALLEL][:1], [1])


def _widen_columns(root: _Nest, nests: list[_Nest]) -> bool:
    """A sum down columns should read whole stretches of each row, not one vector of it."""
    if not root.reduces_matrices(stored_along=0):
        return False
    lanes = root.tiles[_PARALLEL][0]
    widths = (count * lanes for count in (8, 4, 2) if root.lengths[0] % (count * lanes) == 0)
    width = next(widths, None)
    if width is None:
        return False
    root.tiles[_SHARED][0] = width
    return _set_parallel(nests, [lanes], [width])


def _transpose_in_strips(root: _Nest, nests: list[_Nest]) -> bool:
    """Writing a few long rows at a time is faster than writing many short ones."""
    if root.summed or len(nests) > 1 or len(root.innermost) != 2:
        return False
    read, written = root.innermost
    if read is None or written is None or read == written:
        return False
    vectors = root.tiles[_PARALLEL]
    strip = math.gcd(root.lengths[written], _LONGEST_STRIP)
    if min(vectors[read], vectors[written]) < 8 or strip <= root.tiles[_SHARED][written]:
        return False
    root.tiles[_SHARED][read], root.tiles[_SHARED][written] = vectors[read], strip
    return True


def _share_panels(root: _Nest, nests: list[_Nest]) -> bool:
    """IREE gives a workgroup of a deep packed product one pair of panels, each read only once."""
    if root.op.name != "linalg.mmt4d":
        return False
    panels = root.op.operands[1].type
    panel_bytes = math.prod(panels.shape[1:]) * panels.element_type.width // 8
    rows, columns = root.op.results[0].type.shape[:2]
    held = max(1, min(columns, _CACHED_PANEL_BYTES // panel_bytes))
    passing = max(1, min(_MOST_PASSING_PANELS, rows * -(-columns // held) // _FEWEST_WORKGROUPS))
    is_finer = passing * held <= math.prod(root.tiles[_SHARED][:2])
    if is_finer or passing == 1 or columns * panel_bytes <= _LARGEST_NEAR_OPERAND:
        return False
    root.tiles[_SHARED][:2] = passing, held
    return True


_RULES = _share_panels, _widen_columns, _widen_product, _lengthen_rows, _transpose_in_strips


def retile(module: Any) -> None:
    for kernel in kernels(module.operation):
        for rule in _RULES:
            nests = [_Nest.of(op) for op in inside(kernel) if _ATTRIBUTE in op.attributes]
            roots = [nest for nest in nests if {_SHARED, _PARALLEL} <= nest.tiles.keys()]
            if len(roots) == 1 and len(roots[0].op.results) == 1 and rule(roots[0], nests):
                for nest in nests:
                    nest.save()
                break
