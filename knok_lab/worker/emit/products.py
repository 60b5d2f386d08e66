"""Gives the convolutions and batched products in MLIR that a person wrote a plan's kernels.

IREE's own code for them is many times slower on the CPU where its tiles do not divide the sizes.
"""

from collections.abc import Collection
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import flow

from knok_lab.ir.nodes import Function, Node, Value
from knok_lab.ir.source import Origin
from knok_lab.ir.types import TensorType, f32, f64
from knok_lab.schedule.cores import Core
from knok_lab.schedule.planner import make_plan
from knok_lab.worker.emit.editing import as_lowered, replace_op
from knok_lab.worker.emit.kernels import add_kernel
from knok_lab.worker.emit.tensors import fenced
from knok_lab.worker.inspect.walking import within

_PRODUCT, _CONVOLUTION = "linalg.batch_matmul", "linalg.conv_2d_nhwc_hwcf"
_FIRST_NUMBER = 100_000  # past those of the kernels that IREE forms


def _starts_from_zero(op: Any) -> bool:
    fill = op.operands[2].owner  # a block, for an argument
    if getattr(fill, "name", "") != "linalg.fill":
        return False
    number = fill.operands[0].owner
    return getattr(number, "name", "") == "arith.constant" and number.attributes["value"].value == 0


def _is_plain(op: Any) -> bool:
    tensors = list(map(as_lowered, op.operands))
    dtypes = {x.type.dtype if x and x.type.size > 1 else None for x in tensors}
    is_transposed = "indexing_maps" in str(op)  # it is printed only if it is unusual
    return dtypes in ({f32}, {f64}) and _starts_from_zero(op) and not is_transposed


def _as_function(op: Any) -> Function:
    left, right, result = (x.type for x in map(as_lowered, op.operands) if x)
    primitive, settings = "matmul", {}
    if op.name == _CONVOLUTION:  # ours has an axis for groups
        primitive, types = "conv", (left, right, result)
        left, right, result = (TensorType(t.dtype, (*t.shape[:3], 1, t.shape[3])) for t in types)
        for name in ("strides", "dilations"):
            settings[name] = tuple(op.attributes[name]) if name in op.attributes else (1, 1)
    node = Node(primitive, (Value(left), Value(right)), settings, (Value(result),), Origin(""))
    return Function("", node.operands, (node,), node.results)


def plan_products(module: Any, features: Collection[str]) -> None:
    products = (op for op in within(module.operation) if op.name in (_PRODUCT, _CONVOLUTION))
    names: dict[str, str] = {}
    for op in list(filter(_is_plain, products)):
        plan = make_plan(_as_function(op), Core.of(features), packs=False)
        (kernel,), ((launch, _),) = plan.kernels, plan.launches
        given = [as_lowered(op.operands[buffer]) for buffer in launch.buffers[1:]]
        with ir.InsertionPoint(op), op.location:
            if kernel.key not in names:
                name = names[kernel.key] = f"dispatch_{_FIRST_NUMBER + len(names)}"
                locations = [op.location] * len(kernel.formula.terms)
                add_kernel(module, name, kernel, locations, features)
            symbols = ir.ArrayAttr.get([ir.SymbolRefAttr.get([names[kernel.key]] * 2)])
            operands = [fenced(x).value for x in given if x]
            result = flow.dispatch([op.results[0].type], [], symbols, operands, [], [])
        replace_op(op, result)
