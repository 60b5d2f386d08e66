"""Gives imported linalg what `worker/emit/module.py` gives a traced graph as it builds it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from iree.compiler import ir

from knok_lab.ir.options import Options
from knok_lab.worker.emit.control import settled
from knok_lab.worker.emit.editing import (
    as_lowered,
    dtype_of,
    fence,
    is_structured,
    replace_op,
    replace_scalar_ops,
    steps_in_loop_nests,
)
from knok_lab.worker.emit.scalars import Scalar, rounded_product
from knok_lab.worker.imported.functions import scalar_rules
from knok_lab.worker.imported.sums import keep_digits, widen_running_sum
from knok_lab.worker.inspect.locations import node_of
from knok_lab.worker.inspect.schedules import loop_nest
from knok_lab.worker.inspect.walking import inside, within
from knok_lab.worker.workarounds.fences import (
    Axes,
    Step,
    scrambled,
    sources_read_two_ways,
    through_reshape,
)

UNGUARDED = "knok.unguarded"  # marks a module that has not been through `safeguard`

_ADDITIONS = ("arith.addf", "arith.subf")
_HOLD_KERNELS = ("func.func", "util.func", "scf.if", "scf.index_switch", "scf.for", "scf.while")
_BORDERS = ("scf.for", "scf.while", "scf.yield", "scf.condition", "cf.br", "cf.cond_br")
_RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape")


def _is_loop_nest(op: Any) -> bool:
    return is_structured(op) and op.name.startswith("linalg.")


def _tensors(values: Any) -> list[Any]:
    return [value for value in values if isinstance(value.type, ir.RankedTensorType)]


def _inputs(op: Any) -> list[Any]:
    """The tensors that it reads, with those that its body looks into."""
    count = len(op.operands) - (len(op.results) if _is_loop_nest(op) else 0)
    looked_into = (step.operands[0] for step in within(op) if step.name == "tensor.extract")
    return _tensors([*list(op.operands)[:count], *(looked_into if is_structured(op) else ())])


def _reduces(op: Any) -> bool:
    lengths, reads = loop_nest(op) if _is_loop_nest(op) else ([], [[]])
    return any(loop not in reads[-1] for loop in range(len(lengths)))


def _through_loops(read: list[int | None], written: list[int | None], axes: Axes) -> Axes | None:
    followed = dict(zip(read, axes, strict=True))
    if any(axis is not None and loop not in written for loop, axis in followed.items()):
        return None  # the earlier result is reduced again, in a later kernel
    return tuple(followed.get(loop) for loop in written)


def _step(op: Any, number: int) -> Step:
    """How the op's result of that number reads the op's inputs."""
    result = op.results[number]
    reads: list[tuple[Any, Callable[[Axes], Axes | None]]] = []
    shape = tuple(result.type.shape)
    loops = loop_nest(op)[1] if _is_loop_nest(op) else []
    by_loops = list(zip(op.operands, loops[: len(loops) - len(op.results)], strict=False))
    for place, x in enumerate(_inputs(op)):
        read = next((pair for pair in by_loops if pair[0] == x), None)
        if read and None not in read[1]:
            by_loops.remove(read)
            reads.append((x, partial(_through_loops, read[1], loops[number - len(op.results)])))
        elif op.name in _RESHAPES:
            reads.append((x, partial(through_reshape, tuple(x.type.shape), shape)))
        else:
            reads.append((x, partial(scrambled, (op, place), shape)))
    return Step(result, shape, reads, _reduces(op))


def _hazards(op: Any, options: Options) -> list[Any]:
    """The tensors at this op that IREE must not fuse across."""
    is_strided = "static_strides" in op.attributes and set(op.attributes["static_strides"]) - {1}
    needs_own_shader = is_structured(op) and (_reduces(op) or not _is_loop_nest(op))
    if is_strided or node_of(op) in options.unfused or (options.is_spirv and needs_own_shader):
        return [*_inputs(op), *op.results]
    if _is_loop_nest(op):  # a window's strided read would leave parts of its producer unmade
        reads = zip(op.operands, loop_nest(op)[1], strict=False)
        return [x for x, loops in reads if None in loops and min(x.type.shape) > 0]
    return []


def _is_added(value: Any) -> bool:
    """Whether an addition reads this number, or the tensor that it is put in."""
    for user in (use.owner.operation for use in value.uses):
        if user.name in _ADDITIONS:
            return True
        if user.name == "linalg.yield":
            readers = (use.owner.operation for x in user.parent.results for use in x.uses)
            steps = (step for op in readers if not _reduces(op) for step in within(op))
            if any(step.name in _ADDITIONS for step in steps):
                return True
    return False


def _round_products(nest: Any) -> None:
    """Fused into one instruction, `a * a - b * b` would not be 0 when `a` equals `b`."""
    for op in [op for op in within(nest) if op.name == "arith.mulf" and _is_added(op.result)]:
        if dtype := dtype_of(op.result.type):
            with ir.InsertionPoint(op), op.location:
                product = rounded_product(*(Scalar(x, dtype) for x in op.operands))
            replace_op(op, product.value)


def _settle_at_borders(op: Any) -> None:
    """Of the loops and branches that run kernels, not those within a kernel."""
    for step in inside(op):
        if step.name in _BORDERS:
            with ir.InsertionPoint(step), step.location:
                for place, x in enumerate(step.operands):
                    if (tensor := as_lowered(x)) and tensor.type.size:
                        step.operands[place] = settled(x)
        if step.name in _HOLD_KERNELS:
            _settle_at_borders(step)


def safeguard(module: Any, options: Options) -> None:
    if UNGUARDED not in module.operation.attributes:
        return
    del module.operation.attributes[UNGUARDED]
    for op in [op for op in within(module.operation) if is_structured(op)]:
        if op.name == "linalg.generic" and not _reduces(op):
            _round_products(op)
        if op.name == "iree_linalg_ext.scan":
            widen_running_sum(op, options.has_f64)
        elif _is_loop_nest(op):
            keep_digits(op, options.has_f64)
    replace_scalar_ops(steps_in_loop_nests(module), scalar_rules(options))
    ops = [op for op in within(module.operation) if _tensors(op.results)]
    ops = [op for op in ops if op.name not in ("arith.constant", "tensor.empty", "linalg.fill")]
    steps = (_step(op, x.result_number) for op in ops for x in _tensors(op.results))
    hazards = [*sources_read_two_ways(steps), *(x for op in ops for x in _hazards(op, options))]
    for value in dict.fromkeys(hazards):
        fence(value)
    _settle_at_borders(module.operation)
    module.operation.verify()
