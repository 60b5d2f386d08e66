"""The optimizer: every rule in one pass over the graph, with a record of each step."""

from dataclasses import dataclass, replace

from knok_lab.ir.nodes import Function
from knok_lab.transforms import simplify
from knok_lab.transforms.rewriter import Policy, Rule, Step, rewrite

RULES: tuple[Rule, ...] = (
    simplify.fold_constants,
    simplify.remove_identity,
    simplify.cancel_integers,
    simplify.merge_conversions,
    simplify.merge_transposes,
    simplify.merge_reshapes,
)


@dataclass(frozen=True)
class Optimized:
    function: Function
    steps: tuple[Step, ...]


def optimize(function: Function) -> Optimized:
    live = function.needed_for(function.results)
    needed = set(live)
    dead = tuple(node for node in function.nodes if node not in needed)
    policy = Policy(RULES, shares=True, steps=[Step("dead_code", dead)] if dead else [])
    return Optimized(rewrite(replace(function, nodes=tuple(live)), policy), tuple(policy.steps))
