"""An exercise is a function that raises `Wrong`, with a hint, unless it is given a right answer."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from knok_lab.analysis.comparison import close
from knok_lab.compiler.targets import find_target
from knok_lab.graphs import Graph
from knok_lab.ir.errors import KnokError, SourceError, unknown_choice, without_library_frames
from knok_lab.ir.nodes import Function, flatten
from knok_lab.ir.types import Annotation, Array, as_dtype
from knok_lab.language.definition import Definition
from knok_lab.language.mistakes import user_errors
from knok_lab.language.signature import Parameter, Signature, Sizes
from knok_lab.language.sites import describe_exception
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import Trace
from knok_lab.views.markup import preformatted, tag

MIME_TYPE = "application/vnd.knok-lab.exercise+json"
RECORD_VARIABLE = "KNOK_LAB_VERDICTS"  # while a notebook is graded, names the file of its verdicts

Exercise = Callable[[Any], None]
EXERCISES: dict[str, Exercise] = {}


class Wrong(Exception):
    """Its message is the hint."""


@dataclass(frozen=True)
class Verdict:
    exercise: str
    passed: bool
    hint: str = ""

    @property
    def _headline(self) -> str:
        return (
            f"✓ {self.exercise} is right."
            if self.passed
            else f"✗ {self.exercise} is not right yet."
        )

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"{self._headline}\n{self.hint}".strip()

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        headline = tag(
            "b", self._headline, style=f"color:{'#008a63' if self.passed else '#d55e00'}"
        )
        html = tag("div", headline, *([preformatted(self.hint)] if self.hint else []))
        return {"text/html": str(html), MIME_TYPE: {self.exercise: self.passed}}


def exercise(name: str) -> Callable[[Exercise], Exercise]:
    return lambda function: EXERCISES.setdefault(name, function)


def require(condition: Any, hint: str) -> None:
    if not condition:
        raise Wrong(hint)


def require_close(actual: Any, expected: Array, hint: str, tolerance: float = 1e-4) -> None:
    given = np.asarray(actual)
    require(given.dtype != object, f"It gives {actual!r}. {hint}")
    shapes = f"The shape is {list(given.shape)}, but should be {list(expected.shape)}."
    require(given.shape == expected.shape, f"{shapes} {hint}")
    require(close(given, expected, tolerance, tolerance).all(), f"The values are wrong. {hint}")


def normal(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def traced(function: Callable[..., Any], **arrays: Array) -> Graph:
    """A student's plain function as a graph for these arrays."""
    name = getattr(function, "__name__", "answer")
    types = {key: Annotation(as_dtype(x.dtype), x.shape) for key, x in arrays.items()}

    def trace(sizes: Sizes) -> Function:
        with user_errors(lambda: iter(getattr(function, "__globals__", ()))), Trace() as tracer:
            inputs = [
                tracer.parameter(annotation.sized(sizes), key) for key, annotation in types.items()
            ]
            results, layout = flatten(function(*inputs))
            if not results or not all(isinstance(result, Tensor) for result in results):
                raise SourceError(f"{name} does not return tensors", "End it with return.")
            return tracer.function(name, inputs, results, layout)

    signature = Signature(
        name, tuple(Parameter(key, annotation) for key, annotation in types.items())
    )
    return Graph(Definition(signature, trace), find_target("cpu"))


def evaluated(function: Callable[..., Any], **arrays: Array) -> Any:
    return traced(function, **arrays).reference(**arrays)


def _tried(name: str, answer: Any) -> Verdict:
    try:
        require(answer is not ..., "Put your answer in place of the dots.")
        EXERCISES[name](answer)
    except Wrong as wrong:
        return Verdict(name, False, str(wrong))
    except KnokError as error:
        return Verdict(name, False, error.report())
    except Exception as error:  # from the student's own code
        return Verdict(name, False, f"Trying your answer raised {describe_exception(error)}")
    return Verdict(name, True)


@without_library_frames
def check(name: str, answer: Any) -> Verdict:
    """Whether `answer` solves the exercise, and a hint if not. A wrong answer never raises."""
    if name not in EXERCISES:
        raise unknown_choice("exercise", name, EXERCISES)
    verdict = _tried(name, answer)
    if path := os.environ.get(RECORD_VARIABLE):
        with open(path, "a", encoding="utf-8") as record:
            print(name, int(verdict.passed), file=record)
    return verdict
