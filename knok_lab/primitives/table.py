"""What a primitive is: a type rule and a meaning in NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from knok_lab.ir.types import TensorType

TypeRule = Callable[..., TensorType]


@dataclass(frozen=True)
class Primitive:
    """Both functions take the operands, then the attributes by keyword.

    Primitives never broadcast or promote, and the public ops report users' mistakes before one is
    reached, so a type rule only asserts.
    """

    name: str
    family: Literal["source", "elementwise", "movement", "reduction", "linear"]
    infer: TypeRule
    evaluate: Callable[..., Any]
    widens: bool  # 16-bit floats are computed in f32 and rounded once


PRIMITIVES: dict[str, Primitive] = {}


def define(
    name: str, family: Any, infer: TypeRule, evaluate: Callable[..., Any], *, widens: bool = True
) -> None:
    PRIMITIVES[name] = Primitive(name, family, infer, evaluate, widens)
