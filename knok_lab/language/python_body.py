"""Reads a Python function's signature, and traces its body."""

import ast
import inspect
from collections.abc import Mapping
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np

from knok_lab.ir.errors import (
    DTypeError,
    KnokError,
    ShapeError,
    SourceError,
)
from knok_lab.ir.nodes import Function, flatten
from knok_lab.ir.source import Origin, Source, Span
from knok_lab.ir.types import MAX_RANK, Annotation, DType, boolean
from knok_lab.language.draws import refusing_global_draws
from knok_lab.language.freezing import Frozen, visible_names
from knok_lab.language.inputs import Recipe
from knok_lab.language.mistakes import user_errors
from knok_lab.language.operands import reshaped, tensor
from knok_lab.language.signature import REQUIRED, Parameter, Signature, Sizes
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import Trace
from knok_lab.language.writable import Writable, refuse_rebinding


def as_annotation(written: Any) -> Annotation | None:
    if isinstance(written, DType):
        return written[()]
    return written if isinstance(written, Annotation) else None


def _result_annotations(written: Any) -> Any:
    """A declared result as nested tuples of Annotations, or None if it is not one."""
    parts = written if isinstance(written, tuple | list) else getattr(written, "__args__", None)
    if parts is None or as_annotation(written):
        return as_annotation(written)
    declared = tuple(map(_result_annotations, parts))
    return None if None in declared else declared


def declares_tensors(function: FunctionType, annotations: Mapping[str, Any]) -> bool:
    """Whether a cell's `def` is a graph."""
    written = [annotations.get(name) for name in inspect.signature(function).parameters]
    if not written:
        return _result_annotations(annotations.get("return")) is not None
    # In `def helper(x, causal: bool)` the user means Python's bool.
    typed = [annotation for annotation in written if as_annotation(annotation)]
    return len(typed) == len(written) or any(annotation is not boolean for annotation in typed)


class PythonBody:
    """A Python function that is traced to give IR."""

    def __init__(self, function: FunctionType, annotations: Mapping[str, Any]) -> None:
        self.function = function
        self._frozen: Frozen | None = None
        self._source = Source.of(function.__code__.co_filename)
        self._syntax = self._find_syntax()
        parameters = inspect.signature(function).parameters.values()
        self.signature = Signature(
            function.__name__, tuple(self._parameter(p, annotations) for p in parameters)
        )
        written_names = {p.name for p in self.signature.parameters if p.is_written}
        refuse_rebinding(function.__code__, written_names, self._source)
        self._keywords = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}
        written = annotations.get("return")
        self._declared = _result_annotations(written)
        if written is not None and self._declared is None:
            raise SourceError(
                f"{written!r} is not a tensor type",
                "Write a type such as f32[4, 8], a tuple of them, or nothing.",
                self._place(self._syntax and self._syntax.returns),
            )

    def _find_syntax(self) -> ast.FunctionDef | None:
        first_line = self.function.__code__.co_firstlineno
        for syntax in ast.walk(self._source.tree):
            if isinstance(syntax, ast.FunctionDef):
                start = syntax.decorator_list[0] if syntax.decorator_list else syntax
                if start.lineno == first_line:
                    return syntax
        return None

    def _place(self, syntax: Any) -> tuple[Span, ...]:
        return (Span.of(self._source, syntax),) if syntax else ()

    def _parameter(self, written: inspect.Parameter, annotations: Mapping[str, Any]) -> Parameter:
        parts = ast.walk(self._syntax.args) if self._syntax else ()
        named = (part for part in parts if isinstance(part, ast.arg) and part.arg == written.name)
        place = self._place(next(named, None))
        annotation = as_annotation(annotations.get(written.name))
        if annotation is None or written.kind in (written.VAR_POSITIONAL, written.VAR_KEYWORD):
            raise SourceError(
                f"the parameter {written} needs a tensor type",
                f"Write {written.name}: f32[4, 8], or {written.name}: f32 for one number. "
                "A setting can be a notebook variable.",
                place,
            )
        parameter = Parameter(
            written.name, annotation, written.default, place[0] if place else None
        )
        if written.default is REQUIRED or isinstance(written.default, Recipe):
            return parameter
        try:
            return replace(parameter, default=np.array(parameter.accept(written.default, {})))
        except KnokError as error:
            raise error.at(place) from None

    def freeze(self) -> None:
        """Fix what the function reads, if it may be traced again for other sizes."""
        if self.signature.dimensions and not self._frozen:
            frozen = Frozen(self.function)
            self._frozen = frozen if frozen.is_complete else None

    def trace(self, sizes: Sizes) -> Function:
        with user_errors(lambda: visible_names(self.function)):
            if not self.signature.dimensions:
                return self._trace(self.function, sizes)
            frozen = self._frozen or Frozen(self.function)
            traced = self._trace(frozen.thaw(), sizes)
            self._frozen = frozen  # any name that it still lacks was not needed
            return traced

    def _trace(self, python: FunctionType, sizes: Sizes) -> Function:
        with Trace() as trace:
            given = {
                p.name: trace.parameter(p.annotation.sized(sizes), p.name)
                for p in self.signature.parameters
            }
            written = {
                p.name: Writable(given[p.name], p)
                for p in self.signature.parameters
                if p.is_written
            }
            handed = given | written
            with refusing_global_draws():
                returned = python(
                    *(x for name, x in handed.items() if name not in self._keywords),
                    **{name: handed[name] for name in self._keywords},
                )
            _name_from_locals(trace)
            trace.origin = Origin("return", self._return_place())
            try:
                news = [parameter.final() for parameter in written.values()]
                if returned is not None or not news or self._declared is not None:
                    returned = self._results(returned, self._declared, dict(sizes))
                results, layout = flatten(returned)
                name, parameters = self.signature.name, list(given.values())
                function = trace.function(name, parameters, results + news, layout)
                return replace(function, writes=self.signature.writes)
            except KnokError as error:
                raise error.at(trace.origin.path) from None

    def _return_place(self) -> tuple[Span, ...]:
        statements = self._syntax.body if self._syntax else []
        last = statements[-1] if statements else None
        return self._place(last.value if isinstance(last, ast.Return) and last.value else last)

    def _results(self, returned: Any, declared: Any, sizes: Sizes) -> Any:
        """What the function returned as tensors, checked against what it declared."""
        name = self.signature.name
        if returned is None:
            raise SourceError(f"{name} returns nothing", "End it with return and a tensor.")
        if isinstance(returned, dict):
            raise SourceError(f"{name} returns a dict", "Return a tensor, or a tuple of them.")
        count = len(returned) if isinstance(returned, tuple | list) else None
        wanted = len(declared) if isinstance(declared, tuple) else None
        if count == 0 or (declared is not None and count != wanted):
            raise ShapeError(
                f"{name} returns {_counted(count)}, but declares {_counted(wanted)}",
                "Change the result, or the declared type.",
            )
        if count is not None:
            parts = zip(returned, declared or [None] * count, strict=True)
            return tuple(
                None if part is None and not wanted else self._results(part, expected, sizes)
                for part, expected in parts
            )
        result = tensor(returned, declared and declared.dtype)
        if result.ndim > MAX_RANK:
            raise ShapeError(f"{name} returns {result.type}", f"The highest rank is {MAX_RANK}.")
        if declared is None:
            return result
        if not result.shape and declared.shape == (1,):
            result = reshaped(result, (1,))
        title = f"{name} returns {result.type}, but declares {declared}"
        if not declared.match(result.shape, sizes):
            raise ShapeError(
                title, "Change the declared type, or leave it out to have it inferred."
            )
        if result.dtype is not declared.dtype:
            raise DTypeError(title, f"Change the declared type, or use astype({declared.dtype}).")
        return result


def _counted(count: int | None) -> str:
    return "one tensor" if count is None else f"a tuple of {count}"


def _name_from_locals(trace: Trace) -> None:
    """Name what was not assigned straight from an op, as in `a, b = x + 1, x + 2`."""
    for name, held in (trace.user.body_frame.f_locals if trace.user.body_frame else {}).items():
        if type(held) is Tensor and held.value.name is None:
            held.value.name = name
