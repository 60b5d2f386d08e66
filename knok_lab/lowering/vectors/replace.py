"""Replaces the body of each CPU kernel that one of our plans fits."""

import contextlib
from collections.abc import Collection
from typing import Any

from iree.compiler import ir

from knok_lab.lowering.kernels import kernels
from knok_lab.lowering.schedules import loop_nest
from knok_lab.lowering.vectors.blocks import Blocks
from knok_lab.lowering.vectors.emitter import number
from knok_lab.lowering.vectors.plans import Plan, Registers
from knok_lab.lowering.vectors.rows import Rows
from knok_lab.lowering.vectors.terms import Formulas, Unfit
from knok_lab.lowering.walking import symbol, within

# Only these have the masked loads that the plans count on.
_REGISTERS = {"avx512f": Registers(64, 32), "avx2": Registers(32, 16)}
_NO_PIPELINE = "#iree_codegen.translation_info<pipeline = #iree_codegen.no_pipeline>"


def _plan(formulas: Formulas, registers: Registers) -> Plan:
    shape = max((list(op.operands[1].type.shape) for op in formulas.stores), key=len)
    with contextlib.suppress(Unfit):
        return Blocks(formulas, shape, registers)
    for op in formulas.replaced:
        lengths, reads = loop_nest(op) if op.name == "linalg.generic" else ([], [[]])
        if reduced := [n for loop, n in enumerate(lengths) if loop not in reads[-1]]:
            return Rows(formulas, list(op.results[0].type.shape), reduced[0], registers)
    raise Unfit


def _set_workgroups(kernel: Any, count: int) -> None:
    for op in list(within(kernel.parent.parent)):
        if op.name == "iree_tensor_ext.dispatch.workgroup_count_from_slice":
            with ir.InsertionPoint(op):
                for result, own in zip(op.results, (count, 1, 1), strict=True):
                    result.replace_all_uses_with(number(own))
            op.erase()


def _description(plan: Plan) -> dict[str, Any]:
    """In place of what `schedules.py` read from IREE's own choices."""
    loops = list(dict.fromkeys([*plan.loops, *plan.reductions[0].bound]))
    shares = {axis.loop: min(axis.loop.length, axis.share * axis.tile) for axis in plan.axes}
    written = plan.loops[: max(len(store.indices) for store in plan.stores)]
    tiles = {"workgroup": shares, "vector": plan.vector_tile}
    return {
        "strategy": plan.title,
        "loops": [loop.length for loop in loops],
        "summed": [place for place, loop in enumerate(loops) if loop.is_reduced],
        "tiles": {name: [own.get(loop, 0) for loop in loops] for name, own in tiles.items()},
        "shape": [loop.length for loop in written],
        "tile": [shares.get(loop, loop.length) for loop in written],
    }


def vectorize(module: Any, features: Collection[str]) -> dict[str, dict[str, Any]]:
    """Gives a description of each kernel that was replaced."""
    registers = next((own for name, own in _REGISTERS.items() if name in features), None)
    described = {}
    for kernel in list(kernels(module.operation)):
        if registers is None or len(list(kernels(kernel.parent))) > 1:
            continue
        try:
            plan = _plan(formulas := Formulas(kernel), registers)
        except Unfit:
            continue
        described[symbol(kernel)] = _description(plan)
        with kernel.location:
            with ir.InsertionPoint(formulas.end):
                plan.emit()
            _set_workgroups(kernel, plan.workgroups)
        for op in reversed(formulas.replaced):
            op.erase()
        kernel.attributes["translation_info"] = ir.Attribute.parse(_NO_PIPELINE)
    return described
