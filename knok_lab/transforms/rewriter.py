"""Rebuilds a function node by node, inlining calls and applying rules on the way."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from knok_lab.ir.errors import SourceError
from knok_lab.ir.nodes import Function, Node, Value
from knok_lab.ir.source import Origin
from knok_lab.ir.types import TensorType
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import Trace
from knok_lab.transforms.steps import Step, rule_name

# A rule is given each tensor in turn, and returns an equal one or None. It may use any op.
Rule = Callable[[Tensor], Tensor | None]

# A node of the function that was rewritten: the inlined calls that lead to it, and then itself,
# each by its first result. A lineage gives the sites that each new node came from.
Site = tuple[Value, ...]
Lineage = dict[Value, list[Site]]

_MOST_SITES = 64  # a chain of merges would otherwise be quadratic
_INLINING = "A call is replaced by its body, so that rules can see across it."
_SHARING = "An op that was already computed on the same operands is not computed again."


@dataclass
class Policy:
    rules: Sequence[Rule] = ()
    inlines: Callable[[Node], bool] = lambda call: call.attributes.get("inline", True)
    shares: bool = False  # whether equal nodes become one
    revisits: bool = True  # whether rules see the nodes that rules make; they must then terminate
    steps: list[Step] = field(default_factory=list)
    bodies: dict[Function, Function] = field(default_factory=dict)
    lineage: Lineage = field(default_factory=dict)


class Rewriter(Trace):
    def __init__(self, policy: Policy) -> None:
        super().__init__(limit=float("inf"))
        self.policy = policy
        self.uses: Counter[Tensor] = Counter()  # by the nodes of the original function
        self.inlined: set[Node] = set()
        self._known: dict[Any, list[Tensor]] = {}
        self._merged: dict[Node, list[Origin]] = {}
        self._is_in_rule = False
        self._site: Site = ()

    def emit(
        self,
        op: str,
        operands: Sequence[Tensor],
        attributes: Mapping[str, Any],
        types: Sequence[TensorType],
    ) -> list[Tensor]:
        made = super().emit(op, operands, attributes, types)
        node = self.nodes[-1]
        if op == "call" and self.policy.inlines(node):
            self.policy.steps.append(Step("inline", (node,), explanation=_INLINING))
            self.inlined.add(node)
            return self.replay(attributes["body"], operands, node.origin)
        lineage = self.policy.lineage
        lineage.update((value, [self._site]) for value in node.results[:1])
        if not self.policy.shares:
            return self._apply_rules(made)
        # repr tells 0.0 from -0.0, and makes NaN equal to itself.
        settings = [repr(v) if isinstance(v, float) else v for v in attributes.values()]
        key = (op, node.operands, *settings)
        if key not in self._known:
            self._known[key] = self._apply_rules(made)
        elif op not in ("constant", "captured"):
            twin = self._known[key][0]
            self._record(Step("common_subexpression", (node,), (), twin, _SHARING))
            if twin.op == op:  # and not what a rule left in its place
                lineage[twin.value].append(self._site)
        return self._known[key]

    def _apply_rules(self, made: list[Tensor]) -> list[Tensor]:
        if len(made) != 1 or (self._is_in_rule and not self.policy.revisits):
            return made
        (before,) = made
        was_in_rule, self._is_in_rule = self._is_in_rule, True
        try:
            for rule in self.policy.rules:
                start = len(self.nodes)
                after = rule(before)
                if after is None or after is before:
                    continue
                if not isinstance(after, Tensor) or after.type != before.type:
                    assert self.origin is not None
                    raise SourceError(
                        f"the rule {rule_name(rule)} replaced {before.type} with {after!r}",
                        "A rule returns None, or a tensor of the type it was given.",
                        self.origin.path,
                    )
                self._record(step := Step.of(rule, before, after, self.nodes[start:]))
                self._inherit(step)
                return [after]
        finally:
            self._is_in_rule = was_in_rule
        return made

    def _inherit(self, step: Step) -> None:
        lineage = self.policy.lineage
        sites = [site for node in step.removed for site in lineage.get(node.result, ())]
        for node in step.added:
            lineage[node.result] = list(dict.fromkeys(sites))[-_MOST_SITES:]

    def _record(self, step: Step) -> None:
        self.policy.steps.append(step)
        for node in (*step.added, None if step.result is None else step.result.node):
            if node and node.operands:
                self._merged.setdefault(node, []).extend(step.origins)

    def replay(
        self, function: Function, arguments: Sequence[Tensor], caller: Origin | None = None
    ) -> list[Tensor]:
        """Emit the function's nodes on `arguments`, and give its results."""
        tensors = dict(zip(function.parameters, arguments, strict=True))
        uses = Counter(value for node in function.nodes for value in node.operands)
        uses.update(function.results)
        self.uses.update({x: uses[p] - (caller is not None) for p, x in tensors.items()})
        origins: dict[Origin, Origin] = {}
        call = self._site
        for node in function.nodes:
            self._site = call + node.results[:1]
            if node.origin not in origins:
                origins[node.origin] = _called_from(node.origin, caller)
            self.origin = origins[node.origin]
            operands = [tensors[value] for value in node.operands]
            types = [value.type for value in node.results]
            made = self.emit(node.op, operands, self._attributes(node), types)
            for value, tensor in zip(node.results, made, strict=True):
                tensors[value] = tensor
                self.uses[tensor] += uses[value]
                if value.name and tensor.node and not (tensor.value.name and node.op != "call"):
                    tensor.value.name = value.name
        self.origin, self._site = caller, call
        results = [tensors[value] for value in function.results]
        self.uses.subtract(results if caller else ())
        return results

    def _attributes(self, node: Node) -> Mapping[str, Any]:
        if (
            not node.bodies
            or node.is_composite
            or (node.op == "call" and self.policy.inlines(node))
        ):
            return node.attributes
        for body in node.bodies:
            if body not in self.policy.bodies:
                rebuilt = self.policy.bodies[body] = rewrite(body, self.policy)
                if any(inner.op == "captured" for inner in rebuilt.nodes):
                    raise SourceError(
                        "a rule cannot put an array inside a loop, a branch or a kept call",
                        "Build it from numbers, with ops such as full and arange.",
                        node.origin.path,
                    )
        return node.with_bodies(self.policy.bodies.__getitem__).attributes

    def with_merged_origins(self, node: Node) -> Node:
        others = dict.fromkeys(o for o in self._merged.get(node, ()) if o is not node.origin)
        if not others:
            return node
        return replace(node, origin=replace(node.origin, merged=(*node.origin.merged, *others)))


def _called_from(origin: Origin, caller: Origin | None) -> Origin:
    """A composite's nodes already have its origin. A graph's get the call added to their path."""
    if caller is None:
        return origin
    if caller.path[: len(origin.path)] == origin.path and caller.op == origin.op:
        return caller
    return replace(origin, path=origin.path + caller.path)


def rewrite(function: Function, policy: Policy, *, prune: bool = True) -> Function:
    with Rewriter(policy) as rewriter:
        parameters = [rewriter.parameter(value.type, value.name) for value in function.parameters]
        results = rewriter.replay(function, parameters)
        rebuilt = rewriter.function(function.name, parameters, results, function.layout)
    nodes = rebuilt.needed_for(rebuilt.results) if prune else rebuilt.nodes
    kept = (rewriter.with_merged_origins(node) for node in nodes if node not in rewriter.inlined)
    return replace(rebuilt, nodes=tuple(kept), writes=function.writes)


def inline(function: Function) -> Function:
    """The function with no calls at all. Values that nothing uses stay, to be looked at."""
    has_calls = any(node.op == "call" for node in function.walk())
    return rewrite(function, Policy(inlines=lambda _: True), prune=False) if has_calls else function
