"""A program's kernels: which of the user's ops each one holds, and what it costs."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from knok_lab.analysis.layers import layers_of
from knok_lab.analysis.ops import Ops, as_ranges
from knok_lab.analysis.provenance import Provenance
from knok_lab.ir.locations import Chain, Location, parse_location
from knok_lab.ir.source import Span
from knok_lab.schedule.costs import flops
from knok_lab.schedule.report import Dispatch, Loops

_MOST_NAMED_OPS = 4
_WHOLE_SHARE = 0.7  # of a composite's FLOPs; the optimizer removes some


@dataclass(frozen=True)
class Link:
    """What a line or a box stands for. A rough one has lost its location and knows its kernel."""

    ops: frozenset[int] = frozenset()
    kernels: frozenset[int] = frozenset()
    is_rough: bool = False

    def __or__(self, other: Link) -> Link:
        exact = [link for link in (self, other) if link.ops and not link.is_rough]
        if len(exact) == 1:
            return exact[0]
        is_rough = self.is_rough or other.is_rough
        return Link(self.ops | other.ops, self.kernels | other.kernels, is_rough)

    def as_document(self) -> dict[str, Any]:
        return {"ops": as_ranges(self.ops), "kernels": sorted(self.kernels), "rough": self.is_rough}


@dataclass(frozen=True)
class Launch:
    """One place where a kernel is run. Several may share one function's code."""

    number: int  # from 1, in the order of the program
    function: str
    mark: int  # its number in locations, or 0
    ops: frozenset[int]
    flops: int
    dispatch: Dispatch
    loops: Loops

    @property
    def symbol(self) -> str:
        """The function's name without the graph's, which differs between stages and modules."""
        return re.sub(r"^.*?(?=(dispatch|encoding)_\d)", "", self.function)


def _stem(symbol: str) -> str:
    return re.sub(r"(?<=\d)_.*", "", symbol)


def _title(ops: Ops, use: int, numbers: Sequence[int]) -> str:
    """A mere part of a composite is told by its heaviest op: `attention.matmul`."""
    whole, nodes = ops.nodes[use], [ops.nodes[number] for number in numbers]
    heaviest = max(reversed(nodes), key=flops)
    is_part = whole.is_composite and sum(map(flops, nodes)) < _WHOLE_SHARE * flops(whole)
    if is_part and (inner := ops.nodes[ops.parents[numbers[nodes.index(heaviest)]]]) is not whole:
        return f"{whole.origin.op}.{inner.attributes['name']}"
    return whole.origin.op + (f".{heaviest.op}" if is_part else "")


def describe_ops(ops: Ops, numbers: Iterable[int]) -> str:
    """`block: h = matmul + relu`: the heaviest op's layer, the variable, and the ops."""
    if not (numbers := ops.working(numbers)):
        return ""
    uses = itertools.groupby(numbers, ops.as_written)
    titles = list(dict.fromkeys(_title(ops, use, list(steps)) for use, steps in uses))
    titles[_MOST_NAMED_OPS:] = ["…"] if len(titles) > _MOST_NAMED_OPS else []
    layers = layers_of(ops, max(numbers, key=lambda number: flops(ops.nodes[number])))
    variable, text = ops.variable(numbers[-1]), " + ".join(titles)
    text = f"{variable} = {text}" if variable and variable not in layers else text
    return ": ".join(filter(None, ("/".join(layers), text)))


def spans_of(ops: Ops, numbers: Iterable[int]) -> list[Span]:
    spans = dict.fromkeys(ops.nodes[number].origin.span for number in sorted(numbers))
    return [span for span in spans if span]


class Kernels:
    def __init__(self, provenance: Provenance) -> None:
        self.provenance, self._program = provenance, provenance.program
        self.ops = provenance.ops

    @cached_property
    def launches(self) -> list[Launch]:
        report, launches = self._program.compilation.report, []
        numbered = dict(enumerate(report.dispatches, 1))
        for number, (function, mark) in enumerate(report.launches, 1):
            loops, from_code = report.kernels[function]
            dispatch = numbered.get(mark, from_code)
            assert dispatch is not None
            chains = {chain for chains in dispatch.work for chain in chains}
            numbers = {chain[0] for chain in chains}
            nodes = [node for n in numbers for node in self._program.nodes[n - 1 : n]]
            count = sum(flops(node) for node in nodes if dispatch.computes and not node.bodies)
            ops = self.ops_of(chains)
            launches.append(Launch(number, function, mark, ops, count, dispatch, loops))
        return launches

    def ops_of(self, chains: Iterable[Chain]) -> frozenset[int]:
        return frozenset().union(*map(self.provenance.of_chain, chains))

    def _grouped(self, key: Any) -> dict[Any, list[Launch]]:
        groups = defaultdict(list)
        for launch in self.launches:
            groups[key(launch)].append(launch)
        return dict(groups)

    @cached_property
    def by_symbol(self) -> dict[str, list[Launch]]:
        return self._grouped(lambda launch: launch.symbol)

    @cached_property
    def _by_mark(self) -> dict[int, list[Launch]]:
        return {mark: each for mark, each in self._grouped(lambda k: k.mark).items() if mark}

    def name(self, launches: Sequence[Launch]) -> str:
        """Of the ops in these launches. One that computes nothing is marked a copy."""
        name = describe_ops(self.ops, self.whole(launches).ops)
        return (
            name + (" (copy)" if not any(x.flops for x in launches) else "")
            if name
            else launches[0].symbol
        )

    def whole(self, launches: Sequence[Launch]) -> Link:
        ops = frozenset().union(*(launch.ops for launch in launches))
        return Link(ops, frozenset(launch.number for launch in launches), bool(launches))

    def link(self, location: Location, mark: int = 0, is_shared: bool = False) -> Link:
        """For an op of a stage. The arguments are a place of `worker/inspect/locations.py`."""
        chains, marks = location
        if mark:
            launches = self._by_mark.get(mark, [])
            if launches and is_shared:
                launches = self.by_symbol[launches[0].symbol]
            return self._inside(chains, launches)
        named = (
            [launch for mark in marks for launch in self._by_mark.get(mark, ())] if marks else []
        )
        return self.whole(named) if named else Link(self.ops_of(chains))

    def link_code(self, location: str, symbol: str) -> Link:
        """For a line of the target's code, whose kernel's name may be cut short or extended."""
        return self._inside(parse_location(location).chains, self._by_stem.get(_stem(symbol), []))

    @cached_property
    def _by_stem(self) -> dict[str, list[Launch]]:
        return self._grouped(lambda launch: _stem(launch.symbol))

    def _inside(self, chains: Sequence[Chain], launches: Sequence[Launch]) -> Link:
        """Shared code has the locations of one launch. The others hold the same ops in order."""
        nodes = {chain[0] for chain in chains}
        twins: set[Chain] = set()
        for model in launches if nodes else ():
            work = model.dispatch.work
            places = [k for k, step in enumerate(work) if any(chain[0] in nodes for chain in step)]
            alike = (x.dispatch.work for x in launches if len(x.dispatch.work) == len(work))
            twins.update(chain for other in alike for k in places for chain in other[k])
            if places:
                break
        whole, ops = self.whole(launches), self.ops_of(twins)
        return Link(ops, whole.kernels) if ops else whole
