"""Refuses draws from global or unseeded random generators while a graph is traced."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from types import CodeType
from typing import Any

from knok_lab.ir.errors import SourceError
from knok_lab.language.sites import is_installed, is_library
from knok_lab.locks import new_lock

_TOOL = 4  # one of the two ids in `sys.monitoring` that Python leaves unassigned
_GENERATORS = {"np.random": "numpy.random.mtrand", "random": "random"}
_MAKERS = ("numpy.random", "default_rng"), ("numpy.random", "RandomState"), ("random", "Random")
_NOT_DRAWS = ("seed", "get_state", "getstate", "set_state", "setstate")

_watched: list[int] = []  # the thread of each trace under way
_lock = new_lock()


def global_generator_name(candidate: Any) -> str | None:
    """`np.random` or `random`, if `candidate` is the generator behind that module's functions."""
    for name, module in _GENERATORS.items():
        function = getattr(sys.modules.get(module), "random", None)
        if function is not None and candidate is function.__self__:
            return name
    return None


def _drawn_from(function: Any, first_argument: Any) -> str | None:
    while type(function) is functools.partial:
        function = function.func
    kind = type(function).__name__  # no other kind is asked for attributes, which could run code
    is_bound = kind in ("method", "builtin_function_or_method")
    name = global_generator_name(function.__self__ if is_bound else first_argument)
    is_draw = name and getattr(function, "__name__", "") not in _NOT_DRAWS
    return name if is_draw and (is_bound or "function" in kind or "method" in kind) else None


def _is_unseeded(function: Any, first_argument: Any) -> bool:
    """Whether this call makes a generator that would give each size other numbers."""
    if first_argument is not None and first_argument is not sys.monitoring.MISSING:
        return False
    makers = (getattr(sys.modules.get(module), name, None) for module, name in _MAKERS)
    return any(function is maker for maker in makers)


def _before_call(code: CodeType, _offset: int, function: Any, first_argument: Any) -> Any:
    # A frozen dataclass sets each field so, and watching that would halve the tracer's speed.
    sets_a_field = function is object.__setattr__ and code.co_name == "__init__"
    if sets_a_field or is_library(code.co_filename) or code.co_name == "seed":
        return sys.monitoring.DISABLE
    if threading.get_ident() in _watched:
        called = first_argument if function is map else function
        is_unseeded = _is_unseeded(function, first_argument) and not is_installed(code.co_filename)
        if name := "an unseeded generator" if is_unseeded else _drawn_from(called, first_argument):
            raise SourceError(
                f"a graph cannot draw from {name}",
                "Its Python runs once, so every call would get the same numbers.\n"
                "Draw them outside and pass them as an argument, or make a constant with\n"
                "np.random.default_rng(seed).",
            )
    return None


@contextlib.contextmanager
def refusing_global_draws() -> Iterator[None]:
    """Only this thread's draws are refused."""
    monitoring, thread = sys.monitoring, threading.get_ident()
    with _lock:
        if not _watched:
            monitoring.use_tool_id(_TOOL, "knok-lab")
            monitoring.register_callback(_TOOL, monitoring.events.CALL, _before_call)
            monitoring.set_events(_TOOL, monitoring.events.CALL)
        _watched.append(thread)
    try:
        yield
    finally:
        with _lock:
            _watched.remove(thread)
            if not _watched:
                monitoring.free_tool_id(_TOOL)
