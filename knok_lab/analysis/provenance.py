"""From what was compiled back to the ops that the user wrote."""

import itertools
from collections.abc import Sequence

from knok_lab.analysis.ops import Ops
from knok_lab.compiler.program import Program
from knok_lab.ir.locations import Chain
from knok_lab.ir.nodes import Node, Value
from knok_lab.transforms.rewriter import Lineage, Site


class Provenance:
    """`lineages` are those of the passes from the function of `ops` to the program's, in order."""

    def __init__(self, ops: Ops, program: Program, lineages: Sequence[Lineage]) -> None:
        self.ops, self.program = ops, program
        self._lineages = lineages
        self._known: dict[Chain, frozenset[int]] = {}

    def _sites(self, value: Value, passes: int) -> list[Site]:
        if not passes:
            return [(value,)]
        return [
            sum(parts, ())
            for site in self._lineages[passes - 1].get(value, [(value,)])
            for parts in itertools.product(*(self._sites(step, passes - 1) for step in site))
        ]

    def of_node(self, node: Node) -> set[int]:
        sites = self._sites(node.result, len(self._lineages)) if node.results else []
        return {number for site in sites for number in self.ops.at(site)}

    def of_chain(self, chain: Chain) -> frozenset[int]:
        if chain not in self._known:
            nodes = self.program.nodes
            numbers = self.of_node(nodes[chain[0] - 1]) if chain[0] <= len(nodes) else set()
            if chain[1:]:
                numbers.intersection_update(self.ops.covered(self.of_chain(chain[1:])))
            self._known[chain] = frozenset(numbers)
        return self._known[chain]
