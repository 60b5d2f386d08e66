"""What knok-lab writes into MLIR's locations, and the one place that reads it back.

A location holds marks. `node:N:0` means node N, counting from 1 in `Function.walk()`.
`node:N:K` means only "somewhere in kernel K".
"""

import re
from typing import NamedTuple

# A node's number, and then those of the kept calls that it lies in.
Chain = tuple[int, ...]

_MARK = re.compile(r'\bnode"?:(\d+):(\d+)')


class Mark(NamedTuple):
    node: int
    kernel: int


class Location(NamedTuple):
    """The nodes that a location names, and the kernels that it names in place of a node."""

    chains: tuple[Chain, ...] = ()
    kernels: tuple[int, ...] = ()


def marks_in(text: str) -> list[Mark]:
    """Those of a location, or of a diagnostic that quotes some."""
    return [Mark(int(node), int(kernel)) for node, kernel in _MARK.findall(text)]


def nodes_in(text: str) -> list[int]:
    return [mark.node for mark in marks_in(text) if mark.node]


def parse_location(text: str) -> Location:
    """MLIR puts commas between the places of a fused location, and `at` before a caller's."""
    chains, kernels = [], []
    for marks in filter(None, map(marks_in, text.split(","))):
        if marks[0].kernel:
            kernels.append(marks[0].kernel)
        elif marks[0].node:
            chains.append(tuple(mark.node for mark in marks if mark.node))
    return Location(tuple(chains), tuple(kernels))


def location_text(chain: Chain) -> str:
    return " at ".join(f'"node":{number}:0' for number in chain)
