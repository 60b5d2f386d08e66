"""Gives an error a hint that can be followed to the letter, from the code where it was raised."""

import ast
from collections.abc import Container
from dataclasses import replace
from types import BuiltinFunctionType, FrameType

import numpy as np

from knok_lab.ir.errors import KnokError
from knok_lab.ir.source import Span
from knok_lab.language.respelling import library_of, respelled
from knok_lab.language.tensor import OPS
from knok_lab.language.vocabulary import plain_signature

_ALL_OPS = "docs/ops.md lists the ops."
# Our other errors already say what is wrong, and it is not the spelling.
_SIGNS_OF_A_SLIP = (
    *("cannot branch on a tensor", "has no values while", "needs bool or integers"),
    *("is not a size", "is not an element type", "an axis must be a Python integer, not <tensor"),
)


def _is_completed_by(inner: ast.AST, outer: ast.AST) -> bool:
    """Whether `inner` is only a piece of the mistake, as `torch` is of `torch.relu(x)`."""
    match outer:
        case ast.Call(func=first) | ast.Attribute(value=first) | ast.IfExp(test=first):
            is_finished = isinstance(inner, ast.Call) and isinstance(outer, ast.Attribute)
            return inner is first and not is_finished
        case ast.Subscript(value=first):
            return not isinstance(inner, ast.Call) or inner is not first
    return isinstance(outer, ast.Tuple | ast.BoolOp | ast.UnaryOp)


def _expressions_at(span: Span) -> list[ast.expr]:
    """The one at the span, and then those around it that it is a piece of."""
    nodes = list(ast.walk(span.source.tree))
    parents = {child: node for node in nodes for child in ast.iter_child_nodes(node)}
    place = replace(span, call_name="")
    found = [x for x in nodes if isinstance(x, ast.expr) and Span.of(span.source, x) == place][:1]
    while found and isinstance(outer := parents[found[-1]], ast.expr):
        if not _is_completed_by(found[-1], outer):
            break
        found.append(outer)
    return found


def _hidden_op(code: ast.expr, frame: FrameType | None) -> str:
    """The hint for a call of a variable that has an op's name."""
    if not (frame and isinstance(code, ast.Call) and (name := ast.unparse(code.func)) in OPS):
        return ""
    for space in (frame.f_locals, frame.f_globals, frame.f_builtins):
        try:
            value = space[name]
        except KeyError:
            continue
        is_foreign = isinstance(value, BuiltinFunctionType) and value.__module__ != "builtins"
        if callable(value) and not is_foreign:
            break
        if space is frame.f_builtins:
            return f"The notebook's variable {name} hides the op. Run `del {name}` in another cell."
        return f"The variable {name} hides the op. Give it another name."
    return ""


def _general_advice(cause: Exception, candidates: list[ast.expr]) -> str:
    """What the op takes, or that there is no such op."""
    calls = [code.func for code in candidates if isinstance(code, ast.Call)]
    name = ast.unparse(calls[0]).rpartition(".")[2] if calls else ""
    if name in OPS and type(cause) is not AttributeError:
        return f"The op is {name}{plain_signature(OPS[name])}."
    if calls and library_of(calls[0]) not in ("", "np", "numpy", "math"):
        return f"Other libraries cannot run a graph's tensors. {_ALL_OPS}"
    is_numpys = type(cause) is NameError and isinstance(getattr(np, name, None), np.ufunc)
    is_method = str(cause).startswith("a tensor has no attribute") and "?" not in str(cause)
    return (
        f"Graphs have no op called {name}. {_ALL_OPS}" if calls and (is_numpys or is_method) else ""
    )


def _mentions(text: str, name: str | None) -> bool:
    return any(isinstance(x, ast.Name) and x.id == name for x in ast.walk(ast.parse(text)))


def advise(
    error: KnokError, cause: Exception, frame: FrameType | None, names: Container[str]
) -> None:
    """`cause` is what was raised in `frame`. With new code, the error points at the old."""
    is_ours = isinstance(cause, KnokError)
    if is_ours and not any(words in error.message for words in _SIGNS_OF_A_SLIP):
        return
    candidates = _expressions_at(error.path[0])
    if candidates and (hint := _hidden_op(candidates[0], frame)):
        error.hint = hint
        return
    unknown = cause.name if isinstance(cause, NameError) else None
    for code in reversed(candidates):
        if (better := respelled(code, names)) and not _mentions(better, unknown):
            error.hint = f"Write `{better}`."
            if type(cause) is AttributeError:  # without its own guess
                error.message = error.message.partition(". ")[0]
            error.path = Span.of(error.path[0].source, code), *error.path[1:]
            return
    if isinstance(cause, TypeError | NameError | AttributeError) and not is_ours:
        error.hint = _general_advice(cause, candidates) or error.hint
