"""Refuses an `x += e` that NumPy would make in place, and that would do nothing here."""

from collections.abc import Iterator
from dataclasses import dataclass

from knok_lab.ir.errors import SourceError
from knok_lab.ir.nodes import Function, Value
from knok_lab.language.tensor import Tensor


@dataclass(frozen=True, eq=False)
class _Update:
    old: Tensor
    new: Tensor
    time: int


def _with_bases(tensor: Tensor | None) -> Iterator[Tensor]:
    while tensor is not None:
        yield tensor
        tensor = tensor.base


class Updates:
    """The augmented assignments of one trace. Times are those of `UserCode.time`."""

    def __init__(self) -> None:
        self._by_new_value: dict[Value, _Update] = {}
        self._unused: list[_Update] = []

    def record(self, old: Tensor, new: Tensor, time: int) -> None:
        self._by_new_value[new.value] = _Update(old, new, time)

    def forget(self, stored: Tensor) -> None:
        """`stored` was written to a parameter, as in `y[0] += e`."""
        self._by_new_value.pop(stored.value, None)

    def note_unused(self, function: Function) -> None:
        """Notes the updates in a finished function or body on which none of its results depend."""
        if self._by_new_value:
            needed = set(function.needed_for(function.results))
            unused = (node for node in function.nodes if node not in needed)
            values = (value for node in unused for value in node.results)
            self._unused += filter(None, map(self._by_new_value.get, values))

    def refuse_lost(self) -> None:
        for update in sorted(self._unused, key=lambda update: update.time):
            for tensor in _with_bases(update.old):
                if tensor.is_written or tensor.last_read > update.time:
                    raise _lost(update, tensor)


def _lost(update: _Update, unchanged: Tensor) -> SourceError:
    assert update.new.node is not None
    name = unchanged.name or "x"
    if unchanged.is_written:
        advice = f"Write through the parameter itself, as in {name}[i] += e."
    else:
        advice = f"Return the new value, or update a part with {name} = {name}.at[i].add(e)."
    return SourceError(
        f"this update is lost: it does not change {unchanged.name or 'the original'}",
        f"Unlike in NumPy, it makes a new value, and no result uses that one.\n{advice}",
        update.new.node.origin.path,
    )
