"""The nodes that share one kernel, and the formula that they add up to."""

import functools
import itertools
from dataclasses import dataclass

from knok_lab.ir.nodes import Node, Value
from knok_lab.ir.types import Shape, boolean, i32, i64
from knok_lab.primitives.terms import summed_terms
from knok_lab.schedule.dots import JOIN
from knok_lab.schedule.formulas import REDUCTIONS, Access, Formula, Term
from knok_lab.schedule.indices import Index, Loop, flattened, unflattened, weighted_sum
from knok_lab.schedule.parts import ASSEMBLE, choices_of
from knok_lab.schedule.reads import PRODUCTS, READS, VIEWS
from knok_lab.schedule.reasons import Reason

Element = tuple[Value, Index]  # a tensor, and a position in its memory


def _axes(node: Node, position: Index) -> list[Index]:
    at = unflattened(position, node.type.shape)
    assert at is not None  # or else fusion would have stored the node
    return at


class Group:
    """It grows backward from `node`. Each step of its loops writes one element of that result."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.loops: list[Loop] = []
        self.reduced: list[Loop] = []
        self.row: Loop | None = None  # the one loop of all its reductions, if they are along rows
        self.members: dict[Element, tuple[Node, list[Element]]] = {}  # with what each reads
        self.inputs: set[Value] = set()
        self.given_rows: dict[Loop, Element] = {}  # stand-ins for the indices that are data
        self.overhanging: dict[Loop, Index] = {}  # and for those that run past a part's ends
        self.source: Element  # what is stored
        self.destination: Index  # and where
        self._numbers = itertools.count()

    def loop_over(self, shape: Shape) -> list[Index]:
        loops = [Loop(next(self._numbers), size) for size in shape]
        self.loops += [loop for loop in loops if loop.length > 1]
        return list(map(Index.of, loops))

    def new_loop(self, length: int) -> Loop:
        return Loop(next(self._numbers), length)

    def reduce_over(self, length: int) -> Index:
        if length == 1:
            return Index()
        loop = self.row or self.new_loop(length)
        if loop not in self.reduced:
            self.reduced.append(loop)
        return Index.of(loop)

    def row_given_by(self, node: Node, position: Index) -> Index:
        """A stand-in for the element of a gather's or a scatter's indices at `position`."""
        row = self.new_loop(node.operands[0].type.shape[node.attributes.get("axis", 0)])
        self.given_rows[row] = node.operands[1], position
        return Index(((row, 1),))  # even if there is one row, since a scatter's updates may meet

    def resolved(self, index: Index) -> Index:
        """With the true indices in place of those from `within`."""
        parts = [(self.overhanging[x], step) for x, step in index.steps if x in self.overhanging]
        return weighted_sum([(index.without(*self.overhanging), 1), *parts])

    def within(self, index: Index, size: int) -> Index:
        """A stand-in that stays on an axis of this size, where `index` itself may leave it.

        Element `i` of `pad(x, 1)` is `x[i - 1]`. So `i - 1` gets a stand-in, and its load a guard.
        """
        if index.least >= 0 and index.most < size:
            return index
        index = self.resolved(index)
        same = (x for x, known in self.overhanging.items() if (known, x.length) == (index, size))
        stand_in = next(same, None) or self.new_loop(size)
        self.overhanging[stand_in] = index
        return Index.of(stand_in)

    def add(self, node: Node, position: Index) -> list[Element]:
        """Compute this element of the node's result in the kernel. Gives what that reads."""
        reads = [(operand, position) for operand in node.operands]
        if node.op in READS:
            at = _axes(node, position)
            pairs = zip(node.operands, READS[node.op](node, at, self), strict=True)
            reads = [(operand, flattened(axes, operand.type.shape)) for operand, axes in pairs]
        elif node.op == ASSEMBLE:
            reads = []
            for part in choices_of(node):
                shape, at = part.tensor.type.shape, _axes(node, position)
                inside = list(map(self.within, part.indices(at), shape, strict=True))
                reads.append((part.tensor, flattened(inside, shape)))
        self.members[node.result, position] = node, reads
        self.inputs.discard(node.result)
        self.inputs.update(value for value, _ in reads)
        return reads


@dataclass(frozen=True)
class Fused:
    """A formula whose buffer 0 holds `target`, and whose other buffers hold `inputs`."""

    formula: Formula
    target: Value
    inputs: tuple[Value, ...]
    origins: tuple[Node | None, ...]  # of each term
    nodes: tuple[Node, ...]  # those too that left no term, such as a transpose
    reason: Reason  # why the target is stored
    more_targets: tuple[tuple[Value, Reason], ...] = ()  # for the formula's `more_results`

    @property
    def targets(self) -> tuple[Value, ...]:
        return self.target, *(target for target, _ in self.more_targets)

    @property
    def reasons(self) -> tuple[Reason, ...]:
        return self.reason, *(reason for _, reason in self.more_targets)


class FormulaWriter:
    def __init__(self, group: Group) -> None:
        self._group = group
        self._terms: list[Term] = []
        self._origins: list[Node | None] = []
        self._numbers: dict[Element, int] = {}
        self._buffers: dict[Value, int] = {}
        self._tests: dict[Term, int] = {}

    def write(self, reason: Reason) -> Fused:
        group, node = self._group, self._group.node
        store = self._access(0, group.destination)
        result, dtype = self._term(group.source), node.type.dtype
        if node.op == "cumsum":
            total_dtype = node.operands[0].type.dtype
            if reduces(node):
                result = self._append(Term("cumsum", total_dtype, (result,)), node)
            if total_dtype is not dtype:
                result = self._append(Term("convert", dtype, (result,)), node)
        elif node.op == "scatter" and node.attributes["add"]:
            old = self._append(_load(node.result, store), node)
            result = self._append(Term("add", dtype, (old, result)), node)
        loops, reduced = tuple(group.loops), tuple(group.reduced)
        formula = Formula(loops, reduced, tuple(self._terms), result, store)
        nodes = dict.fromkeys([node, *(member for member, _ in group.members.values())])
        inputs, origins = tuple(self._buffers), tuple(self._origins)
        reason = Reason.JOINED if node.op == JOIN else reason
        return Fused(formula, node.result, inputs, origins, tuple(nodes), reason)

    def _append(self, term: Term, origin: Node | None) -> int:
        self._terms.append(term)
        self._origins.append(origin)
        return len(self._terms) - 1

    def _access(self, buffer: int, position: Index) -> Access:
        for row, stride in position.steps:
            if row in self._group.given_rows:
                number = self._term(self._group.given_rows[row])
                return Access(buffer, position.without(row), number, stride)
        stand_ins = (loop for loop, _ in position.steps if loop in self._group.overhanging)
        guard = self._is_inside([(Index.of(loop), loop.length) for loop in stand_ins])
        return Access(buffer, self._group.resolved(position), guard=guard)

    def _test_term(self, term: Term) -> int:
        if term not in self._tests:
            self._tests[term] = self._append(term, None)
        return self._tests[term]

    def _is_inside(self, axes: list[tuple[Index, int]]) -> int | None:
        """The term that is true where each index is on an axis of that size. None if always."""
        tests = []
        for index, size in ((self._group.resolved(index), size) for index, size in axes):
            if index.least < 0:
                tests.append(self._comparison("greater_equal", index, 0))
            if index.most >= size:
                tests.append(self._comparison("less", index, size))

        def both(first: int, second: int) -> int:
            return self._test_term(Term("bitwise_and", boolean, (first, second)))

        return functools.reduce(both, tests) if tests else None

    def _comparison(self, op: str, index: Index, limit: int) -> int:
        moving, limit = Index(index.steps), limit - index.offset
        position, dtype = self._test_term(Term("position", i64, (), moving)), i64
        if max(abs(limit), moving.most, -moving.least) < i32.limits[1] // 2:  # twice the lanes
            position, dtype = self._test_term(Term("convert", i32, (position,))), i32
        constant = self._test_term(Term("constant", dtype, (), limit))
        return self._test_term(Term(op, boolean, (position, constant)))

    def _picked_part(self, node: Node, position: Index, operands: tuple[int, ...]) -> int:
        picked, at = operands[0], _axes(node, position)
        for part, operand in zip(choices_of(node)[1:], operands[1:], strict=True):
            axes = list(zip(part.indices(at), part.tensor.type.shape, strict=True))
            if (is_inside := self._is_inside(axes)) is None:
                return operand
            choice = Term("select", node.type.dtype, (is_inside, operand, picked))
            picked = self._append(choice, node)
        return picked

    def _term(self, element: Element) -> int:
        """The number of the term that gives this element."""
        if element in self._numbers:
            return self._numbers[element]
        value, position = element
        if element in self._group.members:
            node, reads = self._group.members[element]
            operands = []  # a gather's indices are not among them: `_access` asks for those
            for read in reads[:1] if node.op == "gather" else reads:
                operands.append(self._term(read))
            number = self._computed(node, position, tuple(operands))
        else:
            buffer = self._buffers.setdefault(value, len(self._buffers) + 1)
            number = self._append(_load(value, self._access(buffer, position)), None)
        self._numbers[element] = number
        return number

    def _computed(self, node: Node, position: Index, operands: tuple[int, ...]) -> int:
        dtype, op = node.type.dtype, node.op
        if op in VIEWS or op == "gather":
            self._origins[operands[0]] = self._origins[operands[0]] or node
            return operands[0]
        if op == ASSEMBLE:
            return self._picked_part(node, position, operands)
        if op == "constant":
            return self._append(Term(op, dtype, (), node.attributes["value"]), node)
        if op == "iota":
            return self._append(Term("position", dtype, (), self._group.resolved(position)), node)
        if op in PRODUCTS:
            product = Term(node.attributes.get("term", "multiply"), dtype, operands)
            op, operands = "sum", (self._append(product, node),)
        if op in REDUCTIONS and not reduces(node):
            return operands[0]
        return self._append(Term(op, dtype, operands), node)


def _load(value: Value, access: Access) -> Term:
    operands = tuple(term for term in (access.row, access.guard) if term is not None)
    return Term("load", value.type.dtype, operands, access)


def reduces(node: Node) -> bool:
    """Whether each element of the result combines several terms."""
    return (node.op in PRODUCTS or node.op in REDUCTIONS) and summed_terms(node) > 1
