"""Makes a Graph of a Python function."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, overload

from knok_lab.compiler.targets import find_target
from knok_lab.graphs import Graph
from knok_lab.ir.errors import SourceError, without_library_frames
from knok_lab.language.definition import Definition
from knok_lab.language.freezing import global_names
from knok_lab.language.mistakes import UnknownName, user_errors
from knok_lab.language.python_body import PythonBody


def from_function(
    function: FunctionType,
    annotations: Mapping[str, Any],
    target: str,
    flags: Sequence[str],
    inline: bool = True,
) -> Graph:
    body = PythonBody(function, annotations)
    definition = Definition(body.signature, body.trace, body.freeze, inline=inline)
    made = Graph(definition, find_target(target), flags)
    made.__doc__ = function.__doc__
    return made


@overload
def graph(function: Callable[..., Any], /) -> Graph: ...
@overload
def graph(
    *, target: str = ..., flags: Sequence[str] = ..., inline: bool = ...
) -> Callable[[Any], Graph]: ...
@without_library_frames
def graph(
    function: Any = None, /, *, target: str = "cpu", flags: Sequence[str] = (), inline: bool = True
) -> Any:
    """Make a Graph of a function with tensor annotations.

    It is traced here, or on first use if it reads a name that is defined further down.
    With `inline=False`, other graphs call it as one MLIR function.
    """
    caller = sys._getframe(2)
    if function is None:
        return lambda function: _decorate(
            function, target, flags, inline, sys._getframe(1).f_locals
        )
    return _decorate(function, target, flags, inline, caller.f_locals)


def _decorate(
    function: Any, target: str, flags: Sequence[str], inline: bool, scope: Mapping[str, Any]
) -> Graph:
    if not isinstance(function, FunctionType):
        raise SourceError(
            f"graph needs a function, not {function!r}", "Write @kl.graph above a def."
        )
    with user_errors(lambda: iter(function.__globals__)):
        annotations = inspect.get_annotations(function, locals=dict(scope), eval_str=True)
    made = from_function(function, annotations, target, flags, inline)
    code = function.__code__
    if function.__name__ not in (*code.co_freevars, *global_names(code)):
        try:
            made.definition.settle()
        except UnknownName:
            return made
    return made
