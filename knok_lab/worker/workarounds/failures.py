"""Finds the values at which fusion must stop, since IREE could not generate the fused kernel.

Each gives a compile error if it is left out. `Program` would then try again with the blamed ops
kept apart, which takes twice as long.
"""

import math
from collections import Counter

from knok_lab.ir.nodes import Function, Node, Value
from knok_lab.primitives import PRIMITIVES

_STACK_BYTES = 32_768  # what IREE allows a CPU kernel
_ROWS_IN_A_TILE, _COLUMNS_IN_A_TILE = 8, 64  # at most, as IREE tiles a reduction
_MOST_SEARCHED = 64  # nodes behind a reduction


def _is_elementwise(node: Node) -> bool:
    return node.op in PRIMITIVES and PRIMITIVES[node.op].family == "elementwise"


def _fuses(node: Node) -> bool:
    return _is_elementwise(node) or node.op in ("reshape", "transpose")


def products_with_two_outputs(function: Function) -> set[Value]:
    """Packed products whose kernel would store two values, and unpack one as a huge vector."""
    # For each value, up to two of the readers that would end its kernel. None is the caller.
    ends: dict[Value, set[tuple[Value, Node | None]]] = {v: {(v, None)} for v in function.results}
    for node in reversed(function.nodes):
        for operand in node.operands:
            if len(known := ends.setdefault(operand, set())) < 2:
                known |= ends.get(node.result, set()) if _fuses(node) else {(operand, node)}
    products = (node.result for node in function.nodes if node.op == "matmul")
    return {value for value in products if len(ends.get(value, ())) > 1}


def products_that_meet_a_tensor(function: Function) -> set[Value]:
    """Packed products where they meet another computed tensor, as in `x + h @ w`.

    IREE would pack `x` too, in the kernel that computes it, and keep all of it on the stack.
    """
    found: set[Value] = set()
    product_behind = {node.result: node for node in function.nodes if node.op == "matmul"}
    for node in filter(_fuses, function.nodes):
        makers = {product_behind.get(x) or function.producers.get(x) for x in node.operands}
        computed = {
            maker for maker in makers if maker and maker.op not in ("constant", "broadcast")
        }
        packed = [x for x in node.operands if x in product_behind]
        if len(computed) > 1:
            found.update(packed)
        elif packed:
            product_behind[node.result] = product_behind[packed[0]]
    return found


def nested_insertions(function: Function) -> set[Value]:
    """IREE merges a pad of a reshape of a pad into one insertion, and mixes up their ranks."""
    found = set()
    for outer in (node for node in function.nodes if node.op == "embed"):
        inner = function.maker_behind(outer.operands[1], ("reshape", "slice"))
        if inner and inner.op == "embed":
            found.add(inner.result)
    return found


def _fused_before(function: Function, reduction: Node) -> list[Node]:
    """The nodes that could be computed in the reduction's kernel, ahead of it."""
    found: list[Node] = []
    pending = list(reduction.operands)
    while pending and len(found) < _MOST_SEARCHED:
        node = function.producers.get(pending.pop())
        if node and node not in found and (_fuses(node) or node.op in ("gather", "reverse")):
            found.append(node)
            pending += node.operands if _fuses(node) else ()
    return found


def _may_overflow_the_stack(reduction: Node, bytes_per_term: int) -> bool:
    shape, axes = reduction.operands[0].type.shape, reduction.attributes["axes"]
    tile = _ROWS_IN_A_TILE if axes[-1] == len(shape) - 1 else _COLUMNS_IN_A_TILE
    return bytes_per_term * math.prod(shape[axis] for axis in axes) * tile > _STACK_BYTES


def _reductions(function: Function) -> list[Node]:
    return [node for node in function.nodes if node.op in ("sum", "prod", "max", "min")]


def terms_too_large_for_the_stack(function: Function) -> set[Value]:
    """Beside a reduction, IREE keeps a tile of each value that has another reader on the stack."""
    uses = Counter([*function.results, *(v for n in function.nodes for v in set(n.operands))])
    # A product's operand is in memory anyway, so what comes before it is in another kernel.
    multiplied = {x for node in function.nodes if node.op == "matmul" for x in node.operands}
    found = set()
    for node in _reductions(function):
        if (terms := node.operands[0]) in multiplied:
            continue
        before = _fused_before(function, node)
        moves = [n for n in before if n.op in ("gather", "reverse", "transpose")]
        shared = sum(n.type.dtype.itemsize for n in before if uses[n.result] > 1)
        if _may_overflow_the_stack(node, shared):
            found.update([terms, *(move.result for move in moves)])
    return found


def slices_of_computed_terms(function: Function) -> set[Value]:
    """Slices that are reduced, as the rest of a long sum is.

    If the terms are widened from 16 bits, IREE computes them all again there, on the stack.
    """
    found = set()
    for reduction in _reductions(function):
        taken = function.producers.get(reduction.operands[0])
        if not (taken and taken.op == "slice"):
            continue
        maker = function.maker_behind(taken.operands[0], ("reshape",))
        if maker and _is_elementwise(maker) and maker.type.nbytes > _STACK_BYTES:
            found.add(reduction.operands[0])
    return found
