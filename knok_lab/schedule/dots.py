"""Products of narrow numbers, for instructions that multiply several pairs and add them up.

Neighbouring terms of each operand are joined into 32-bit words. The product then runs over words.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from knok_lab.ir.nodes import Function, Node, Value
from knok_lab.ir.types import DType, TensorType, bf16, f32, i8, i16, i32
from knok_lab.primitives.terms import summed_terms
from knok_lab.schedule.reads import VIEWS

JOIN = "join"  # an elementwise op that only a plan has
_FEWEST_USES = 4  # of each word, to repay joining it


class Dot(NamedTuple):
    """An op on two words. It multiplies their `narrow` parts in pairs, and gives a `wide` sum."""

    op: str
    narrow: DType
    wide: DType

    @property
    def parts(self) -> int:
        return 4 // self.narrow.itemsize


OF_I8, OF_I16 = Dot("dot_of_i8", i8, i32), Dot("dot_of_i16", i16, i32)
OF_BF16 = Dot("dot_of_bf16", bf16, f32)
DOTS = {dot.op: dot for dot in (OF_I8, OF_I16, OF_BF16)}


def dots_of(features: Collection[str]) -> tuple[Dot, ...]:
    """Those that a CPU has instructions for, from LLVM's names for its instruction sets."""
    by_feature = {"dotprod": OF_I8, "sse2": OF_I16, "bf16": OF_BF16, "avx512bf16": OF_BF16}
    return tuple(dot for feature, dot in by_feature.items() if feature in features)


def _was_widened(function: Function, value: Value, narrow: DType) -> bool:
    maker = function.maker_behind(value, VIEWS)
    if maker is None or maker.op != "convert":
        return False
    source = maker.operands[0].type.dtype
    return source is narrow or (narrow.kind == "int" and narrow.holds(source))


def _fits(function: Function, node: Node, dot: Dot) -> bool:
    is_reused = min(node.type.shape[-2:]) >= _FEWEST_USES
    words, left_over = divmod(summed_terms(node), dot.parts)
    if not is_reused or node.type.dtype is not dot.wide or words < 2 or left_over:
        return False
    return all(_was_widened(function, x, dot.narrow) for x in node.operands)


def _over_words(node: Node, dot: Dot) -> list[Node]:
    nodes: list[Node] = []

    def joined(x: Value, axis: int) -> Value:
        axes, parts = range(len(x.type.shape)), []
        steps = tuple(dot.parts if other == axis else 1 for other in axes)
        shape = tuple(size // step for size, step in zip(x.type.shape, steps, strict=True))
        for start in range(dot.parts):
            window = {"starts": tuple(start * (other == axis) for other in axes), "steps": steps}
            parts.append(Value(TensorType(dot.wide, shape)))
            nodes.append(Node("slice", (x,), window, (parts[-1],), node.origin))
        nodes.append(Node(JOIN, tuple(parts), {}, (Value(TensorType(i32, shape)),), node.origin))
        return nodes[-1].result

    (left, right), rank = node.operands, len(node.type.shape)
    operands = joined(left, rank - 1), joined(right, rank - 2)
    return [*nodes, replace(node, operands=operands, attributes={"term": dot.op})]


def _read_in_full(function: Function) -> set[Value]:
    """The values that are used as they are, and not only rounded to `bf16`."""
    rounds = (node for node in function.nodes if node.op == "convert" and node.type.dtype is bf16)
    others = set(function.nodes).difference(rounds)
    return {*function.results, *(value for node in others for value in node.operands)}


def products_over_words(function: Function, dots: Sequence[Dot]) -> dict[Node, list[Node]]:
    """The nodes that replace each such product.

    The instructions for `bf16` drop subnormals, so they never serve a product that is in `f32`.
    """
    new_nodes, read_in_full = {}, _read_in_full(function)
    for node in (node for node in function.nodes if node.op == "matmul"):
        allowed = (dot for dot in dots if dot != OF_BF16 or node.result not in read_in_full)
        if dot := next((dot for dot in allowed if _fits(function, node, dot)), None):
            new_nodes[node] = _over_words(node, dot)
    return new_nodes
