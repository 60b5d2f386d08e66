"""What every node with bodies can say of itself, so that costs and views need not tell them apart.

A new kind of such a node needs a class here, and one rule in each pass that gives it a meaning:
the evaluator, the gradients, the planner and `worker/emit/module.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from knok_lab.ir.errors import KnokError
from knok_lab.ir.nodes import Function, Node, Value, scan_parts
from knok_lab.ir.types import Array


@dataclass(frozen=True)
class Control:
    """As it stands, a call: its one body runs once, on the node's operands."""

    node: Node

    is_region = False  # whether its bodies are drawn in frames, apart from the node itself
    remark = ""  # on values that are shown from inside it

    @property
    def most_runs(self) -> int:
        """How often a body can run each time that the node does."""
        return 1

    @property
    def deciders(self) -> tuple[Value, ...]:
        """The operands that steer it, and that no body takes."""
        return ()

    def changing_parameters(self, body: Function) -> tuple[list[Value], list[Value]]:
        """Those that one run hands on to the next, and those that are new in each run."""
        return [], []

    def title(self, body: Function) -> str:
        return body.name.replace("_", " ")

    def first_arguments(self, body: Function, operands: Sequence[Array]) -> list[Array]:
        """What the body is given when it first runs."""
        return list(operands)


class _Branch(Control):
    is_region = True

    @property
    def deciders(self) -> tuple[Value, ...]:
        return self.node.operands[:1]

    def first_arguments(self, body: Function, operands: Sequence[Array]) -> list[Array]:
        if body is not self.node.attributes["if_true" if operands[0] else "if_false"]:
            raise KnokError("This branch is not taken for the card's inputs.")
        return list(operands[1:])


class _Loop(Control):
    is_region = True
    remark = "In the loop's first step."

    @property
    def most_runs(self) -> int:
        return int(self.node.attributes["length"])

    def changing_parameters(self, body: Function) -> tuple[list[Value], list[Value]]:
        carries, items, _ = scan_parts(self.node, body.parameters)
        return carries, items

    def title(self, body: Function) -> str:
        order = ", last first" if self.node.attributes["reverse"] else ""
        return f"{self.most_runs:,} steps{order}"

    def first_arguments(self, body: Function, operands: Sequence[Array]) -> list[Array]:
        if not self.most_runs:
            raise KnokError("This loop has no steps.")
        carries, sequences, fixed = scan_parts(self.node, operands)
        first = -1 if self.node.attributes["reverse"] else 0
        return [*carries, *(np.asarray(sequence[first]) for sequence in sequences), *fixed]


_KINDS = {"cond": _Branch, "scan": _Loop}


def control_of(node: Node) -> Control:
    return _KINDS.get(node.op, Control)(node)
