"""Adds many rows into a large table accurately, without converting the whole table to `f64`."""

from knok_lab.ir.types import f32, f64, i64
from knok_lab.language.operands import cast, constant, reshaped
from knok_lab.language.ops.elementwise import where
from knok_lab.language.tensor import Tensor
from knok_lab.language.tracer import bind
from knok_lab.primitives.reductions import LONGEST_PLAIN_SUM
from knok_lab.primitives.terms import summed_terms

_NARROWEST_ROW = 8  # below this, counting the repeats costs as much as widening


def widen_crowded_rows(x: Tensor) -> Tensor | None:
    """Only a row that gets very many updates loses digits, and few rows can get that many."""
    if x.node is None or x.op != "scatter" or x.dtype is not f32:
        return None
    table, rows, updates = x.operands
    is_worthwhile = table.size >= max(updates.size, _NARROWEST_ROW * len(table))
    if summed_terms(x.node) <= LONGEST_PLAIN_SUM or not is_worthwhile:
        return None

    # Each crowded row gets a bin, from 1. The updates of all other rows go to bin 0, unused.
    counts = _added(constant(0, i64, table.shape[:1]), rows, constant(1, i64, rows.shape))
    is_crowded = counts > LONGEST_PLAIN_SUM
    bin_of_row = where(is_crowded, bind("cumsum", cast(is_crowded, i64), axis=0), 0)
    bins, count = bind("gather", bin_of_row, rows, axis=0), rows.size // LONGEST_PLAIN_SUM + 1
    row_of_bin = bind("scatter", constant(0, rows.dtype, (count,)), bins, rows, add=False)
    sources = where(bins == 0, 0, bind("iota", size=rows.size))  # unused ones need not be fetched
    wide = cast(bind("gather", updates, sources, axis=0), f64)
    totals = _added(constant(-0.0, f64, (count, *x.shape[1:])), bins, wide)

    # Adding -0.0 changes no number.
    is_plain = reshaped(bins == 0, rows.shape + (1,) * (x.ndim - 1))
    plain = where(is_plain, updates, -0.0)
    table = bind("scatter", table, rows, plain, add=True, most_terms=LONGEST_PLAIN_SUM)
    return _added(table, row_of_bin[1:], cast(totals[1:], f32))


def _added(table: Tensor, rows: Tensor, updates: Tensor) -> Tensor:
    return bind("scatter", table, rows, updates, add=True)
