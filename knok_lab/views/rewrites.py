"""The optimizer's steps, as the card lists and draws them."""

from dataclasses import dataclass
from typing import Any

from knok_lab.analysis.ops import Ops
from knok_lab.ir.nodes import Function
from knok_lab.transforms.optimizer import Optimized
from knok_lab.transforms.steps import Step
from knok_lab.views.painter import graph_picture

_MOST_STEPS = 60


@dataclass(frozen=True)
class Rewrite:
    heading: dict[str, str]  # a title, a place and an explanation
    subject: Step | tuple[Function, Function]

    @property
    def is_telling(self) -> bool:
        """Whether it is a step whose two small pictures plainly differ."""
        return isinstance(self.subject, Step) and self.subject.rule not in ("inline", "dead_code")

    def pictures(self) -> dict[str, Any]:
        subject = self.subject
        sides = (subject.before, subject.after) if isinstance(subject, Step) else subject
        before, after = (graph_picture(Ops(side), by_node=True).as_document() for side in sides)
        return {"before": before, "after": after}


def _title(step: Step) -> str:
    return f"inline {step.removed[0].attributes['name']}" if step.rule == "inline" else step.rule


def rewrites_of(written: Function, optimized: Optimized) -> list[Rewrite]:
    """The whole graph's change, then each step. If they are many, inlinings are left out first."""
    steps = optimized.steps
    if len(steps) > _MOST_STEPS:
        steps = tuple(step for step in steps if step.rule != "inline")[:_MOST_STEPS]
    summary = f"{written.size:,} primitives become {optimized.function.size:,}."
    if all(step.rule == "inline" for step in optimized.steps):
        summary = "Each call is replaced by its body. The optimizer found nothing else to change."
    if not optimized.steps:
        summary = "The optimizer found nothing to change."
    if len(steps) < len(optimized.steps):
        summary += f" {len(steps)} steps are listed here, and .steps has them all."
    count = f"{len(optimized.steps):,} step" + ("s" if len(optimized.steps) != 1 else "")
    whole = {"title": "whole graph", "place": count, "explanation": summary}
    return [
        Rewrite(whole, (written, optimized.function)),
        *(
            Rewrite({"title": _title(s), "place": s.place, "explanation": s.explanation}, s)
            for s in steps
        ),
    ]
