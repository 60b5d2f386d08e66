"""Lets attention stop at the last key that its mask allows, as at the diagonal of a causal one.

Beyond that key, softmax gives exactly 0. So neither the scores nor their product with the values
need be computed there, unless a value is not finite: 0 times that is NaN.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from knok_lab.ir.nodes import Value
from knok_lab.ir.types import TensorType, boolean, i32, i64
from knok_lab.schedule.formulas import Access, Formula, Stop, Term
from knok_lab.schedule.groups import Fused
from knok_lab.schedule.indices import Index, Loop, row_major
from knok_lab.schedule.reasons import Reason

_FEWEST_KEYS = 128


def _mask_of_softmax(formula: Formula) -> int | None:
    """The term `mask`, if the formula is `softmax(where(mask, scores, -inf))`."""
    if len(formula.reductions) != 2 or formula.reduced != formula.loops[-1:]:
        return None
    terms, (largest, total) = formula.terms, formula.reductions
    (masked,), (weight,) = terms[largest].operands, terms[total].operands
    shifted = terms[weight].operands[0] if terms[weight].op == "exp" else None
    match terms[formula.result]:
        case Term("divide", _, (numerator, divisor)):
            is_normalized = (numerator, divisor) == (weight, total)
        case Term("multiply", _, (numerator, factor)) if terms[factor].op == "divide":
            one, divisor = terms[factor].operands
            is_normalized = (numerator, terms[one].detail, divisor) == (weight, 1, total)
        case _:
            return None
    is_softmax = (
        is_normalized
        and (terms[largest].op, terms[total].op, terms[masked].op) == ("max", "sum", "select")
        and shifted is not None
        and (terms[shifted].op, terms[shifted].operands) == ("subtract", (masked, largest))
    )
    is_hidden = is_softmax and terms[terms[masked].operands[2]].detail == -math.inf
    return terms[masked].operands[0] if is_hidden else None


def _is_one_sum(formula: Formula) -> bool:
    reductions = [formula.terms[number].op for number in formula.reductions]
    return (
        reductions == ["sum"]
        and len(formula.reduced) == 1
        and formula.reduced[0] not in formula.loops
    )


def _loads_of(fused: Fused, tensor: Value) -> dict[int, Access]:
    loads = fused.formula.loads.items()
    return {n: access for n, access in loads if fused.inputs[access.buffer - 1] is tensor}


def _reads_in_step(reader: Fused, maker: Fused, keys: Loop) -> bool:
    """Whether step `j` of the loop over the keys reads column `j` of the maker's row."""
    rows = reader.formula.loops[:-1]
    places = [access.position.without(*rows) for access in _loads_of(reader, maker.target).values()]
    return places == [Index.of(keys)] and maker.formula.loops[-1].length == keys.length


def _values_of(product: Fused, softmax: Fused) -> int | None:
    """The load of the values, if the kernel multiplies the softmax's weights by them."""
    formula = product.formula
    if not _is_one_sum(formula) or not _reads_in_step(product, softmax, formula.reduced[0]):
        return None
    term = formula.terms[formula.terms[formula.reductions[0]].operands[0]]
    others = set(term.operands) - set(_loads_of(product, softmax.target))
    if term.op != "multiply" or len(set(term.operands)) != 2 or len(others) != 1:
        return None
    (values,) = others
    return values if values in formula.loads and formula.loads[values].row is None else None


def _terms_behind(formula: Formula, root: int) -> list[Term]:
    numbers = {old: new for new, old in enumerate(formula.behind([root]))}
    terms = (formula.terms[old] for old in numbers)
    return [term._replace(operands=tuple(numbers[n] for n in term.operands)) for term in terms]


def _last_key(fused: Fused, terms: list[Term], read: frozenset[Loop], axes: int) -> Fused:
    """A kernel that counts the keys up to the last at which the final one of `terms` is true."""
    keys, holds = fused.formula.reduced[0], len(terms) - 1
    loops = tuple(loop for loop in fused.formula.loops[:axes] if loop in read)
    columns = (loop for loop in fused.formula.loops[axes:] if loop in read and loop != keys)
    terms = [
        *terms,
        Term("position", i64, (), Index.of(keys).shifted(1)),
        Term("convert", i32, (holds + 1,)),
        Term("constant", i32, (), 1),  # a row that sees no key still needs one, to give NaN
        Term("select", i32, (holds, holds + 2, holds + 3)),
        Term("max", i32, (holds + 4,)),
    ]
    store = Access(0, row_major(loops))
    formula = Formula(loops, (keys, *columns), tuple(terms), holds + 5, store)
    counts = Value(TensorType(i32, tuple(loop.length for loop in loops)))
    node = fused.origins[fused.formula.reductions[0]] or fused.nodes[0]
    return Fused(formula, counts, fused.inputs, (node,) * len(terms), (node,), Reason.LAST_KEY)


def _with_stop(fused: Fused, counts: Sequence[tuple[Fused, Fused]], is_reduced: bool) -> Fused:
    """Each of `counts` pairs a kernel from `_last_key` with the one whose loops it has."""
    terms, inputs = list(fused.formula.terms), list(fused.inputs)
    for counting, model in counts:
        same_axis = dict(zip(model.formula.loops, fused.formula.loops, strict=True))
        inputs.append(counting.target)
        position = row_major([same_axis[loop] for loop in counting.formula.loops])
        terms.append(Term("load", i32, (), Access(len(inputs), position)))
    terms.append(Term("maximum", i32, (len(terms) - 2, len(terms) - 1)))
    formula = replace(fused.formula, terms=tuple(terms), stop=Stop(len(terms) - 1, is_reduced))
    return replace(
        fused, formula=formula, inputs=tuple(inputs), origins=(*fused.origins, *[None] * 3)
    )


def skipping_masked_keys(chain: Sequence[Fused]) -> tuple[list[Fused], list[Fused]]:
    """The kernels that find where to stop, and the chain that stops there.

    Each kernel of the chain has a loop for each of its grid's axes, and then one along the row.
    """
    if len(chain) < 3:
        return [], list(chain)
    *earlier, scores, softmax, product = chain
    mask, values = _mask_of_softmax(softmax.formula), _values_of(product, softmax)
    keys, axes = softmax.formula.loops[-1], len(softmax.formula.loops) - 1
    if mask is None or values is None or not _FEWEST_KEYS <= keys.length <= i32.limits[1]:
        return [], list(chain)
    behind_mask = set(softmax.formula.behind([mask]))
    follows_data = any(
        softmax.formula.loads[n].row is not None for n in behind_mask & softmax.formula.loads.keys()
    )
    unknown_yet = {*softmax.formula.reductions, *_loads_of(softmax, scores.target)}
    if follows_data or behind_mask & unknown_yet:
        return [], list(chain)

    allowed = _terms_behind(softmax.formula, mask)
    load = product.formula.terms[values]
    not_finite = [load, Term("subtract", load.dtype, (0, 0)), Term("not_equal", boolean, (1, 1))]
    counts = [
        (_last_key(softmax, allowed, softmax.formula.dependence[mask], axes), softmax),
        (_last_key(product, not_finite, product.formula.dependence[values], axes), product),
    ]
    if _is_one_sum(scores.formula) and _reads_in_step(softmax, scores, keys):
        scores = _with_stop(scores, counts, is_reduced=False)
    stopped = [_with_stop(fused, counts, is_reduced=True) for fused in (softmax, product)]
    return [counting for counting, _ in counts], [*earlier, scores, *stopped]
