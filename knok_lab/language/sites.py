"""Reads the Python stack to learn where the user wrote an op, and what they called its result."""

import ast
import bisect
import dis
import itertools
import os
import site
import sysconfig
from collections.abc import Iterable, Iterator
from functools import cache
from types import CodeType, FrameType

import numpy as np

from knok_lab.ir.source import Source, Span

_LIBRARIES = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
)
_INSTALLED = tuple(sysconfig.get_path(kind) + os.sep for kind in ("stdlib", "purelib", "platlib"))
_INSTALLED += tuple(path + os.sep for path in (*site.getsitepackages(), site.getusersitepackages()))
_STORES = ("STORE_FAST", "STORE_DEREF", "STORE_NAME", "STORE_GLOBAL")
_PADDING = ("EXTENDED_ARG", "NOP")
_LONGEST_LABEL = 24


@cache
def is_library(filename: str) -> bool:
    return filename.startswith(_LIBRARIES)


def is_installed(filename: str) -> bool:
    """Whether the file is ours, Python's or an installed package's, and so not the user's."""
    return filename.startswith((*_LIBRARIES, *_INSTALLED, "<frozen "))


def stored_names(step: dis.Instruction) -> tuple[str, ...]:
    if not step.opname.startswith(_STORES):
        return ()
    # Python fuses a store with the next load or store.
    pair = step.argval if isinstance(step.argval, tuple) else (step.argval,)
    return pair if step.opname == "STORE_FAST_STORE_FAST" else pair[:1]


def span_of(step: dis.Instruction, code: CodeType, source: Source) -> Span:
    line, end_line, column, end_column = step.positions or [None] * 4
    line = line or code.co_firstlineno
    return Span(source, line, column or 0, end_line or line, end_column or 0)


class _Code:
    """One code object's instructions, by offset."""

    def __init__(self, code: CodeType, source: Source) -> None:
        self.code = code  # held, since Sites keys on its id
        self.source = source
        self.instructions = list(dis.get_instructions(code))
        self.offsets = [instruction.offset for instruction in self.instructions]
        self.sites: dict[int, tuple[Span, tuple[str, ...] | None]] = {}
        self.turns: dict[int, Iterator[str]] = {}

    def next_names(self, offset: int) -> tuple[str, ...] | None:
        """In `q, k, v = x`, one instruction makes each of the three in turn."""
        if offset in self.turns:
            return tuple(filter(None, [next(self.turns[offset])]))
        return self.sites[offset][1]

    def site(self, offset: int) -> tuple[Span, tuple[str, ...] | None]:
        """The running expression, and the names it is assigned to (None if it is returned)."""
        if offset not in self.sites:
            index = bisect.bisect_right(self.offsets, offset) - 1
            span = span_of(self.instructions[index], self.code, self.source)
            is_unpacking = self.instructions[index].opname.startswith("UNPACK_")
            self.sites[offset] = span, self._targets(index + (not is_unpacking))
            if is_unpacking:
                self.turns[offset] = itertools.cycle(self.sites[offset][1] or [""])
        return self.sites[offset]

    def _targets(self, start: int) -> tuple[str, ...] | None:
        following = (self.instructions[index] for index in range(start, len(self.instructions)))
        steps = (step for step in following if step.opname not in _PADDING)
        first = next(steps, None)
        if first is None or first.opname == "RETURN_VALUE":
            return None
        unpacks = first.opname == "UNPACK_SEQUENCE"
        names: list[str] = []
        for step in steps if unpacks else [first]:
            if not stored_names(step):
                break
            names += stored_names(step)
        count = first.argval if unpacks else 1
        return tuple(names[:count]) if len(names) >= count else ()


class Sites:
    """Source positions for one trace. Each code object is read once."""

    def __init__(self) -> None:
        self._codes: dict[int, _Code] = {}
        self._sources: dict[str, Source] = {}

    def source(self, filename: str) -> Source:
        if filename not in self._sources:
            self._sources[filename] = Source.of(filename)
        return self._sources[filename]

    def _site(self, code: CodeType, offset: int) -> tuple[Span, tuple[str, ...] | None]:
        known = self._codes.get(id(code))
        if known is None:
            known = self._codes[id(code)] = _Code(code, self.source(code.co_filename))
        return known.site(offset)

    def locate(
        self, frame: FrameType | None, root: FrameType | None
    ) -> tuple[tuple[Span, ...], tuple[str, ...], FrameType | None]:
        """From `frame` out to `root`: the user's spans, the names assigned, the outermost frame."""
        path = []
        names: tuple[str, ...] | None = None
        outermost = None
        while frame is not None and frame is not root:
            if not is_library(frame.f_code.co_filename):
                path.append(self._site(frame.f_code, frame.f_lasti)[0])
                if names is None:
                    names = self._codes[id(frame.f_code)].next_names(frame.f_lasti)
                outermost = frame
            frame = frame.f_back
        return tuple(path), names or (), outermost

    def raised_at(self, error: BaseException) -> tuple[Span, ...]:
        """The user's frames in an exception's traceback, innermost first."""
        entries: list[tuple[CodeType, int]] = []
        entry = error.__traceback__
        while entry is not None:
            if entry.tb_frame.f_code.co_name == "__annotate__":
                entries.clear()  # annotations run when they are asked for, which is no call
            if not is_library(entry.tb_frame.f_code.co_filename):
                entries.append((entry.tb_frame.f_code, entry.tb_lasti))
            entry = entry.tb_next
        user_entries = [(code, at) for code, at in entries if not is_installed(code.co_filename)]
        spans: Iterable[Span] = (
            self._site(code, at)[0] for code, at in reversed(user_entries or entries)
        )
        return tuple(span for span, _ in itertools.groupby(spans))


def operand_texts(span: Span, count: int) -> list[str | None]:
    """How the user spelled the `count` positional operands of the expression at `span`."""
    try:
        expression = ast.parse(f"({span.text})", mode="eval").body
    except SyntaxError:
        return [None] * count
    parts: list[ast.expr]
    match expression:
        case ast.BinOp(left, _, right) | ast.Subscript(left, right):
            parts = [left, right]
        case ast.Call(ast.Attribute(receiver), arguments) if len(arguments) + 1 == count:
            parts = [receiver, *arguments]
        case ast.Call(ast.Attribute(_, "reshape" | "transpose" | "permute")):
            parts = []  # the method takes its sizes one by one, so they are not the operands
        case ast.Call(_, arguments):
            parts = arguments
        case _:
            parts = []
    if len(parts) != count or any(isinstance(part, ast.Starred) for part in parts):
        return [None] * count
    return [text if len(text) <= _LONGEST_LABEL else None for text in map(ast.unparse, parts)]


def describe_exception(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
