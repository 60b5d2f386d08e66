"""The record of one rewrite."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from knok_lab.ir.nodes import Function, Node, fragment
from knok_lab.ir.printer import format_head
from knok_lab.ir.source import Origin
from knok_lab.language.tensor import Tensor

_MOST_REMOVED = 12  # a rule that drops an operand drops all that led to it


def rule_name(rule: Callable[..., Any]) -> str:
    return getattr(rule, "__name__", "rule")


@dataclass(frozen=True, eq=False)
class Step:
    """One rule firing once. `result` stands in for the last of the `removed` nodes."""

    rule: str
    removed: tuple[Node, ...]
    added: tuple[Node, ...] = ()
    result: Tensor | None = None
    explanation: str = ""

    @classmethod
    def of(
        cls, rule: Callable[..., Any], before: Tensor, after: Tensor, added: Sequence[Node]
    ) -> Step:
        """The removed nodes are those behind `before` that `after` no longer reads."""
        added = fragment("", added, ()).needed_for([after.value])
        kept = {after.value, *(value for node in added for value in node.operands)}
        matched = [before]
        for x in matched:
            fresh = (o for o in x.operands if o.node and o.value not in kept)
            matched += fresh if len(matched) < _MOST_REMOVED else ()
        removed = dict.fromkeys(x.node for x in reversed(matched) if x.node)
        explanation = " ".join((rule.__doc__ or "").partition("\n\n")[0].split())
        return cls(rule_name(rule), tuple(removed), tuple(added), after, explanation)

    @property
    def origins(self) -> list[Origin]:
        return list(dict.fromkeys(node.origin for node in self.removed))

    @property
    def place(self) -> str:
        return str(self.removed[-1].origin.span or "")

    @property
    def before(self) -> Function:
        results = () if self.rule == "dead_code" else self.removed[-1].results
        twin = self.result if self.rule == "common_subexpression" else None
        if twin is not None and twin.node:
            return fragment("before", [twin.node, *self.removed], [twin.value, *results])
        return fragment("before", self.removed, results)

    @property
    def after(self) -> Function:
        if self.rule == "inline":
            return replace(self.removed[0].bodies[0], writes=())
        if self.result is None:
            return fragment("after", (), ())
        if self.rule == "common_subexpression" and self.result.node:
            return fragment("after", [self.result.node], [self.result.value] * 2)
        return fragment("after", self.added, [self.result.value])

    def __repr__(self) -> str:
        sides = zip("-+", (self.before, self.after), strict=True)
        lines = (
            f"{sign} {line}" for sign, side in sides for line in format_head(side).splitlines()
        )
        return "\n  ".join([f"{self.rule} at {self.place}", *lines])
