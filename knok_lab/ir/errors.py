"""Errors that point at the user's line and show none of the library's frames."""

import difflib
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Self

from knok_lab.ir.source import Span

_CALLERS_SHOWN = 3


class KnokError(Exception):
    """A mistake in a graph, or in how it was used."""

    def __init__(self, message: str, hint: str = "", path: Sequence[Span] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.path = tuple(path)

    def at(self, path: Sequence[Span]) -> Self:
        """Give the error a place, unless it has one."""
        self.path = self.path or tuple(path)
        return self

    def __str__(self) -> str:
        lines = [self.message]
        if self.path:
            lines.append(self.path[0].excerpt())
        for caller in self.path[1 : 1 + _CALLERS_SHOWN]:
            lines.append(f"  called from {caller}: {caller.line_text.strip()}")
        lines += [f"  {line}" for line in self.hint.splitlines()]
        return "\n".join(lines)

    def report(self) -> str:
        return f"{type(self).__name__}: {self}"

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback."""
        return self.report().splitlines()


class SourceError(KnokError):
    """The code is not a valid graph."""


class ShapeError(KnokError, ValueError):
    """Shapes or axes do not fit."""


class DTypeError(KnokError, TypeError):
    """Element types do not fit."""


class ArgumentError(KnokError, TypeError, ValueError):
    """A call's argument does not fit its parameter."""


class RangeError(KnokError, IndexError):
    """An index is out of range."""


class OptionError(KnokError, ValueError):
    """An option, target or stage is not known."""


class TargetError(KnokError):
    """The target cannot do what the graph asks."""


class LimitError(KnokError):
    """The graph is past a stated limit, or too large for memory."""


class CompileError(KnokError):
    """IREE refused the module or crashed on it."""


class IreeFailure(Exception):
    """In the compiler's worker: IREE refused the module, or made a kernel known to be wrong.

    Any other exception there is a fault in knok-lab.
    """


class RunError(KnokError):
    """IREE's runtime failed."""


class ArtifactError(KnokError):
    """An artifact's file is damaged, or cannot be used here."""


class MissingArtifactVariant(ArtifactError):
    """The artifact has no variant for the engine's driver."""

    def __init__(self, function_name: str, driver: str, drivers: Sequence[str] = ()) -> None:
        hint = f"It has variants for {', '.join(drivers)}. Use such an engine, or compile it again."
        super().__init__(f"{function_name} has no variant for the driver {driver}", hint)
        self.function_name, self.driver = function_name, driver
        self.args = function_name, driver, drivers  # so that it can be pickled


class Interrupted(KeyboardInterrupt):
    """A cell was interrupted. Where that caught knok-lab is of no use to the user."""

    def _render_traceback_(self) -> list[str]:
        return ["KeyboardInterrupt: the cell was interrupted"]


def no_reference() -> SourceError:
    return SourceError(
        "imported MLIR has no NumPy reference",
        "It can be called, timed, profiled and shown, but not checked, transformed or combined.",
    )


def cannot_write(path: object, error: OSError) -> KnokError:
    return KnokError(f"cannot write {path}", error.strerror or "")


def nearest(word: str, known: Iterable[str]) -> str:
    """A "did you mean" sentence, or nothing if no name is close."""
    matches = difflib.get_close_matches(word, list(known), n=1)
    return f"Did you mean {matches[0]}?" if matches else ""


def unknown_choice(kind: str, word: object, known: Iterable[str]) -> OptionError:
    choices = list(known)
    hint = f"{nearest(str(word), choices)} The choices are {', '.join(choices)}."
    return OptionError(f"unknown {kind} {word!r}", hint.strip())


def without_library_frames[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(function)
    def public(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except KnokError as error:
            raise error.with_traceback(None) from None

    return public
