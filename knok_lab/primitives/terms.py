"""How long the sums inside a node are, which decides both its cost and its rounding."""

import math

from knok_lab.ir.nodes import Node
from knok_lab.primitives import PRIMITIVES


def summed_terms(node: Node) -> int:
    """How many terms are combined into each element of the result."""
    if node.op == "matmul":
        return node.operands[0].type.shape[-1]
    if node.op == "conv":
        return math.prod(node.operands[1].type.shape[:3])
    if node.op == "cumsum":
        return int(node.type.shape[node.attributes["axis"]])
    if node.op == "scatter":
        most = int(node.attributes.get("most_terms", node.operands[1].type.size))
        return most if node.attributes["add"] else 1
    is_reduction = node.op in PRIMITIVES and PRIMITIVES[node.op].family == "reduction"
    return node.operands[0].type.size // max(1, node.type.size) if is_reduction else 1
