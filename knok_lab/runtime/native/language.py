"""The small part of Python that `translator.py` turns into LLVM IR.

Every value is a 64-bit integer. A function may use variables, arithmetic, comparisons, `if`,
`while`, `for` over a `range`, its module's whole-number constants, and what is defined here.
"""

import annotationlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Self

WORD = 8  # bytes

# A field that several threads use at once. Reading it, writing it and `+=` are atomic.
type Shared = int


class Record(int):
    """The address of some words, which the class's annotations name in order.

    `Step(address)` views an address as a record, and `steps[2]` is the second record after it.
    """

    @classmethod
    @cache
    def fields(cls) -> dict[str, Any]:
        return annotationlib.get_annotations(cls)

    @classmethod
    def nbytes(cls) -> int:
        return WORD * len(cls.fields())

    @classmethod
    def words(cls, **values: int) -> Sequence[int]:
        """A record's contents, for Python to put in memory. Fields that are left out are 0."""
        assert values.keys() <= cls.fields().keys()
        return [values.get(name, 0) for name in cls.fields()]

    if TYPE_CHECKING:

        def __getitem__(self, place: int) -> Self: ...


class Words(int):
    """The address of an array of integers."""

    if TYPE_CHECKING:

        def __getitem__(self, place: int) -> int: ...
        def __setitem__(self, place: int, value: int) -> None: ...


@dataclass(frozen=True)
class Intrinsic:
    """An operation that the translator spells out itself."""

    name: str

    if TYPE_CHECKING:

        def __call__(self, *arguments: Any) -> int: ...


class CFunction(Intrinsic):
    """A function of Python's C API, or else one that `loading.py` finds."""


call_at = Intrinsic("call_at")  # (address, *arguments)
compare_and_swap = Intrinsic("compare_and_swap")  # (field, old, new): whether it was swapped
copy_bytes = Intrinsic("copy_bytes")  # (target, source, count)
load_byte = Intrinsic("load_byte")  # (address)
on_stack = Intrinsic("on_stack")  # (a constant): the address of that many bytes
pause = Intrinsic("pause")  # (): tells the CPU that this thread is spinning

C_INT = 0xFFFFFFFF  # the bits of a word that a C `int` fills
