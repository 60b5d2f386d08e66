"""What is known of a compiled program's kernels and tensors, whether we or IREE formed them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from knok_lab.ir.locations import Chain, Location


class Loops(NamedTuple):
    """How one kernel's code runs."""

    strategy: str
    threads: Sequence[int] = ()  # in a GPU's workgroup
    lengths: Sequence[int] = ()
    summed: Sequence[int] = ()  # the places of the loops that are reduced
    tiles: Mapping[str, Sequence[int]] = {}  # by level, a size for each loop, or 0 for all of it
    shape: Sequence[int] = ()  # of the output
    tile: Sequence[int] = ()  # the part of it that one workgroup computes


class Dispatch(NamedTuple):
    """One place in the program where a kernel is run."""

    work: tuple[tuple[Chain, ...], ...]  # the nodes behind each op of its body
    computes: bool  # and does not only copy
    bytes: int  # that it loads and stores, counting each once
    repeats: int = 1  # 0 if it runs only when the program is loaded
    is_certain: bool = False  # it is under no branch, so it runs `repeats` times in every call
    tiles: int = 0  # if it is in a chain of kernels that run tile by tile


class StoredTensor(NamedTuple):
    type: str
    bytes: int
    role: str  # argument, temporary or result
    argument: int  # its place, if it is one
    location: Location  # of what writes it
    first: int  # the dispatches during which it lives, from 1
    last: int


class Report(NamedTuple):
    dispatches: Sequence[Dispatch] = ()
    tensors: Sequence[StoredTensor] = ()
    # In the order that they run: a kernel's symbol, and the number of its dispatch or 0.
    launches: Sequence[tuple[str, int]] = ()
    # By symbol. The Dispatch is what the code alone tells, for a launch that has no number.
    kernels: Mapping[str, tuple[Loops, Dispatch | None]] = {}
    temporary_bytes: int = 0
    result_bytes: int = 0
    features: Sequence[str] = ()  # of the CPU that it is for

    @classmethod
    def from_json(cls, stored: Any) -> Report:
        """JSON has made a list of each tuple."""
        report = cls(*_with_tuples(stored))
        tensors = (StoredTensor(*fields) for fields in report.tensors)
        kernels = report.kernels.items()
        return report._replace(
            dispatches=[Dispatch(*fields) for fields in report.dispatches],
            tensors=[x._replace(location=Location(*x.location)) for x in tensors],
            kernels={name: (Loops(*a), b and Dispatch(*b)) for name, (a, b) in kernels},
        )


def _with_tuples(stored: Any) -> Any:
    if isinstance(stored, dict):
        return {key: _with_tuples(value) for key, value in stored.items()}
    return tuple(map(_with_tuples, stored)) if isinstance(stored, list) else stored
