"""What a function costs to run, estimated from its IR."""

from collections.abc import Callable
from typing import Any

from knok_lab.ir.control import control_of
from knok_lab.ir.nodes import Function, Node
from knok_lab.primitives import PRIMITIVES
from knok_lab.primitives.elementwise import TRANSCENDENTALS
from knok_lab.primitives.terms import summed_terms

# Of one recent core with wide vectors, for data in its caches. A factor of two matters little.
_PRODUCT_FLOPS_PER_SECOND = 120e9
_STEPS_PER_SECOND = 80e9
_BYTES_PER_SECOND = 80e9
_STEPS_PER_TRANSCENDENTAL = 20

_SUBMISSION_SECONDS = 5e-6
_WAKING_SECONDS = 110e-6
_HANDING_SECONDS = 25e-6

_FREE = ("constant", "broadcast")  # neither NumPy nor IREE stores these


def _inside(node: Node, cost: Callable[[Node], Any]) -> Any:
    """The cost of the dearest body, for each time that it runs."""
    return control_of(node).most_runs * max(sum(map(cost, b.nodes)) for b in node.bodies)


def flops(node: Node) -> int:
    if node.bodies:
        return int(_inside(node, flops))
    if node.is_outline:
        return int(node.attributes["flops"])
    family = PRIMITIVES[node.op].family
    if family == "linear":
        return 2 * node.type.size * summed_terms(node)
    if family == "reduction":
        return node.operands[0].type.size
    return node.type.size if family == "elementwise" else 0


def _submissions(node: Node) -> int:
    """Each step of a loop and each branch is handed to the device apart."""
    return int(_inside(node, _submissions) + control_of(node).most_runs) if node.bodies else 0


def _kernels(node: Node) -> int:
    return int(_inside(node, _kernels)) if node.bodies else int(summed_terms(node) > 1)


def _seconds(node: Node) -> float:
    if node.bodies:
        return float(_inside(node, _seconds)) + _submissions(node) * _SUBMISSION_SECONDS
    family = "linear" if node.is_outline else PRIMITIVES[node.op].family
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
    """Whether IREE's thread pool saves more than it takes to wake it and hand it each kernel."""
    wakings, kernels = (
        1 + sum(map(_submissions, function.nodes)),
        sum(map(_kernels, function.nodes)),
    )
    return estimated_seconds(function) > wakings * _WAKING_SECONDS + kernels * _HANDING_SECONDS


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
