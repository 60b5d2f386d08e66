"""Turns whatever the user's code raises into a short error at their line."""

import contextlib
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

from knok_lab.ir.errors import KnokError, SourceError, nearest
from knok_lab.language.advice import advise
from knok_lab.language.sites import Sites, describe_exception, is_installed


def _users_frame(error: Exception) -> FrameType | None:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return next((x for x in reversed(frames) if not is_installed(x.f_code.co_filename)), None)


@contextlib.contextmanager
def user_errors(known_names: Callable[[], Iterator[str]]) -> Iterator[None]:
    """Turn whatever the user's code raises into a KnokError at their line."""
    try:
        yield
    except Exception as error:
        found = error if isinstance(error, KnokError) else _translate(error, known_names)
        is_new, frame = not found.path, _users_frame(error)
        found.at(Sites().raised_at(error))
        if is_new and found.path:
            advise(found, error, frame, {*known_names(), *(frame.f_locals if frame else ())})
        raise found.with_traceback(None) from None


class UnknownName(SourceError):
    """The code reads a name that has no value."""


def _translate(error: Exception, known_names: Callable[[], Iterator[str]]) -> KnokError:
    if isinstance(error, RecursionError):
        return SourceError("this recursion never ends", "Calls are unrolled. Use a loop.")
    if type(error) is NameError and error.name:
        hint = nearest(error.name, known_names()) or "Define it first, or make it a parameter."
        return UnknownName(f"unknown name {error.name!r}", hint)
    if isinstance(error.__context__, KnokError) and not error.__suppress_context__:
        return error.__context__
    return SourceError(describe_exception(error), "Python raised this while the graph was traced.")
