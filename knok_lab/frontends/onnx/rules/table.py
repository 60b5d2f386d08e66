"""A rule is a function whose signature says what it supports.

Its positional parameters are the op's inputs, and the others its attributes, whose defaults come
from ONNX's schema. An attribute that it does not name, or a value outside a `Literal`, is refused.
"""

import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, get_args

import numpy as np

from knok_lab.ir.types import Array, TensorType
from knok_lab.language.tensor import Tensor

# An input is handed over as a Tensor, unless it is annotated with one of these.
type Known = Annotated[Array, "its value decides a shape"]
type Typed = Annotated[TensorType, "only its type matters"]
type Either = Annotated[Any, "an array if it is known, else a Tensor"]

type Body = Callable[..., list[Any]]  # a subgraph: from its inputs to its outputs


def is_marked(parameter: inspect.Parameter, kind: Any) -> bool:
    return kind in (parameter.annotation, *get_args(parameter.annotation))


@dataclass(frozen=True)
class Rule:
    function: Callable[..., Any]
    most_outputs: float

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def kinds(self) -> Iterator[Any]:
        """How each input in turn is handed over."""
        for parameter in self.signature.parameters.values():
            marks = (kind for kind in (Known, Typed, Either) if is_marked(parameter, kind))
            if parameter.kind is parameter.VAR_POSITIONAL:
                yield from itertools.repeat(next(marks, Tensor))
            elif parameter.kind is not parameter.KEYWORD_ONLY:
                yield next(marks, Tensor)


RULES: dict[str, Rule] = {}


def rule[F: Callable[..., Any]](*names: str, outputs: float = 1) -> Callable[[F], F]:
    def register(function: F) -> F:
        RULES.update(dict.fromkeys(names, Rule(function, outputs)))
        return function

    return register


def listed(given: Array | Sequence[int] | None) -> list[Any]:
    """An input or an attribute as a flat list, which is empty if it was left out."""
    return [] if given is None else list(np.ravel(given).tolist())
