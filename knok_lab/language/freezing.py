"""Keeps a function with all that it reads, so that every later trace sees today's values.

`pickle` does the copying. It is taught to copy the user's own functions, classes and modules,
and to share those of libraries.
"""

import abc
import copy
import dis
import io
import pickle
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import (
    BuiltinFunctionType,
    CellType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from knok_lab.language.draws import global_generator_name
from knok_lab.language.sites import is_installed

Reduced = tuple[Any, ...]  # how to make an object again, as `__reduce__` says it

_HEAP_TYPE = 1 << 9  # among a class's flags: it is not built into Python or an extension
_GLOBAL_LOADS = ("LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS")
_CLASS_SKELETON = ("__module__", "__slots__", "__orig_bases__")  # needed to create the class
_NOT_COPIED = ("__dict__", "__weakref__", "__init_subclass__", "_abc_impl", *_CLASS_SKELETON)
_READS_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__"}


def _with_inner_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _with_inner_code(inner)


def global_names(code: CodeType) -> Iterator[str]:
    steps = (step for inner in _with_inner_code(code) for step in dis.get_instructions(inner))
    return (step.argval for step in steps if step.opname in _GLOBAL_LOADS)


def _builtins_of(function: Any) -> Mapping[str, Any]:
    """For a cell's function, these are the notebook's variables too."""
    builtins: Mapping[str, Any] = function.__builtins__
    return builtins


def visible_names(function: FunctionType) -> Iterator[str]:
    yield from function.__globals__
    yield from _builtins_of(function)


@dataclass
class _Shared:
    """Stands for an object that the copy shares with the original."""

    original: Any


def _same(original: Any) -> Any:
    return original


def _set_attributes(owner: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)


def _fill_function(function: FunctionType, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    function.__globals__.update(state[0])
    _set_attributes(function, state[1])


def _new_module(original: ModuleType) -> ModuleType:
    """What is never set on it is read from the original."""
    module = ModuleType(original.__name__)
    vars(module)["__getattr__"] = lambda name: getattr(original, name)
    return module


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, home: str) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.home = home  # the graph's own module, which may be an installed one
        self.shared: list[Any] = []
        self.is_complete = True
        self._scopes: dict[int, dict[str, Any]] = {}
        self._spelled_names: set[str] = set()
        self._unread: dict[ModuleType, set[str]] = {}  # attributes that are not copied so far

    def _is_users_module(self, name: str | None) -> bool:
        path = getattr(sys.modules.get(name or ""), "__file__", None)
        if name in (self.home, "__main__"):
            return True
        return not is_installed(path) if path else name not in sys.stdlib_module_names

    def _is_shared(self, value: Any) -> bool:
        if isinstance(value, FunctionType):
            return value.__module__ != self.home and is_installed(value.__code__.co_filename)
        if isinstance(value, type):  # an enum, say, cannot be made a second time
            is_plain = type(value) in (type, abc.ABCMeta) and value.__flags__ & _HEAP_TYPE
            return not (is_plain and self._is_users_module(value.__module__))
        if isinstance(value, ModuleType):
            return not self._is_users_module(value.__name__)
        if isinstance(value, BuiltinFunctionType):
            return isinstance(value.__self__, ModuleType | None)
        return type(value) in (_Shared, CodeType, object)

    def persistent_id(self, value: Any) -> int | None:
        if not self._is_shared(value):
            return None
        self.shared.append(value.original if type(value) is _Shared else value)
        return len(self.shared) - 1

    def reducer_override(self, value: Any) -> Any:
        match value:
            case FunctionType():
                return self._function(value)
            case type():
                return self._class(value)
            case ModuleType():
                self._unread[value] = {name for name in vars(value) if name[:2] != "__"}
                return _new_module, (_Shared(value),)
            case CellType():
                return self._cell(value)
            case MethodType():
                return MethodType, (value.__func__, value.__self__)
            case staticmethod() | classmethod():
                return type(value), (value.__func__,)
            case property():
                return property, (value.fget, value.fset, value.fdel)
        return self._instance(value)

    def _instance(self, value: Any) -> Reduced:
        kind = type(value)
        # The copy of an object with a `__del__` could close the original's file.
        if global_generator_name(value) or hasattr(kind, "__del__"):
            return _same, (_Shared(value),)
        try:
            if hasattr(kind, "__deepcopy__") and not isinstance(value, np.ndarray):
                return _same, (_Shared(copy.deepcopy(value)),)
            reduced = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        except TypeError, RuntimeError, ValueError, pickle.PicklingError:  # a lock, say
            return _same, (_Shared(value),)
        return reduced if isinstance(reduced, tuple) else (_same, (_Shared(value),))

    def _cell(self, cell: CellType) -> Reduced:
        try:
            contents = {"cell_contents": cell.cell_contents}
        except ValueError:  # the enclosing function has not set it yet
            self.is_complete, contents = False, {}
        return CellType, (), contents, None, None, _set_attributes

    def _function(self, function: FunctionType) -> Reduced:
        code, values = function.__code__, {}
        for name in global_names(code):
            try:
                is_global = name in function.__globals__
                values[name] = (function.__globals__ if is_global else _builtins_of(function))[name]
            except KeyError:
                self.is_complete = False
        self._spelled_names.update(*(inner.co_names for inner in _with_inner_code(code)))
        # Functions that share their globals go on sharing them.
        start = {"__builtins__": _Shared(_builtins_of(function)), "__name__": function.__module__}
        start["__package__"] = function.__globals__.get("__package__")
        scope = self._scopes.setdefault(id(function.__globals__), start)
        attributes = {name: getattr(function, name) for name in ("__defaults__", "__kwdefaults__")}
        attributes |= vars(function) | {"__annotate__": _Shared(function.__annotate__)}
        arguments = code, scope, function.__name__, None, function.__closure__
        return FunctionType, arguments, (values, attributes), None, None, _fill_function

    def _class(self, kind: type) -> Reduced:
        skeleton = {name: vars(kind)[name] for name in _CLASS_SKELETON if name in vars(kind)}
        attributes = {}
        for name, value in vars(kind).items():
            is_method = isinstance(value, FunctionType | staticmethod | classmethod)
            if name not in _NOT_COPIED and not isinstance(value, MemberDescriptorType):
                is_pythons = name.startswith("__") and not is_method
                attributes[name] = _Shared(value) if is_pythons else value
        arguments = kind.__name__, kind.__bases__, skeleton
        return type(kind), arguments, attributes, None, None, _set_attributes

    def module_attributes(self) -> list[tuple[ModuleType, dict[str, Any]]]:
        """Those that the code so far could read, and that have not been given before."""
        found = []
        for module, unread in self._unread.items():
            reads_any = not self._spelled_names.isdisjoint(_READS_ANY_ATTRIBUTE)
            if names := set(unread) if reads_any else unread & self._spelled_names:
                found.append((module, {name: vars(module)[name] for name in names}))
                unread -= names
        return found


class Frozen:
    """A function and all that it reads, as they are now."""

    def __init__(self, function: FunctionType) -> None:
        writer = _Writer(file := io.BytesIO(), function.__module__)
        writer.dump(function)
        while attributes := writer.module_attributes():  # they may hold functions that read more
            writer.dump(attributes)
        writer.dump([])
        self._content, self._shared = file.getvalue(), writer.shared
        self.is_complete = writer.is_complete  # False if a name that it reads has no value yet

    def thaw(self) -> FunctionType:
        """A new copy, so that what one trace changes, such as a generator, no other one sees."""
        reader = pickle.Unpickler(io.BytesIO(self._content))
        reader.persistent_load = self._shared.__getitem__  # type: ignore[method-assign]
        function: FunctionType = reader.load()
        while attributes := reader.load():
            for module, values in attributes:
                vars(module).update(values)
        return function
