"""Reads a kernel's linalg ops into one formula for each element that it stores.

Equal terms are one object, so work that IREE repeats in several loops can be seen and shared.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from iree.compiler import ir

from knok_lab.lowering.schedules import loop_nest
from knok_lab.lowering.walking import inside

_DEEPEST = 200  # terms are emitted by recursion
_READ_ONLY = 1  # among a binding's flags
_SETUP = ("arith.", "hal.interface.", "util.assume", "memref.")
_TENSOR_OPS = (
    *("iree_codegen.load_from_buffer", "tensor.empty", "tensor.expand_shape"),
    *("linalg.fill", "linalg.generic"),
)
# Each way to reduce, and the start that it needs, if any.
COMBINERS: dict[str, int | None] = {
    "arith.addf": 0,
    "arith.addi": 0,
    "arith.mulf": 1,
    "arith.muli": 1,
}
COMBINERS |= dict.fromkeys(("arith.maximumf", "arith.minimumf", "arith.maxsi", "arith.minsi"))
COMBINERS["arith.maxnumf"] = None  # in the softmax that IREE finds in imported MLIR


class Unfit(Exception):
    """The kernel is left to IREE."""


@dataclass(frozen=True, order=True)
class Loop:
    is_reduced: bool
    place: int
    length: int


@dataclass(frozen=True)
class Index:
    """A sum of multiples of loops, and a constant."""

    factors: tuple[tuple[Loop, int], ...] = ()
    offset: int = 0

    @classmethod
    def of(cls, loop: Loop) -> Index:
        return cls(((loop, 1),) if loop.length > 1 else ())

    def __add__(self, other: Index) -> Index:
        factors = Counter(dict(self.factors))
        factors.update(dict(other.factors))
        return Index(tuple(sorted(factors.items())), self.offset + other.offset)

    def __mul__(self, by: int) -> Index:
        return Index(tuple((loop, n * by) for loop, n in self.factors), self.offset * by)

    def step(self, loop: Loop) -> int:
        return dict(self.factors).get(loop, 0)


@dataclass(frozen=True, eq=False)
class Term:
    """A `load`, an `index`, a `given` scalar, an op to `apply`, or a loop to `reduce` over."""

    kind: str
    type: Any
    source: Any = None  # the memref, the scalar, or the op to apply or to combine with
    operands: tuple[Term, ...] = ()  # of a reduction: its start and its term
    indices: tuple[Index, ...] = ()
    bound: tuple[Loop, ...] = ()
    loops: frozenset[Loop] = field(default=frozenset())  # those that its value depends on
    depth: int = 0


def parts(terms: Iterable[Term], *, into_reductions: bool = True) -> list[Term]:
    """The terms and all that they are made of, each after its operands."""
    found: dict[Term, None] = {}
    pending = list(terms)
    while pending:
        if (term := pending.pop()) not in found:
            found[term] = None
            pending += term.operands if into_reductions or term.kind != "reduce" else ()
    return sorted(found, key=lambda term: term.depth)


def _index(expression: Any, loops: Sequence[Index]) -> Index:
    if isinstance(expression, ir.AffineDimExpr):
        return loops[int(expression.position)]
    if isinstance(expression, ir.AffineConstantExpr):
        return Index((), expression.value)
    if isinstance(expression, ir.AffineAddExpr):
        return _index(expression.lhs, loops) + _index(expression.rhs, loops)
    if isinstance(expression, ir.AffineMulExpr) and isinstance(
        expression.rhs, ir.AffineConstantExpr
    ):
        return _index(expression.lhs, loops) * int(expression.rhs.value)
    raise Unfit


def _merged(expansion: Any, indices: Sequence[Index]) -> tuple[Index, ...]:
    """The indices in an `expand_shape`'s operand, for those in its result."""
    shape, merged = expansion.results[0].type.shape, []
    for group in expansion.attributes["reassociation"]:
        index = Index()
        for axis in (own.value for own in group):
            index = index * shape[axis] + indices[axis]
        merged.append(index)
    return tuple(merged)


def _is_loaded(tensor: Any) -> bool:
    return bool(tensor.owner.operation.name == _TENSOR_OPS[0])


def _unit_stride(memref: Any) -> bool:
    return bool(memref.type.get_strides_and_offset()[0][-1:] in ([], [1]))


class Formulas:
    def __init__(self, kernel: Any) -> None:
        *ops, self.end = inside(kernel)
        self.stores = [op for op in ops if op.name == "iree_codegen.store_to_buffer"]
        self.replaced = [op for op in ops if op.name in _TENSOR_OPS or op in self.stores]
        setup = [op for op in ops if op not in self.replaced]
        buffers = [op.operands[1] for op in self.stores]
        read = [op.operands[0] for op in ops if op.name == _TENSOR_OPS[0]]
        if (
            not all(op.name.startswith(_SETUP) for op in setup)
            or any(isinstance(v.type, ir.RankedTensorType) for op in setup for v in op.results)
            or not all(own.type.has_static_shape and _unit_stride(own) for own in buffers + read)
            or not buffers
            or not all(
                map(_is_read_only, read)
            )  # tiles may overlap, which an update would not bear
        ):
            raise Unfit
        self._terms: dict[Any, Term] = {}
        self._elements: dict[Any, Term] = {}

    def _term(self, key: Any, kind: str, type: Any, source: Any = None, **fields: Any) -> Term:
        operands, indices = fields.get("operands", ()), fields.get("indices", ())
        key = key, kind, type, *fields.values()
        if key not in self._terms:
            loops = {loop for index in indices for loop, _ in index.factors}
            loops = loops.union(*(x.loops for x in operands)).difference(fields.get("bound", ()))
            depth = 1 + max((operand.depth for operand in operands), default=0)
            if depth > _DEEPEST:
                raise Unfit
            self._terms[key] = Term(
                kind, type, source, **fields, loops=frozenset(loops), depth=depth
            )
        return self._terms[key]

    def element(self, tensor: Any, indices: tuple[Index, ...]) -> Term:
        if not isinstance(tensor.type, ir.RankedTensorType):
            return self._term(tensor, "given", tensor.type, tensor)
        op = tensor.owner.operation
        if op.name == "iree_codegen.load_from_buffer":
            buffer = op.operands[0]
            return self._term(buffer, "load", buffer.type.element_type, buffer, indices=indices)
        if op.name == "linalg.fill" and op.operands[0].type == tensor.type.element_type:
            return self.element(op.operands[0], ())
        if op.name == "tensor.expand_shape" and _is_loaded(op.operands[0]):
            return self.element(op.operands[0], _merged(op, indices))
        if op.name != "linalg.generic":
            raise Unfit
        if (tensor, indices) not in self._elements:
            self._elements[tensor, indices] = self._generic(op, tensor.result_number, indices)
        return self._elements[tensor, indices]

    def _generic(self, op: Any, result: int, indices: tuple[Index, ...]) -> Term:
        lengths, reads = loop_nest(op)
        place = len(op.operands) - len(op.results) + result
        known = dict(zip(reads[place], indices, strict=True))
        others = [loop for loop in range(len(lengths)) if loop not in known]
        bound = tuple(Loop(True, k, lengths[loop]) for k, loop in enumerate(others))
        is_nested = any(loop.is_reduced for index in indices for loop, _ in index.factors)
        if None in known or 0 in lengths or (bound and (is_nested or len(op.results) > 1)):
            raise Unfit
        known |= dict(zip(others, map(Index.of, bound), strict=True))
        loops = [known[loop] for loop in range(len(lengths))]
        arguments = list(op.regions[0].blocks[0].arguments)
        maps = [item.value for item in op.attributes["indexing_maps"]]
        terms: dict[Any, Term] = {}

        def term_of(value: Any) -> Term:
            if value not in terms and value in arguments:
                number = arguments.index(value)
                own = tuple(_index(part, loops) for part in maps[number].results)
                terms[value] = self.element(op.operands[number], own)
            return terms.get(value) or self.element(value, ())

        *steps, end = inside(op)
        total, combiner = arguments[place], steps.pop() if bound and steps else None
        for step in steps:
            terms[step.results[0]] = self._step(step, loops, term_of)
        if not bound:
            return term_of(end.operands[result])
        if combiner is None or combiner.name not in COMBINERS or len(list(total.uses)) != 1:
            raise Unfit
        if total not in list(combiner.operands) or end.operands[0] != combiner.results[0]:
            raise Unfit
        operands = term_of(total), term_of(next(x for x in combiner.operands if x != total))
        _require_neutral(operands[0], COMBINERS[combiner.name])
        return self._term(
            combiner.name, "reduce", total.type, combiner, operands=operands, bound=bound
        )

    def _step(self, step: Any, loops: Sequence[Index], term_of: Any) -> Term:
        if step.name == "linalg.index":
            own = (loops[step.attributes["dim"].value],)
            return self._term(None, "index", step.results[0].type, indices=own)
        if not step.name.startswith(("arith.", "math.")) or len(step.results) != 1:
            raise Unfit
        key = step.name, *((name, step.attributes[name]) for name in step.attributes)
        operands = tuple(map(term_of, step.operands))
        return self._term(key, "apply", step.results[0].type, step, operands=operands)


def _is_read_only(buffer: Any) -> bool:
    op = buffer.owner.operation
    if op.name.startswith("memref."):
        return _is_read_only(op.operands[0])
    return "descriptor_flags" in op.attributes and bool(
        op.attributes["descriptor_flags"].value & _READ_ONLY
    )


def _require_neutral(start: Term, neutral: int | None) -> None:
    """Each lane begins with the start, so it must not count."""
    op = start.source.owner.operation if start.kind == "given" else None
    if op is None or op.name != "arith.constant":
        raise Unfit
    if neutral is not None and op.attributes["value"].value != neutral:
        raise Unfit
