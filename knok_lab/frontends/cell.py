"""Runs a `%%knok_graph` cell, or a file, and finds its graphs."""

import ast
import builtins
import functools
import inspect
import io
import itertools
import linecache
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from knok_lab.analysis.shown_inputs import DEFAULT_SIZE
from knok_lab.decorator import from_function, graph
from knok_lab.differentiation import grad, value_and_grad
from knok_lab.graphs import SERIALS, Graph
from knok_lab.ir.errors import ArgumentError, RangeError, ShapeError, SourceError, unknown_choice
from knok_lab.ir.source import Source, Span
from knok_lab.language.mistakes import user_errors
from knok_lab.language.ops.indexing import index
from knok_lab.language.python_body import declares_tensors
from knok_lab.language.user_code import holds_tensor
from knok_lab.language.vocabulary import VOCABULARY

BUILTINS = {**VOCABULARY, "grad": grad, "value_and_grad": value_and_grad, "graph": graph}

_EXAMPLE = "A graph is a def with tensor types:\ndef layer(x: f32[4]):\n    return relu(x)"
_cell_numbers = itertools.count(1)


class _Scope(dict[str, Any]):
    """The builtins of a cell's code. Names are looked up live, so nothing leaks or goes stale."""

    def __init__(self, *spaces: Mapping[str, Any]) -> None:
        # The interpreter looks for these without calling __missing__.
        super().__init__(__import__=builtins.__import__, __build_class__=builtins.__build_class__)
        self._spaces: Mapping[str, Any] = ChainMap(*spaces)  # type: ignore[arg-type]

    def __missing__(self, name: str) -> Any:
        return self._spaces[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._spaces)


class _Indexable:
    """Lets `table[ids]` work where `table` is a NumPy array and `ids` a tensor."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        return index(self._array, key) if holds_tensor([key]) else self._array[key]


def _indexable(value: Any) -> Any:
    return _Indexable(value) if isinstance(value, np.ndarray) else value


class _Preparer(ast.NodeTransformer):
    """Hands each top-level def to `__knok_def__`, and what a def indexes to `__knok_index__`."""

    def __init__(self) -> None:
        self._depth = 0

    def _enter(self, syntax: ast.AST) -> None:
        self._depth += 1
        self.generic_visit(syntax)
        self._depth -= 1

    def visit_ClassDef(self, syntax: ast.ClassDef) -> ast.AST:
        self._enter(syntax)
        return syntax

    def visit_FunctionDef(self, syntax: ast.FunctionDef) -> ast.AST:
        self._enter(syntax)
        if not self._depth:
            first = syntax.decorator_list[0] if syntax.decorator_list else syntax
            hook = ast.copy_location(ast.Name("__knok_def__", ast.Load()), first)
            syntax.decorator_list.insert(0, hook)
        return syntax

    def visit_arguments(self, syntax: ast.arguments) -> ast.AST:
        return syntax

    def visit_Subscript(self, syntax: ast.Subscript) -> ast.AST:
        self.generic_visit(syntax)
        if self._depth and isinstance(syntax.ctx, ast.Load):
            hook = ast.copy_location(ast.Name("__knok_index__", ast.Load()), syntax.value)
            syntax.value = ast.copy_location(ast.Call(hook, [syntax.value], []), syntax.value)
        return syntax


def _syntax_error(error: SyntaxError, source: Source) -> SourceError:
    line = min(error.lineno or 1, len(source.lines))
    text = source.lines[line - 1]
    stop = error.end_offset if error.end_lineno == error.lineno else None
    start, stop = (len(text[: max(0, (at or 1) - 1)].encode()) for at in (error.offset, stop))
    hint = "The code is ordinary Python. Check the brackets, colons and indentation."
    return SourceError(f"syntax error: {error.msg}", hint, [Span(source, line, start, line, stop)])


def _imports_knok_lab(tree: ast.Module) -> bool:
    imports = (part for part in ast.walk(tree) if isinstance(part, ast.Import | ast.ImportFrom))
    modules = (getattr(part, "module", None) or a.name for part in imports for a in part.names)
    return any(module.partition(".")[0] == "knok_lab" for module in modules)


@dataclass
class Cell:
    """A cell that has run. Nothing reaches the notebook until `publish`."""

    names: dict[str, Any]  # the cell's globals
    graphs: dict[str, Graph]  # in the order they were made

    @property
    def variables(self) -> dict[str, Any]:
        return {name: value for name, value in self.names.items() if not name.startswith("__")}

    def entry(self, name: str | None) -> Graph:
        if name is not None and name not in self.graphs:
            raise unknown_choice("graph", name, self.graphs)
        return self.graphs[name or list(self.graphs)[-1]]

    def publish(self, notebook: MutableMapping[str, Any]) -> None:
        """From here on the cell's helpers read the notebook's variables, as any function does."""
        for name in self.variables:
            notebook[name] = self.names.pop(name)


def run_cell(
    text: str,
    notebook: Mapping[str, Any],
    target: str,
    flags: Sequence[str] = (),
    filename: str | None = None,
) -> Cell:
    """Run `text`, which is a cell unless it has a `filename`, and trace the graphs it makes."""
    is_file = filename is not None
    filename = filename or f"<knok cell {next(_cell_numbers)}>"
    lines = io.StringIO(text, newline=None).readlines() or [""]
    linecache.cache[filename] = len(text), None, lines, filename
    source = Source.of(filename)
    try:
        tree = ast.parse("".join(lines), filename)
        code = compile(_Preparer().visit(tree), filename, "exec", dont_inherit=True)
    except SyntaxError as error:
        raise _syntax_error(error, source) from None
    except (RecursionError, ValueError) as error:
        raise SourceError(f"Python cannot read this code: {error}") from None

    def define(made: Any) -> Any:
        if not isinstance(made, FunctionType):
            return made
        annotations = inspect.get_annotations(made, eval_str=True)
        is_graph = declares_tensors(made, annotations)
        return from_function(made, annotations, target, flags) if is_graph else made

    decorator = functools.partial(graph, target=target, flags=flags)
    spaces = [{**BUILTINS, "graph": decorator}, vars(builtins)]
    if is_file and _imports_knok_lab(tree):  # a plain module, where `sum` is Python's
        spaces.reverse()
    scope = _Scope({"__knok_def__": define, "__knok_index__": _indexable}, notebook, *spaces)
    names = {"__builtins__": scope, "__name__": "__knok__" if is_file else "__main__"}
    names |= {"__file__": filename} if is_file else {}
    first_serial = next(SERIALS)
    with user_errors(lambda: itertools.chain(names, scope)):
        exec(code, names)
    made = [(v.serial, k, v) for k, v in names.items() if isinstance(v, Graph)]
    graphs: dict[str, Graph] = {
        name: value for serial, name, value in sorted(made) if serial > first_serial
    }
    if not graphs:
        raise _no_graph(tree, source, "file" if is_file else "cell")
    return Cell(names, graphs)


def _no_graph(tree: ast.Module, source: Source, what: str) -> SourceError:
    if not tree.body:
        return SourceError(f"the {what} is empty", _EXAMPLE, [Span(source, 1, 0, 1, 0)])
    defs = [part for part in tree.body if isinstance(part, ast.FunctionDef)]
    place = Span.of(source, (defs or tree.body)[-1])
    return SourceError(f"the {what} defines no graph", _EXAMPLE, [place])


def type_check(cell: Cell, sizes: Mapping[str, int]) -> None:
    """Trace every graph. A shape error at a guessed size may be the guess's fault, so it waits."""
    for made in cell.graphs.values():
        made.definition.settle()
    for made in cell.graphs.values():
        signature = made.definition.signature
        guesses = {name: DEFAULT_SIZE for name in signature.dimensions if name not in sizes}
        if not signature.deciders:
            try:
                made.definition.function({**guesses, **sizes})
            except ShapeError, ArgumentError, RangeError:
                if not guesses:
                    raise
