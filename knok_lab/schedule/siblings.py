"""Merges kernels that go through the same tensors into one with several results.

An optimizer's step then reads each gradient once, however many averages of it are kept.
"""

from collections.abc import Container, Sequence
from dataclasses import replace

from knok_lab.ir.nodes import Node, Value
from knok_lab.schedule.formulas import Formula, Term
from knok_lab.schedule.fusion import MOST_TERMS, Item
from knok_lab.schedule.groups import Fused
from knok_lab.schedule.tiles import is_scattered

_LONG_ROW = 32  # it fills the vectors, whether or not the loops around it merge with it


def _merged(first: Fused, second: Fused) -> Fused:
    """The second's terms follow the first's, and use those that are there already."""
    terms, origins, inputs = list(first.formula.terms), list(first.origins), list(first.inputs)
    # Constants are not shared, since 0.0 would pass for -0.0.
    known = {term: number for number, term in enumerate(terms) if term.op != "constant"}
    made = dict(zip(first.targets, first.formula.results, strict=True))
    numbers: list[int] = []  # the new number of each of the second's terms
    for term, origin in zip(second.formula.terms, second.origins, strict=True):
        term = term._replace(operands=tuple(numbers[operand] for operand in term.operands))
        if term.op == "load":
            if (tensor := second.inputs[term.detail.buffer - 1]) in made:
                numbers.append(made[tensor])
                continue
            if tensor not in inputs:
                inputs.append(tensor)
            term = _reading(term, inputs.index(tensor) + 1)
        numbers.append(known.get(term, len(terms)))
        if term not in known:
            terms.append(term)
            origins.append(origin)
    more_results = (*first.formula.more_results, numbers[second.formula.result])
    return replace(
        first,
        formula=replace(first.formula, terms=tuple(terms), more_results=more_results),
        inputs=tuple(inputs),
        origins=tuple(origins),
        nodes=tuple(dict.fromkeys(first.nodes + second.nodes)),
        more_targets=(*first.more_targets, (second.target, second.reason)),
    )


def _reading(load: Term, buffer: int) -> Term:
    access = load.detail._replace(buffer=buffer)
    if access.row is not None:
        access = access._replace(row=load.operands[0])
    elif access.guard is not None:
        access = access._replace(guard=load.operands[0])
    return load._replace(detail=access)


def _streams(formula: Formula) -> bool:
    """Whether its results are made from whole vectors of its inputs."""
    loads = (formula.loads[n] for n in formula.behind(formula.results) if n in formula.loads)
    return not any(is_scattered(formula, access, formula.loops[-1]) for access in loads)


def _row_length(formula: Formula) -> int:
    return min(_LONG_ROW, formula.with_merged_loops().loops[-1].length)


def _merged_if_better(
    first: Fused, second: Fused, is_result: bool, most_buffers: int
) -> Fused | None:
    if first.target.type.shape != second.target.type.shape or not second.formula.loops:
        return None
    # A result may be written in place, which a reduction's overlapping tiles would prevent.
    if second.formula.reductions or (first.formula.reductions and is_result):
        return None
    for access in second.formula.loads.values():
        is_own_element = access._replace(buffer=0) == first.formula.store
        if second.inputs[access.buffer - 1] in first.targets and not is_own_element:
            return None
    both = _merged(first, second)
    if len(both.formula.terms) > MOST_TERMS or len(both.inputs + both.targets) > most_buffers:
        return None
    # The merged loops must not have shorter rows than either had.
    longest = max(_row_length(first.formula), _row_length(second.formula))
    return both if _streams(both.formula) and _row_length(both.formula) >= longest else None


def _storing_only(fused: Fused, needed: Container[Value]) -> Fused:
    """Without the results that only the kernel itself reads."""
    results = zip(fused.targets, fused.reasons, fused.formula.results, strict=True)
    (target, reason, term), *others = (result for result in results if result[0] in needed)
    formula = replace(fused.formula, result=term, more_results=tuple(n for *_, n in others))
    more_targets = tuple((target, reason) for target, reason, _ in others)
    return replace(fused, formula=formula, target=target, reason=reason, more_targets=more_targets)


def with_siblings_merged(
    items: Sequence[Item], results: set[Value], chained: Container[Node], most_buffers: int
) -> list[Item]:
    """An elementwise kernel joins the last that touched a tensor of its shape that it reads."""
    merged: list[Item] = []
    made_by: dict[Value, int] = {}  # places in `merged`
    touched_by: dict[Value, int] = {}

    def can_merge(item: Item) -> bool:
        return item.is_one_pass and item.node not in chained

    for item in items:
        place, both = len(merged), None
        if can_merge(item):
            alike = (x for x in item.reads if x.type.shape == item.node.type.shape)
            last = max((touched_by.get(value, -1) for value in alike), default=-1)
            is_ready = all(made_by.get(value, -1) <= last for value in item.reads)
            if last >= 0 and is_ready and can_merge(merged[last]):
                (first,), (second,) = merged[last].kernels, item.kernels
                both = _merged_if_better(first, second, second.target in results, most_buffers)
        if both:
            place, merged[last] = last, replace(merged[last], kernels=(both,))
        else:
            merged.append(item)
        made_by |= dict.fromkeys(item.results, place)
        for value in item.reads + item.results:
            touched_by[value] = max(place, touched_by.get(value, -1))

    needed = results | {value for item in merged for value in item.reads}
    return [
        replace(item, kernels=(_storing_only(item.kernels[0], needed),))
        if item.kernels and item.kernels[0].more_targets
        else item
        for item in merged
    ]
