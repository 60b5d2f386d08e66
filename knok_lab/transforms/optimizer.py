"""The optimizer: every rule in one pass over the graph, with a record of each step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from knok_lab.ir.nodes import Function, Node
from knok_lab.language.mistakes import user_errors
from knok_lab.transforms import layouts, simplify, weights
from knok_lab.transforms.rewriter import Lineage, Policy, Rule, rewrite
from knok_lab.transforms.steps import Step

RULES: tuple[Rule, ...] = (
    simplify.fold_constants,
    simplify.remove_identity,
    simplify.cancel_integers,
    simplify.merge_conversions,
    simplify.merge_transposes,
    simplify.merge_reshapes,
    layouts.keep_channels_last,
    weights.fold_scale,
    weights.merge_biases,
)


_DEAD_CODE = "No result depends on these ops."


@dataclass(frozen=True)
class Optimized:
    function: Function
    steps: tuple[Step, ...]
    lineages: tuple[Lineage, ...]  # one for each pass


def optimize(function: Function, user_rules: Sequence[Rule] = ()) -> Optimized:
    """Each of `user_rules` gets a pass of its own first."""
    if function.mlir:
        return Optimized(function, (), ())
    live = function.needed_for(function.results)
    needed = set(live)
    dead = tuple(node for node in function.nodes if node not in needed)
    steps = [Step("dead_code", dead, explanation=_DEAD_CODE)] if dead else []
    function = replace(function, nodes=tuple(live))
    lineages = []
    for rule in user_rules:
        function, lineage = apply_rule(function, rule, steps)
        lineages.append(lineage)
    policy = Policy(RULES, shares=True, steps=steps)
    return Optimized(rewrite(function, policy), tuple(steps), (*lineages, policy.lineage))


def apply_rule(function: Function, rule: Rule, steps: list[Step]) -> tuple[Function, Lineage]:
    """One pass of a user's rule. It sees composites whole, and never its own output."""

    def is_inlined_graph(call: Node) -> bool:
        return bool(call.attributes.get("inline"))

    policy = Policy([rule], is_inlined_graph, shares=True, revisits=False, steps=steps)
    with user_errors(lambda: iter(getattr(rule, "__builtins__", ()))):
        return rewrite(function, policy), policy.lineage
