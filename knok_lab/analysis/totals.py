"""A profile's time, added up by line, layer, kind of op or kernel."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from knok_lab.analysis.layers import is_models_node, layers_of, unnumbered
from knok_lab.analysis.ops import Ops
from knok_lab.analysis.profile import Kernel
from knok_lab.ir.errors import unknown_choice
from knok_lab.ir.source import Span
from knok_lab.runtime.timing import format_seconds
from knok_lab.schedule.costs import flops
from knok_lab.schedule.formulas import instructions

KINDS = "line", "layer", "op", "kernel"
_LONGEST_LINE = 120
_OUTSIDE = "(in no layer)"


@dataclass(frozen=True, repr=False)
class Total:
    name: str
    seconds: float
    share: float  # of all the kernels' time
    count: int  # the equal lines, layers or kernels that it stands for, or the uses of an op
    line: int = 0  # in a total by line
    kernels: tuple[int, ...] = ()  # in a total by kernel
    ops: frozenset[int] = field(default=frozenset())

    def __repr__(self) -> str:
        name = f"line {self.line}: {self.name}" if self.line else self.name
        return f"<{name} ×{self.count}: {format_seconds(self.seconds)}, {self.share:.0%}>"


def equal_kernels(kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    """Those with the same code and the same name but for numbers. The slowest group comes first."""
    groups = defaultdict(list)
    for kernel in kernels:
        groups[kernel.symbol, unnumbered(kernel.name)].append(kernel)
    return sorted(groups.values(), key=lambda group: -sum(kernel.seconds for kernel in group))


def shared_name(names: Sequence[str]) -> str:
    return names[0] if len(set(names)) == 1 else unnumbered(names[0])


class Totals:
    def __init__(self, kernels: Sequence[Kernel], ops: Ops) -> None:
        self._kernels, self._ops = kernels, ops
        self._whole = sum(kernel.seconds for kernel in kernels) or 1.0

    @cached_property
    def op_seconds(self) -> dict[int, float]:
        """A kernel is timed whole. Its ops share that time by their estimated instructions."""
        seconds: dict[int, float] = defaultdict(float)
        for kernel in self._kernels:
            nodes = {n: self._ops.nodes[n] for n in self._ops.working(kernel.ops)}
            work = {n: max(1, flops(x) * instructions(x.op)) for n, x in nodes.items()}
            scale = kernel.seconds / (sum(work.values()) or 1)
            for number, amount in work.items():
                seconds[number] += amount * scale
        return seconds

    def by(self, kind: str) -> list[Total]:
        """The slowest first."""
        makers = self._by_line, self._by_layer, self._by_op, self._by_kernel
        if kind not in KINDS:
            raise unknown_choice("total", kind, KINDS)
        return sorted(makers[KINDS.index(kind)](), key=lambda total: -total.seconds)

    def _total(self, name: str, numbers: Sequence[int], count: int, line: int = 0) -> Total:
        seconds = sum(self.op_seconds[number] for number in numbers)
        return Total(name, seconds, seconds / self._whole, count, line, ops=frozenset(numbers))

    def _uses(self, numbers: Sequence[int]) -> Counter[Hashable]:
        """How often each expression among these ops was traced."""
        ops, written = self._ops, map(self._ops.as_written, numbers)
        uses = {(ops.parents[number], ops.nodes[number].origin) for number in written}
        return Counter((origin.span, origin.op, origin.is_backward) for _, origin in uses)

    def _by_line(self) -> Iterator[Total]:
        """A model's listing has lines of its own for each layer. Those go by their nodes' names."""
        members: dict[Hashable, list[int]] = defaultdict(list)
        spans: dict[Hashable, dict[int, Span]] = defaultdict(dict)
        for number in sorted(self.op_seconds):
            for span in self._ops.path(number)[:1]:
                line = span.source.label, span.line, span.line_text
                key: Hashable = unnumbered(span.call_name) if is_models_node(span) else line
                members[key].append(number)
                spans[key][span.line] = span
        for key, numbers in members.items():
            first, *others = alike = list(spans[key].values())
            names = [x.call_name if is_models_node(x) else x.line_text.strip() for x in alike]
            count = max(1 + len(others), min(self._uses(numbers).values()))
            yield self._total(shared_name(names)[:_LONGEST_LINE], numbers, count, first.line)

    def _by_layer(self) -> Iterator[Total]:
        """A layer's time includes that of the layers inside it."""
        members: dict[str, list[int]] = defaultdict(list)
        names: dict[str, dict[str, None]] = defaultdict(dict)
        for number in self.op_seconds:
            layers = layers_of(self._ops, number) or [_OUTSIDE]
            for name in ("/".join(layers[: depth + 1]) for depth in range(len(layers))):
                members[key := unnumbered(name)].append(number)
                names[key][name] = None
        for key, numbers in members.items():
            calls = 1 if key == _OUTSIDE else min(self._uses(numbers).values())
            yield self._total(shared_name(list(names[key])), numbers, max(len(names[key]), calls))

    def _by_op(self) -> Iterator[Total]:
        kinds = defaultdict(list)
        for number in self.op_seconds:
            origin = self._ops.nodes[self._ops.as_written(number)].origin
            kinds[f"∂ {origin.op}" if origin.is_backward else origin.op].append(number)
        for name, numbers in kinds.items():
            yield self._total(name, numbers, self._uses(numbers).total())

    def _by_kernel(self) -> Iterator[Total]:
        for group in equal_kernels(self._kernels):
            seconds = sum(kernel.seconds for kernel in group)
            yield Total(
                shared_name([kernel.name for kernel in group]),
                seconds,
                seconds / self._whole,
                len(group),
                kernels=tuple(number for kernel in group for number in kernel.numbers),
                ops=frozenset().union(*(kernel.ops for kernel in group)),
            )
