"""What a function costs to run, estimated from its IR."""

from knok_lab.ir.nodes import Function, Node
from knok_lab.primitives import PRIMITIVES
from knok_lab.primitives.elementwise import TRANSCENDENTALS
from knok_lab.primitives.terms import summed_terms

# Of one core of a recent laptop. Only the order of magnitude matters.
_PRODUCT_FLOPS_PER_SECOND = 80e9
_STEPS_PER_SECOND = 20e9
_BYTES_PER_SECOND = 40e9
_STEPS_PER_TRANSCENDENTAL = 8

_WAKING_SECONDS = 110e-6
_HANDING_SECONDS = 25e-6

_FREE = ("constant", "broadcast")  # neither NumPy nor IREE stores these


def flops(node: Node) -> int:
    if node.bodies:
        return sum(flops(inner) for body in node.bodies for inner in body.nodes)
    family = PRIMITIVES[node.op].family
    if family == "linear":
        return 2 * node.type.size * summed_terms(node)
    if family == "reduction":
        return node.operands[0].type.size
    return node.type.size if family == "elementwise" else 0


def _seconds(node: Node) -> float:
    if node.bodies:
        return sum(_seconds(inner) for body in node.bodies for inner in body.nodes)
    family = PRIMITIVES[node.op].family
    if family == "linear":
        return flops(node) / _PRODUCT_FLOPS_PER_SECOND
    if family == "movement" and node.op not in ("reshape", "broadcast"):
        return 4 * node.type.nbytes / _BYTES_PER_SECOND
    weight = _STEPS_PER_TRANSCENDENTAL if node.op in TRANSCENDENTALS else 1
    return flops(node) * weight / _STEPS_PER_SECOND


def estimated_seconds(function: Function) -> float:
    traffic = sum(value.type.nbytes for value in (*function.parameters, *function.results))
    return traffic / _BYTES_PER_SECOND + sum(map(_seconds, function.nodes))


def repays_threads(function: Function) -> bool:
    """Whether the thread pool saves more than it takes to wake it, and to hand it each kernel."""
    kernels = sum(summed_terms(node) > 1 for node in function.nodes)
    return estimated_seconds(function) > _WAKING_SECONDS + kernels * _HANDING_SECONDS


def _stored_bytes(node: Node) -> int:
    return 0 if node.op in _FREE else sum(value.type.nbytes for value in node.results)


def peak_bytes(function: Function) -> tuple[int, Node | None]:
    """The most memory that is live at once, beyond the arguments, and the node that needs it."""
    live = peak = 0
    culprit = None
    for node, dead in function.lifetimes:
        live += _stored_bytes(node)
        inside = max((peak_bytes(body)[0] for body in node.bodies), default=0)
        # A product makes its broadcast operands real.
        copies = sum(x.type.nbytes for x in node.operands) if node.op in ("matmul", "conv") else 0
        if live + inside + copies > peak:
            peak, culprit = live + inside + copies, node
        producers = (function.producers.get(value) for value in dead)
        live -= sum(
            value.type.nbytes
            for value, node in zip(dead, producers, strict=True)
            if node and node.op not in _FREE
        )
    returned = sum(value.type.nbytes for value in function.results)
    if returned > peak:
        largest = max(function.results, key=lambda value: value.type.nbytes)
        return returned, function.producers.get(largest)
    return peak, culprit
