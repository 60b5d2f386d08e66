"""Reverse-mode differentiation: a function's nodes forward, then their derivatives backward.

A loop keeps its carries from each step. Inside a loop, a branch or a call that is not inlined, the
backward pass computes the body again and keeps nothing else.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from knok_lab.ir.errors import DTypeError, ShapeError
from knok_lab.ir.nodes import Function, Layout, Node, Value, flatten, scan_parts, unflatten
from knok_lab.ir.source import Origin
from knok_lab.language.operands import constant
from knok_lab.language.ops.control import emit_cond, emit_scan
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import Trace
from knok_lab.transforms.derivatives import DERIVATIVES, FLAT, Gradients
from knok_lab.transforms.recomputing import attention_in_blocks
from knok_lab.transforms.rewriter import Policy, rewrite


def _is_float(x: Tensor | Value) -> bool:
    return x.type.dtype.kind == "float"


def _or_zeros(gradient: Tensor | None, like: Tensor | Value) -> Tensor:
    return constant(0, like.type.dtype, like.type.shape) if gradient is None else gradient


class _Differentiator(Trace):
    def __init__(self) -> None:
        super().__init__(limit=float("inf"))
        self._backward_origins: dict[Origin, Origin] = {}
        self._backward_bodies: dict[tuple[Function, tuple[bool, ...]], Function] = {}

    def forward(
        self, function: Function, arguments: Sequence[Tensor], wanted: Sequence[bool]
    ) -> _Tape:
        tape = _Tape(self, function, arguments, wanted)
        for node in function.needed_for(function.results):
            tape.record(node)
        return tape

    def turn_back_at(self, node: Node) -> None:
        """From here on, new nodes are the gradient of `node`."""
        backward = replace(node.origin, is_backward=True)
        self.origin = self._backward_origins.setdefault(node.origin, backward)

    def through(
        self, body: Function, arguments: Sequence[Tensor], wanted: Sequence[bool], seeds: Gradients
    ) -> list[Tensor]:
        """The gradients of the body's wanted arguments."""
        origin = self.origin
        gradients = self.forward(body, arguments, wanted).backward(seeds)
        self.origin = origin
        return gradients

    def call(
        self, node: Node, operands: list[Tensor], wanted: list[bool], seeds: Gradients
    ) -> list[Tensor]:
        """One backward body serves every call, as the forward one does."""
        given = [*operands, *map(_or_zeros, seeds, node.results, strict=True)]
        key = node.attributes["body"], tuple(wanted)
        if key not in self._backward_bodies:
            start, inner = len(self.nodes), [self.parameter(x.type) for x in given]
            results = self.through(key[0], inner[: len(operands)], wanted, inner[len(operands) :])
            name = f"{node.attributes['name']}_backward"
            self._backward_bodies[key], _ = self.outline(start, name, inner, results)
        body = self._backward_bodies[key]
        attributes = {"name": body.name, "body": body, "inline": False}
        return self.emit("call", given, attributes, [value.type for value in body.results])

    def cond(
        self, node: Node, operands: list[Tensor], wanted: list[bool], seeds: Gradients
    ) -> list[Tensor]:
        def branch(name: str) -> list[Tensor]:
            return self.through(node.attributes[name], operands[1:], wanted[1:], seeds)

        return emit_cond(operands[0], lambda: branch("if_true"), lambda: branch("if_false"))

    def scan(
        self,
        node: Node,
        operands: list[Tensor],
        wanted: list[bool],
        seeds: Gradients,
        past: list[Tensor],
    ) -> list[Tensor]:
        """A scan the other way. It carries the carries' gradients, and totals of the others'."""
        carries, sequences, fixed = scan_parts(node, operands)
        wanted_carries, wanted_sequences, wanted_fixed = scan_parts(node, wanted)
        flows = list(map(_is_float, carries))
        flowing, seeded = sum(flows), [seed is not None for seed in seeds[len(carries) :]]

        def step(inner: list[Tensor], items: list[Tensor]) -> list[Tensor]:
            given = iter([*inner[:flowing], *items[len(past) + len(sequences) :]])
            gradients = self.through(
                node.attributes["body"],
                [*items[: len(past) + len(sequences)], *fixed],
                [*flows, *wanted_sequences, *wanted_fixed],
                [next(given) if is_given else None for is_given in (*flows, *seeded)],
            )
            split = flowing + sum(wanted_sequences)
            totals = (a + b for a, b in zip(inner[flowing:], gradients[split:], strict=True))
            return [*gradients[:flowing], *totals, *gradients[flowing:split]]

        starts = [
            _or_zeros(seed, x) for seed, x in compress(zip(seeds, carries, strict=False), flows)
        ]
        starts += [_or_zeros(None, x) for x in compress(fixed, wanted_fixed)]
        stacks = [*past, *sequences, *(seed for seed in seeds[len(carries) :] if seed is not None)]
        settings = node.attributes["length"], not node.attributes["reverse"]
        results = emit_scan(step, starts, stacks, *settings)
        for_carries = compress(results, compress(wanted_carries, flows))
        return [*for_carries, *results[len(starts) :], *results[flowing : len(starts)]]


class _Tape:
    """One function's forward pass, and the values in it that depend on a wanted argument."""

    def __init__(
        self,
        trace: _Differentiator,
        function: Function,
        arguments: Sequence[Tensor],
        wanted: Sequence[bool],
    ) -> None:
        self._trace, self._function = trace, function
        self._tensors = dict(zip(function.parameters, arguments, strict=True))
        self._wanted = list(compress(function.parameters, wanted))
        self._active = set(self._wanted)
        self._nodes: list[Node] = []
        self._past: dict[Node, list[Tensor]] = {}

    @property
    def results(self) -> list[Tensor]:
        return [self._tensors[value] for value in self._function.results]

    def record(self, node: Node) -> None:
        attributes, types = dict(node.attributes), [value.type for value in node.results]
        is_active = node.op not in FLAT and not self._active.isdisjoint(node.operands)
        if is_active and node.op == "scan":
            body = attributes["body"]
            carries = body.parameters[: attributes["carries"]]
            attributes["body"] = replace(body, results=body.results + carries)
            types += [replace(v.type, shape=(attributes["length"], *v.type.shape)) for v in carries]
        self._trace.origin = node.origin
        made = self._trace.emit(
            node.op, [self._tensors[v] for v in node.operands], attributes, types
        )
        for value, tensor in zip(node.results, made, strict=False):
            self._tensors[value], tensor.value.name = tensor, value.name
        if is_active:
            self._active.update(v for v in node.results if _is_float(v) and v.type.size)
            self._nodes.append(node)
            self._past[node] = made[len(node.results) :]

    def backward(self, seeds: Gradients) -> list[Tensor]:
        """The wanted arguments' gradients, given the results'."""
        gradients: dict[Value, Tensor] = {}

        def add(values: Sequence[Value], parts: Gradients) -> None:
            for value, part in zip(values, parts, strict=True):
                if part is not None and value in self._active:
                    gradients[value] = gradients[value] + part if value in gradients else part

        def total(value: Value) -> Tensor | None:
            gradient = gradients.get(value)
            if gradient is not None and value.name and gradient.op not in ("constant", "parameter"):
                gradient.value.name = gradient.value.name or f"d_{value.name}"
            return gradient

        add(self._function.results, seeds)
        for node in reversed(self._nodes):
            if any(value in gradients for value in node.results):
                self._trace.turn_back_at(node)
                add(node.operands, self._pull(node, list(map(total, node.results))))
        return [_or_zeros(total(value), value) for value in self._wanted]

    def _pull(self, node: Node, seeds: Gradients) -> Gradients:
        operands = [self._tensors[value] for value in node.operands]
        if not node.bodies:
            if not any(x.size for x in operands):
                return [None] * len(operands)
            result = self._tensors[node.result]
            return DERIVATIVES[node.op](seeds[0], result, *operands, **node.attributes)
        wanted = [value in self._active for value in node.operands]
        past = [self._past[node]] if node.op == "scan" else []
        found = iter(getattr(self._trace, node.op)(node, operands, wanted, seeds, *past))
        return [next(found) if is_wanted else None for is_wanted in wanted]


def _require_one_number(function: Function) -> None:
    types = [value.type for value in function.results]
    last = function.producers.get(function.results[0]) if types else None
    place = last.origin.path if last else ()
    title = f"grad needs one float, but {function.name} returns {unflatten(function.layout, types)}"
    if function.layout != 0 or types[0].shape not in ((), (1,)):
        raise ShapeError(title, "Reduce the result to one number, with sum or mean.", place)
    if types[0].dtype.kind != "float":
        raise DTypeError(title, "Integers and bool have no gradient.", place)


def differentiate(function: Function, places: Layout, *, with_value: bool) -> Function:
    """The gradients of the parameters at `places`, laid out as those are."""
    _require_one_number(function)
    function = rewrite(function, Policy([attention_in_blocks], revisits=False))
    positions, layout = flatten(places)
    order = sorted(set(positions))
    with _Differentiator() as trace:
        trace.origin = Origin("grad", is_backward=True)
        parameters = [trace.parameter(value.type, value.name) for value in function.parameters]
        tape = trace.forward(function, parameters, [k in order for k in range(len(parameters))])
        (loss,) = tape.results
        if loss.node:
            trace.turn_back_at(loss.node)
        found = dict(zip(order, tape.backward([constant(1, loss.dtype, loss.shape)]), strict=True))
        gradients = unflatten(layout, [found[position] for position in positions])
        results, layout = flatten((loss, gradients) if with_value else gradients)
        whole = trace.function(function.name, parameters, results, layout)
    return _pruned(whole, {})


def _pruned(function: Function, done: dict[Function, Function]) -> Function:
    """Each rule gives every operand's gradient, and most are not needed."""
    if function not in done:
        nodes = function.needed_for(function.results)
        kept = (node.with_bodies(lambda body: _pruned(body, done)) for node in nodes)
        done[function] = replace(function, nodes=tuple(kept))
    return done[function]
