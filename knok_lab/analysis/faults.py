"""Finds the first op that makes a NaN, an infinity or a wrong number."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from knok_lab.analysis.comparison import wide
from knok_lab.analysis.rounding import judge
from knok_lab.ir.nodes import Function, Node
from knok_lab.ir.types import Array
from knok_lab.primitives.evaluator import apply_primitive, evaluate

_PROBES = 24  # values that one search step exposes; each step costs a compile

Runner = Callable[[Function], list[Array]]


@dataclass(frozen=True)
class Fault:
    what: str
    node: Node

    @property
    def op(self) -> str:
        return self.node.origin.op

    @property
    def line(self) -> int | None:
        return self.node.origin.span.line if self.node.origin.span else None

    def __str__(self) -> str:
        name, span = self.node.result.name, self.node.origin.span
        step = f" (its {self.node.op})" if self.node.op != self.op else ""
        op = f"the gradient of {self.op}" if self.node.origin.is_backward else self.op
        title = f"The first {self.what} comes from {op}{step}{f', in {name}' if name else ''}."
        return f"{title}\n{span.excerpt()}" if span else title


def _has(test: np.ufunc, array: Array) -> bool:
    return bool(test(wide(array)).any())


def first_non_finite(function: Function, arguments: Sequence[Array]) -> list[Fault]:
    """Where infinity first comes out of finite numbers, and NaN out of numbers."""
    found: dict[str, Fault] = {}

    def watch(node: Node, operands: list[Array]) -> Array:
        result = apply_primitive(node, operands)
        if operands and node.type.dtype.kind == "float" and not np.isfinite(wide(result)).all():
            for what, test in (("infinity", np.isinf), ("NaN", np.isnan)):
                is_new = what not in found and not any(_has(test, x) for x in operands)
                if is_new and _has(test, result):
                    found[what] = Fault(what, node)
        return result

    evaluate(function, arguments, watch)
    return list(found.values())


def first_wrong(function: Function, arguments: Sequence[Array], run: Runner) -> Fault | None:
    """Narrows down on the earliest value that `run` gets wrong, a few values at a time."""
    suspects = [node for node in function.needed_for(function.results) if node.operands]
    fault = None
    while suspects:
        stride = -(-len(suspects) // _PROBES)
        places = list(range(len(suspects) - 1, -1, -stride))[::-1]
        owners = [place for place in places for _ in suspects[place].results]
        probe = function.returning([v for place in places for v in suspects[place].results])
        wrong = judge(probe, arguments, evaluate(probe, arguments), run(probe)).wrong
        first = next((p for p, mask in zip(owners, wrong, strict=True) if mask.any()), None)
        if first is not None:
            fault = Fault("difference", suspects[first])
        # An earlier value can only be to blame if the wrong one depends on it.
        probed = {suspects[place] for place in places}
        causes = set(function.needed_for(fault.node.results)) if fault else set(suspects)
        suspects = [node for node in suspects[:first] if node in causes and node not in probed]
    return fault
