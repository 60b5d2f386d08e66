"""Rewrites that keep IREE from crashing or losing digits. They run last, just before lowering."""

import math

from knok_lab.ir.nodes import Function, Value, fragment
from knok_lab.ir.types import DType, f32, f64, i32, i64
from knok_lab.language.operands import cast, constant, reshaped, widened
from knok_lab.language.ops.elementwise import add, isnan, maximum, minimum, multiply, where
from knok_lab.language.ops.reductions import reduced
from knok_lab.language.ops.shapes import moveaxis, padded, replaced, sliced
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import bind, current
from knok_lab.primitives import PRIMITIVES
from knok_lab.primitives.evaluator import evaluate
from knok_lab.primitives.linear import LONGEST_PLAIN_PRODUCT
from knok_lab.primitives.reductions import LONGEST_PLAIN_SUM
from knok_lab.primitives.terms import summed_terms
from knok_lab.transforms import simplify
from knok_lab.transforms.rewriter import Lineage, Policy, Rule, rewrite
from knok_lab.transforms.scatters import widen_crowded_rows

_HIGHEST_MULTIPLIED_POWER = 8
_SUMMED_BLOCK = 256
_LONGEST_ROW = 4 * LONGEST_PLAIN_SUM  # even the narrowest vectors have four lanes
_LONGEST_RUNNING_TOTAL = 2**23  # nothing can interrupt one
_LARGE_MATRIX_BYTES, _WIDE_ROW = 2**22, 512
_ROWS_FOR_A_VECTOR, _ROWS_IN_A_PART = 16, 512
_TERMS_FOR_A_WORKGROUP, _FEW_RESULTS = 256, 2**17
_FEWEST_ROWS = 2
_PRODUCTS = "matmul", "conv"
_COMBINERS = {"sum": add, "prod": multiply, "max": maximum, "min": minimum}
_LONGEST_RANGE = 40  # in nodes
_MOST_SEARCHED = 40  # nodes behind a row, for a transpose


def drop_stop_gradient(x: Tensor) -> Tensor | None:
    return x.operands[0] if x.op == "stop_gradient" else None


def drop_empty(x: Tensor) -> Tensor | None:
    """No node reads an empty tensor: some crash the compiler."""
    if x.op not in PRIMITIVES or x.op == "constant":
        return None
    if not x.size:
        return constant(False, x.dtype, x.shape)
    filled = [operand for operand in x.operands if operand.size]
    if len(filled) == len(x.operands):
        return None
    if x.op == "concat" and len(filled) > 1:
        return bind("concat", *filled, **x.attributes)
    if x.op in ("concat", "embed", "scatter"):
        return filled[0]
    return constant(x.op == "prod", x.dtype, x.shape)


def _computed_in(x: Tensor, dtype: DType) -> Tensor:
    operands = [cast(o, dtype) if o.dtype is x.operands[0].dtype else o for o in x.operands]
    return cast(bind(x.op, *operands, **x.attributes), x.dtype)


def widen_narrow_types(x: Tensor) -> Tensor | None:
    """Numbers of 8 and 16 bits are stored, but never added up or computed with."""
    if not (x.op in PRIMITIVES and PRIMITIVES[x.op].widens and x.operands):
        return None
    dtype = x.operands[0].dtype
    if dtype.kind == "bool" or dtype.itemsize > 2:
        return None
    return _computed_in(x, f32 if dtype.is_half else i32)


def widen_all_but_stores(x: Tensor) -> Tensor | None:
    """On the CPU, writing one row of a narrow type does not convert all the others."""
    return None if x.op == "scatter" and not x.attributes["add"] else widen_narrow_types(x)


def widen_running_sums(x: Tensor) -> Tensor | None:
    """These add one term after another, and cannot be split as a plain sum can."""
    if x.node is None or x.dtype is not f32 or x.op not in ("scatter", "conv"):
        return None
    longest = LONGEST_PLAIN_PRODUCT if x.op == "conv" else LONGEST_PLAIN_SUM
    return _computed_in(x, f64) if summed_terms(x.node) > longest else None


def _in_blocks(x: Tensor, axis: int, longest: int) -> tuple[Tensor, Tensor]:
    """`axis` as two axes, blocks and the positions in a block, and what is left over."""
    size = x.shape[axis]
    exact = (length for length in range(longest, longest // 4, -16) if size % length == 0)
    length = next(exact, longest)
    covered = size - size % length
    blocks = reshaped(sliced(x, axis, 0, covered), replaced(x.shape, axis, size // length, length))
    return blocks, sliced(x, axis, covered, size)


def split_all_but_rows(x: Tensor) -> Tensor | None:
    """A row is shared among the lanes of vectors, or a GPU's threads, which splits it enough."""
    if x.op in _COMBINERS and x.attributes["axes"] == (x.ndim,) and x.size >= _FEWEST_ROWS:
        row = x.operands[0]
        if row.shape[-1] <= _LONGEST_ROW and not _is_transposed(row):
            return None
    return split_long_reductions(x)


def _is_transposed(x: Tensor) -> bool:
    """Whether a transpose could be fused in, so that the row would not lie along memory."""
    seen: set[Value] = set()
    pending = [x]
    while pending and len(seen) < _MOST_SEARCHED:
        if (tensor := pending.pop()).value not in seen and tensor.op not in _PRODUCTS:
            seen.add(tensor.value)
            if tensor.op in ("transpose", "gather", "reverse", "windows"):
                return True
            pending += tensor.operands
    return bool(pending)


def split_long_reductions(x: Tensor) -> Tensor | None:
    """Reduce blocks, then their results. Threads share the work, and sums keep their digits."""
    if x.op not in _COMBINERS or (x.op == "prod" and x.dtype.kind == "float"):
        return None  # see `_product` in `worker/emit/rules.py`
    (terms,), axes = x.operands, x.attributes["axes"]
    if math.prod(terms.shape[axis] for axis in axes) <= LONGEST_PLAIN_SUM:
        return None
    last = axes[-1]
    if last - 1 in axes:
        merged = (*terms.shape[: last - 1], math.prod(terms.shape[last - 1 : last + 1]))
        return bind(x.op, reshaped(terms, merged + terms.shape[last + 1 :]), axes=axes[:-1])
    if len(axes) > 1:
        return bind(x.op, bind(x.op, terms, axes=(last,)), axes=axes[:-1])
    blocks, rest = _in_blocks(terms, last, _SUMMED_BLOCK)
    total = bind(x.op, bind(x.op, blocks, axes=(last + 1,)), axes=axes)
    return _COMBINERS[x.op](total, bind(x.op, rest, axes=axes)) if rest.size else total


def split_long_cumsums(x: Tensor) -> Tensor | None:
    """Running totals within blocks, plus the total of the blocks before each."""
    if x.op != "cumsum" or (size := x.shape[axis := x.attributes["axis"]]) <= LONGEST_PLAIN_SUM:
        return None

    def widths(before: int, after: int, rank: int) -> list[tuple[int, int]]:
        return [(before, after) if other == axis else (0, 0) for other in range(rank)]

    terms = padded(x.operands[0], widths(0, -size % _SUMMED_BLOCK, x.ndim))
    count = terms.shape[axis] // _SUMMED_BLOCK
    blocks = reshaped(terms, replaced(x.shape, axis, count, _SUMMED_BLOCK))
    within = bind("cumsum", blocks, axis=axis + 1)
    totals = sliced(sliced(within, axis + 1, _SUMMED_BLOCK - 1, _SUMMED_BLOCK), axis, 0, count - 1)
    before = padded(bind("cumsum", totals, axis=axis), widths(1, 0, blocks.ndim))
    return sliced(reshaped(within + before, terms.shape), axis, 0, size)


def widen_long_cumsums(x: Tensor) -> Tensor | None:
    """On the CPU, one pass with a wide total is faster than blocks, unless it is very long."""
    if x.op != "cumsum" or (size := x.shape[x.attributes["axis"]]) <= LONGEST_PLAIN_SUM:
        return None
    if size > _LONGEST_RUNNING_TOTAL:
        return split_long_cumsums(x)
    return _computed_in(x, f64) if x.dtype is f32 else None


def check_extremes_only(x: Tensor) -> Tensor | None:
    """A range check is one loop. For many indices, it is enough to check the two at the ends."""
    if x.op != "require_range" or x.size <= LONGEST_PLAIN_SUM:
        return None
    (indices,) = x.operands
    ends = (bind(x.op, reduced(end, indices, None), **x.attributes) for end in ("min", "max"))
    return minimum(maximum(indices, next(ends)), next(ends))


def split_products(x: Tensor) -> Tensor | None:
    """A GPU has threads to spare for the parts of a deep product whose result is small."""
    if x.op != "matmul":
        return None
    is_deep = x.operands[0].shape[-1] >= 4 * _TERMS_FOR_A_WORKGROUP
    is_small = x.size < _FEW_RESULTS and min(x.shape[-2:]) > 1
    return _in_parts(x, _TERMS_FOR_A_WORKGROUP if is_deep and is_small else None)


def split_products_for_caches(x: Tensor) -> Tensor | None:
    return _in_parts(x, _part_for_caches(x)) if x.op == "matmul" else None


def _part_for_caches(x: Tensor) -> int | None:
    """A CPU reads a large matrix fastest a few whole rows at a time, adding up the parts later.

    That pays if the result is small, as for a vector times a matrix. Weights are packed instead.
    """
    if (right := x.operands[1]).op in ("captured", "transpose", "broadcast"):
        return None
    (rows, columns), depth = x.shape[-2:], right.shape[-2]
    if depth * columns * x.dtype.itemsize < _LARGE_MATRIX_BYTES:
        return None
    if rows == 1 and columns >= _WIDE_ROW:
        return _ROWS_FOR_A_VECTOR if depth >= 4 * _ROWS_FOR_A_VECTOR else None
    is_small = max(rows, columns) <= _ROWS_IN_A_PART // 2
    return _ROWS_IN_A_PART if is_small and depth >= 4 * _ROWS_IN_A_PART else None


def _in_parts(x: Tensor, longest: int | None) -> Tensor | None:
    """A product, as the sum of products of at most this many terms.

    Without a length, it is split only if it would otherwise lose digits.
    """
    left, right = x.operands
    if longest is None and left.shape[-1] <= LONGEST_PLAIN_PRODUCT:
        return None
    longest = longest or LONGEST_PLAIN_PRODUCT // 2
    left_blocks, left_rest = _in_blocks(left, x.ndim - 1, longest)
    right_blocks, right_rest = _in_blocks(right, x.ndim - 2, longest)
    parts = bind("matmul", moveaxis(left_blocks, -2, -3), right_blocks)
    total = bind("sum", parts, axes=(x.ndim - 2,))
    return total + bind("matmul", left_rest, right_rest) if left_rest.size else total


def multiply_out_powers(x: Tensor) -> Tensor | None:
    if x.op != "power" or (exponent := x.operands[1].number) is None:
        return None
    base = x.operands[0]
    if exponent == -1:
        return 1 / base
    if x.dtype.kind == "float" and exponent not in range(_HIGHEST_MULTIPLIED_POWER + 1):
        return None
    result = base if exponent else constant(1, x.dtype, x.shape)
    for digit in bin(int(exponent))[3:]:
        result = result * result * base if digit == "1" else result * result
    return result


def search_in_two_passes(x: Tensor) -> Tensor | None:
    """Find the extreme, then its first place. Unlike one pass that tracks both, each vectorizes."""
    if x.op not in ("argmax", "argmin"):
        return None
    values, axis = widened(x.operands[0]), x.attributes["axis"]
    size = values.shape[axis]
    is_extreme = values == reduced(x.op.removeprefix("arg"), values, axis, keepdims=True)
    places = cast(bind("iota", size=size), i32 if size <= i32.limits[1] else i64)
    places = reshaped(places, replaced((1,) * values.ndim, axis, size))
    return cast(reduced("min", where(is_extreme | isnan(values), places, size), axis), i64)


def tabulate_ranges(x: Tensor) -> Tensor | None:
    """`arange` and `linspace` count in f64. For a target without it, NumPy does that now."""
    if x.op != "convert" or x.operands[0].dtype is not f64 or x.node is None:
        return None
    steps = fragment("", current().nodes[-_LONGEST_RANGE:], ()).needed_for([x.value])
    table = fragment("range", steps, [x.value])
    return None if table.parameters else simplify.held(evaluate(table, ())[0], x)


RULES: tuple[Rule, ...] = (
    drop_stop_gradient,
    drop_empty,
    simplify.fold_constants,
    simplify.merge_reshapes,
    search_in_two_passes,
    widen_narrow_types,
    split_long_reductions,
    split_long_cumsums,
    check_extremes_only,
    split_products,
    multiply_out_powers,
)


def legalize(function: Function, *, has_f64: bool, is_cpu: bool) -> tuple[Function, Lineage]:
    if function.mlir:
        return function, {}
    swap: dict[Rule, Rule] = {
        split_long_cumsums: widen_long_cumsums,
        split_products: split_products_for_caches,
        widen_narrow_types: widen_all_but_stores,
    }
    rules = [swap.get(rule, rule) if is_cpu else rule for rule in RULES]
    if has_f64:  # which IREE needs for a long row, if it is to form the kernels after all
        rules[rules.index(split_long_reductions)] = split_all_but_rows
    if is_cpu and has_f64:
        rules.append(widen_crowded_rows)
    rules.append(widen_running_sums if has_f64 else tabulate_ranges)
    policy = Policy(rules, shares=True)
    return rewrite(function, policy), policy.lineage
