"""A graph's intermediate values, by the names that its code gave them."""

from collections.abc import Iterator, Mapping, Sequence

from knok_lab.ir.errors import OptionError, unknown_choice
from knok_lab.ir.nodes import Function
from knok_lab.ir.printer import value_labels
from knok_lab.ir.types import Array
from knok_lab.primitives.evaluator import detached, evaluate


class UnknownValue(OptionError, KeyError):
    """No value has that name."""


class Values(Mapping[str, Array]):
    """Each is computed by the reference when asked for. A name used again is `h.1`, `h.2`."""

    def __init__(self, function: Function, arguments: Sequence[Array]) -> None:
        self._function, self._arguments = function, arguments
        self._values = {label: v for v, label in value_labels(function).items() if v.name}

    def __getitem__(self, name: str) -> Array:
        if name not in self._values:
            error = unknown_choice("value", name, list(self._values)[:40])
            raise UnknownValue(error.message, error.hint)
        part = self._function.returning([self._values[name]])
        return detached(evaluate(part, self._arguments), self._arguments)[0]

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {value.type}" for name, value in self._values.items())
