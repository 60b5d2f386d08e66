"""Where in the user's code something came from."""

import ast
import io
import linecache
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


@dataclass(frozen=True, eq=False)
class Source:
    """A cell or a file, as it read when it was traced."""

    label: str
    lines: tuple[str, ...]

    @classmethod
    def of(cls, filename: str) -> Source:
        # ipykernel gives each ordinary cell a file name in a temporary folder.
        in_cell = filename.startswith(("<knok cell", "<ipython-input")) or "ipykernel_" in filename
        lines = tuple(line.rstrip("\r\n") for line in linecache.getlines(filename))
        return cls("cell" if in_cell else Path(filename).name, lines)

    @classmethod
    def from_text(cls, label: str, text: str) -> Source:
        lines = io.StringIO(text.removeprefix("\ufeff"), newline=None)
        return cls(label, tuple(line.rstrip("\n") for line in lines))

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    @cached_property
    def tree(self) -> ast.Module:
        try:
            return ast.parse(self.text)
        except SyntaxError:  # the file has changed since it was imported, or is not Python
            return ast.Module([], [])


@dataclass(frozen=True, slots=True)
class Span:
    """A stretch of source. Lines count from 1; columns are UTF-8 offsets, as in `ast`."""

    source: Source
    line: int
    column: int
    end_line: int
    end_column: int
    call_name: str = ""  # the name that the user gave to the call written here

    @classmethod
    def of(cls, source: Source, syntax: ast.expr | ast.stmt | ast.arg) -> Span:
        end_line = syntax.end_lineno or syntax.lineno
        return cls(source, syntax.lineno, syntax.col_offset, end_line, syntax.end_col_offset or 0)

    def __str__(self) -> str:
        place = f"{self.source.label} line {self.line}"
        return f"{place} ({self.call_name})" if self.call_name else place

    @property
    def line_text(self) -> str:
        return self.source.lines[self.line - 1] if 0 < self.line <= len(self.source.lines) else ""

    @property
    def text(self) -> str:
        lines = [line.encode() for line in self.source.lines[self.line - 1 : self.end_line]]
        if lines:
            lines[-1] = lines[-1][: self.end_column]
            lines[0] = lines[0][self.column :]
        return b"\n".join(lines).decode(errors="replace")

    def excerpt(self) -> str:
        """The first line, with carets under the span."""
        if not self.line_text:
            return f"  {self}"
        line = self.line_text.encode()
        stop = self.end_column if self.end_line == self.line else len(line)
        start, stop = (
            len(line[:offset].decode(errors="ignore").expandtabs(4))
            for offset in (self.column, stop)
        )
        carets = " " * start + "^" * max(1, stop - start)
        return f"  {self} | {self.line_text.expandtabs(4)}\n  {' ' * len(str(self))} | {carets}"

    def enclosing_loop(self) -> Span | None:
        """The outermost loop or comprehension around this span."""
        loops = (ast.For, ast.While, ast.ListComp, ast.GeneratorExp)
        for syntax in ast.walk(self.source.tree):
            if isinstance(syntax, loops) and syntax.lineno <= self.line <= (syntax.end_lineno or 0):
                return Span.of(self.source, syntax)
        return None


@dataclass(frozen=True, slots=True, eq=False)
class Origin:
    """One use of an op in the user's code. The nodes that it expands to share one Origin."""

    op: str
    path: tuple[Span, ...] = ()  # the expression first, then the calls that led to it
    merged: tuple[Origin, ...] = ()  # other uses that a rewrite folded into this one
    is_backward: bool = False  # the nodes compute that use's gradient

    @property
    def span(self) -> Span | None:
        return self.path[0] if self.path else None


def joined(inner: Sequence[Span], outer: Sequence[Span]) -> tuple[Span, ...]:
    """The path of an op in a shared body, continued with that of one use of the body."""
    return (*inner, *(span for span in outer if span not in inner))
