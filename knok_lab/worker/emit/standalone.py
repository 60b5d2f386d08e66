"""Turns a module of ours into one that any MLIR tool reads, as knok's build does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import arith

from knok_lab.ir.types import Array
from knok_lab.worker.imported.reading import entry_of, retype
from knok_lab.worker.inspect.walking import within

_FENCES = ("util.optimization_barrier", "iree_tensor_ext.compute_barrier.start")
_WAITS = ("hal.tensor.export", "hal.tensor.import")
_IREES_OWN = ("flow.", "hal.", "iree_", "stream.", "util.")


def _dense(array: Array, type: Any) -> Any:
    if array.dtype == np.bool_:
        return ir.DenseElementsAttr.get([ir.BoolAttr.get(bool(x)) for x in array.flat], type)
    return ir.Attribute.parse(f'dense<"0x{array.tobytes().hex()}"> : {type}')


def standalone_text(text: str, name: str, weights: Sequence[Array]) -> str | tuple[str, str]:
    """The new text, or else the name and the location of an op that only IREE has."""
    module = ir.Module.parse(text)
    module.operation.attributes["sym_name"] = ir.StringAttr.get("knok")
    if "stream.resources" in module.operation.attributes:
        del module.operation.attributes["stream.resources"]
    for op in list(within(module.operation)):
        # A loop's steps crash without their waits.
        if op.name in _FENCES or (op.name in _WAITS and op.parent.name == "scf.if"):
            op.results[0].replace_all_uses_with(op.operands[0])
            op.erase()
        elif op.name.startswith(_IREES_OWN):
            return op.name, str(op.location)
    entry = entry_of(module)
    entry.attributes["sym_name"] = ir.StringAttr.get(name)
    block = entry.regions[0].blocks[0]
    for array in reversed([array for array in weights if array.size]):
        argument = block.arguments[last := len(block.arguments) - 1]
        with ir.InsertionPoint.at_block_begin(block):
            argument.replace_all_uses_with(
                arith.constant(argument.type, _dense(array, argument.type))
            )
        block.erase_argument(last)
    retype(entry, entry.attributes["function_type"].value.results)
    return str(module)
