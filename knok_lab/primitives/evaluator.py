"""The reference: runs a function with NumPy, one node at a time."""

from collections.abc import Callable, Sequence

import numpy as np

from knok_lab.ir.errors import KnokError, no_reference
from knok_lab.ir.nodes import Function, Node, scan_parts
from knok_lab.ir.source import joined
from knok_lab.ir.types import Array
from knok_lab.primitives import PRIMITIVES

Apply = Callable[[Node, list[Array]], Array]


def apply_primitive(node: Node, operands: list[Array]) -> Array:
    if (primitive := PRIMITIVES.get(node.op)) is None:
        raise no_reference()
    if primitive.widens and operands and node.operands[0].type.dtype.is_half:
        wide = [x.astype(np.float32) if x.itemsize == 2 else x for x in operands]
        return np.asarray(primitive.evaluate(*wide, **node.attributes), node.type.dtype.dtype)
    return np.asarray(primitive.evaluate(*operands, **node.attributes))


def evaluate(
    function: Function, arguments: Sequence[Array], apply: Apply = apply_primitive
) -> list[Array]:
    """The function's results, which may be views of the arguments or of each other.

    `apply` computes each primitive; the checker passes its own to watch or disturb them.
    """
    with np.errstate(all="ignore"):
        return _run(function, arguments, apply)


def _run(function: Function, arguments: Sequence[Array], apply: Apply) -> list[Array]:
    values = dict(zip(function.parameters, arguments, strict=True))
    for node, dead in function.lifetimes:
        operands = [values[operand] for operand in node.operands]
        try:
            if node.op in _STRUCTURED:
                results = _STRUCTURED[node.op](node, operands, apply)
                values.update(zip(node.results, results, strict=True))
            else:
                values[node.results[0]] = apply(node, operands)
        except KnokError as error:
            error.path = joined(error.path, node.origin.path)
            raise
        for value in dead:
            del values[value]
    return [values[result] for result in function.results]


def _call(node: Node, operands: list[Array], apply: Apply) -> list[Array]:
    return _run(node.attributes["body"], operands, apply)


def _cond(node: Node, operands: list[Array], apply: Apply) -> list[Array]:
    return _run(node.attributes["if_true" if operands[0] else "if_false"], operands[1:], apply)


def _scan(node: Node, operands: list[Array], apply: Apply) -> list[Array]:
    carries, sequences, fixed = scan_parts(node, operands)
    count, steps = len(carries), range(node.attributes["length"])
    stacks = [np.empty(v.type.shape, v.type.dtype.dtype) for v in node.results[count:]]
    for step in reversed(steps) if node.attributes["reverse"] else steps:
        items = [sequence[step, ...] for sequence in sequences]
        results = _run(node.attributes["body"], [*carries, *items, *fixed], apply)
        carries = results[:count]
        for stack, item in zip(stacks, results[count:], strict=True):
            stack[step] = item
    return [*carries, *stacks]


_STRUCTURED = {"call": _call, "cond": _cond, "scan": _scan}


def detached(results: Sequence[Array], others: Sequence[Array]) -> list[Array]:
    """`results` as ordinary arrays, copied where one might share memory."""
    seen = set(map(id, others))
    arrays = []
    for array in results:
        ordinary = array.base is None and array.flags.c_contiguous and id(array) not in seen
        arrays.append(array if ordinary else np.array(array, order="C"))
        seen.add(id(array))
    return arrays
