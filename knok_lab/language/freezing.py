"""Copies a function with all that it reads, so that a later trace sees today's values."""

import contextlib
import copy
import dis
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np


def global_names(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from global_names(inner)


def visible_names(function: FunctionType) -> Iterator[str]:
    yield from function.__globals__
    yield from function.__builtins__


class _Freezer:
    def __init__(self, module: str) -> None:
        self.module = module  # functions from other modules are libraries, and are left alone
        self.copies: dict[int, Any] = {}

    def value(self, value: Any) -> Any:
        if id(value) in self.copies:
            return self.copies[id(value)]
        if isinstance(value, FunctionType):
            return self.function(value) if value.__module__ == self.module else value
        if isinstance(value, np.ndarray):
            return self.copies.setdefault(id(value), value.copy())
        if type(value) is tuple:
            return tuple(map(self.value, value))
        if type(value) is list:
            items = self.copies[id(value)] = []
            items += map(self.value, value)
            return items
        if type(value) is dict:
            entries = self.copies[id(value)] = {}
            entries.update((key, self.value(item)) for key, item in value.items())
            return entries
        if not isinstance(value, ModuleType):
            with contextlib.suppress(TypeError, copy.Error):  # a lock or an open file
                return copy.deepcopy(value, self.copies)
        return value

    def function(self, function: FunctionType) -> FunctionType:
        scope = {"__builtins__": function.__builtins__, "__name__": self.module}
        cells = tuple(CellType() for _ in function.__closure__ or ())
        frozen = FunctionType(function.__code__, scope, function.__name__, None, cells)
        self.copies[id(function)] = frozen
        frozen.__defaults__ = self.value(function.__defaults__)
        frozen.__kwdefaults__ = self.value(function.__kwdefaults__)
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            try:
                cell.cell_contents = self.value(original.cell_contents)
            except ValueError:
                raise NameError("a variable of the enclosing function is not set yet") from None
        for name in global_names(function.__code__):
            for space in (function.__globals__, function.__builtins__):
                with contextlib.suppress(KeyError):
                    scope[name] = self.value(space[name])
                    break
            else:
                raise NameError(f"name {name!r} is not defined", name=name)
        return frozen


def freeze(function: FunctionType) -> FunctionType:
    """Raises NameError if the function reads a name that has no value yet."""
    return _Freezer(function.__module__).function(function)
