"""Decides which tensors are stored in memory. All others are computed where they are read.

The nodes are visited from last to first, so all that is wanted of a result is known when its node
is reached. The node then either joins the kernels that want it, or starts a kernel of its own.
"""

import enum
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from knok_lab.ir.nodes import Node, Value
from knok_lab.primitives import PRIMITIVES
from knok_lab.primitives.terms import summed_terms
from knok_lab.schedule.dots import JOIN
from knok_lab.schedule.formulas import instructions
from knok_lab.schedule.groups import Element, FormulaWriter, Fused, Group, reduces
from knok_lab.schedule.indices import Index, flattened, strides, unflattened
from knok_lab.schedule.parts import ASSEMBLE, Part, choices_of, parts_of
from knok_lab.schedule.reads import PRODUCTS, READS, VIEWS, in_window
from knok_lab.schedule.reasons import Reason

MOST_TERMS = 240  # compile time grows faster than a kernel's length
_MOST_REPEATED_OPS = 4
_UPDATES = ("embed", "scatter")
_ALWAYS_STORED = (*_UPDATES, "cumsum")
_MOST_CHOICES = 4  # a reader computes every part for each element, and then picks one
_SHORTEST_PICKED_ROW, _FEW_ELEMENTS, _SMALL_PAD = 16, 256, 1024


class Reading(enum.IntEnum):
    """How often a kernel reads each element that it wants."""

    ONCE = 0
    PICKED = 1  # as one part of a pad or a concatenation
    BROADCAST = 2
    OFTEN = 3  # as a product does, or in an order that data decides, as a gather does


Wants = dict[tuple[Group, Index], Reading]


@dataclass(frozen=True)
class Item:
    """A stored tensor's node, and its kernels. A reshape and a node with bodies have none."""

    node: Node
    kernels: tuple[Fused, ...] = ()

    @property
    def reads(self) -> tuple[Value, ...]:
        if not self.kernels:
            return self.node.operands
        canvas = self.node.operands[:1] if self.node.op in _UPDATES else ()
        return canvas + tuple(value for kernel in self.kernels for value in kernel.inputs)

    @property
    def results(self) -> tuple[Value, ...]:
        return self.kernels[0].targets if self.kernels else self.node.results

    @property
    def is_one_pass(self) -> bool:
        """Whether it is one kernel, with a loop for each axis of its result."""
        return len(self.kernels) == 1 and self.node.op not in (*_ALWAYS_STORED, ASSEMBLE)


def _is_elementwise(node: Node) -> bool:
    is_primitive = node.op in PRIMITIVES and PRIMITIVES[node.op].family == "elementwise"
    return is_primitive or node.op == JOIN


def _is_along_rows(node: Node) -> bool:
    """Whether it reduces just the last axis, in any order. Floats are multiplied in order."""
    if node.op not in ("sum", "max", "min"):
        return False
    shape = node.operands[0].type.shape
    last = max(axis for axis, size in enumerate(shape) if size > 1)
    return last in node.attributes["axes"] and shape[last] == summed_terms(node)


def _reorders_rows(node: Node) -> bool:
    """Whether it is a view in which neighbours along the last axis were no neighbours before."""
    if node.op == "transpose":
        return bool(node.attributes["axes"][-1] != len(node.type.shape) - 1)
    if node.op == "reverse":
        return len(node.type.shape) - 1 in node.attributes["axes"]
    return node.op == "windows" or (node.op == "slice" and node.attributes["steps"][-1] != 1)


def _reads_long_rows(group: Group, position: Index) -> bool:
    lanes = (x for x in group.loops[-1:] + group.reduced[-1:] if x.length >= _SHORTEST_PICKED_ROW)
    return any(group.resolved(position).step(lane) == 1 for lane in lanes)


class _Fuser:
    def __init__(self, nodes: Sequence[Node], results: Sequence[Value], most_inputs: int) -> None:
        self.most_inputs = most_inputs
        self.stored = dict.fromkeys(results, Reason.RESULT)
        self.wants: dict[Value, Wants] = defaultdict(dict)
        self.effort: dict[Value, float] = {}  # the ops that it takes to compute a value again
        self.needs_axes: set[Value] = set()  # a position in memory is not enough to compute these
        self.reordered: set[Value] = set()  # their rows do not lie along memory
        self.viewed: dict[Value, Value] = {}
        self.groups: dict[Node, list[Group]] = {}
        for node in nodes:
            self._note_effort(node)
            if node.op in VIEWS:
                self._note_view(node)
            elif _is_elementwise(node):
                self._note_elementwise(node)
        canvases = (node.operands[0] for node in nodes if node.op in _UPDATES)
        self.updated = {self.viewed.get(canvas, canvas) for canvas in canvases}

    def _note_effort(self, node: Node) -> None:
        effort = sum(self.effort.get(x, 0) for x in node.operands if x not in self.stored)
        if _is_elementwise(node):
            effort += instructions(node.op)
        elif node.op not in (*VIEWS, "constant", "iota"):
            effort = math.inf if node.op in READS else 0
        self.effort.update(dict.fromkeys(node.results, float(effort)))

    def _note_view(self, node: Node) -> None:
        (operand,) = node.operands
        self.viewed[node.result] = self.viewed.get(operand, operand)
        if operand in self.reordered or _reorders_rows(node):
            self.reordered.add(node.result)
        if operand in self.needs_axes or (node.op != "reshape" and operand.type.size > 1):
            self.needs_axes.add(node.result)

    def _note_elementwise(self, node: Node) -> None:
        """It inherits the traits of the views that it reads."""
        for marked in (self.reordered, self.needs_axes):
            if not marked.isdisjoint(node.operands):
                marked.add(node.result)

    def visit(self, node: Node) -> bool:
        """Whether the node's results are stored."""
        if node.op not in PRIMITIVES and node.op not in (JOIN, ASSEMBLE):
            self.stored |= dict.fromkeys(node.operands, Reason.CONTROL)
            return True
        wants = self.wants.pop(node.result, {})
        reason = self.stored.get(node.result) or self._reason_to_store(node, wants)
        if reason is None:
            for (group, position), reading in wants.items():
                self._join(group, node, position, reading)
            return False
        self.stored[node.result] = reason
        if node.op == "reshape":  # it shares its operand's memory
            self.stored.setdefault(node.operands[0], reason)
        elif node.type.size:
            self.groups[node] = self._start_groups(node)
        return True

    def _reason_to_store(self, node: Node, wants: Wants) -> Reason | None:
        """The rules of fusion. None if the node can join all the kernels that want it."""
        if node.op == "constant" or not wants:
            return None
        if node.op in _ALWAYS_STORED:
            return Reason.RUNNING_TOTAL if node.op == "cumsum" else Reason.IN_PARTS
        if node.op == ASSEMBLE and not self._can_pick_parts(node, wants):
            return Reason.IN_PARTS
        if self._reads_part_of_an_update(node):
            return Reason.PART_OF_UPDATED
        if node.op in READS or node.result in self.needs_axes:
            shape = node.type.shape
            if node.op != "reshape" and any(unflattened(at, shape) is None for _, at in wants):
                return Reason.RESHAPED
        for group, _ in wants:
            inputs = (group.inputs | set(node.operands)) - {node.result}
            if len(group.members) + len(wants) > MOST_TERMS or len(inputs) > self.most_inputs:
                return Reason.KERNEL_IS_FULL
        if node.op in (*VIEWS, ASSEMBLE):
            return None
        if Reading.OFTEN in wants.values():
            return Reason.READ_OFTEN
        if self.effort[node.result] <= _MOST_REPEATED_OPS:
            return None
        if len(wants) > 1:
            return Reason.SEVERAL_READERS
        (((group, position), reading),) = wants.items()
        if reduces(node):
            return None if _can_reduce_in(group, node, position) else Reason.OTHER_LOOPS
        # A value that only the outer loops change is computed outside the inner ones.
        is_outside = position.loops == set(group.loops[: len(position.steps)])
        if reading is Reading.ONCE or is_outside:
            return None
        return Reason.ONE_OF_PARTS if reading is Reading.PICKED else Reason.READ_OFTEN

    def _can_pick_parts(self, node: Node, wants: Wants) -> bool:
        """Picking takes a test for each vector, which is cheap only along long, plain rows."""
        if len(choices_of(node)) > _MOST_CHOICES or Reading.OFTEN in wants.values():
            return False
        if any(unflattened(position, node.type.shape) is None for _, position in wants):
            return False
        is_in_rows = all(_reads_long_rows(group, position) for group, position in wants)
        return node.type.size <= _FEW_ELEMENTS or (is_in_rows and self._has_plain_parts(node))

    def _has_plain_parts(self, node: Node) -> bool:
        """Few CPUs can load only some lanes of numbers that are narrower than 32 bits."""
        return node.type.dtype.itemsize >= 4 and self.reordered.isdisjoint(node.operands)

    def _pads_in_one_pass(self, node: Node) -> bool:
        """Whether one kernel writes the whole pad. If not, each part gets a kernel."""
        inner = node.operands[-1]
        is_in_rows = node.type.shape[-1] >= _SHORTEST_PICKED_ROW and self._has_plain_parts(node)
        is_cheap = self.effort.get(inner, 0) <= _MOST_REPEATED_OPS or inner in self.stored
        is_small = node.type.size <= _SMALL_PAD
        return node.attributes["is_pad"] and (is_small or (is_in_rows and is_cheap))

    def _reads_part_of_an_update(self, node: Node) -> bool:
        """Such a part is copied out first, so that the whole can then be updated in place."""
        if node.op not in ("slice", "gather"):
            return False
        whole = self.viewed.get(node.operands[0], node.operands[0])
        return whole in self.updated and 2 * node.type.size <= whole.type.size

    def _want(self, group: Group, element: Element, reading: Reading) -> None:
        value, position = element
        wants = self.wants[value]
        wants[group, position] = max(reading, wants.get((group, position), reading))

    def _join(self, group: Group, node: Node, position: Index, reading: Reading) -> None:
        if reduces(node):
            reading = Reading.ONCE
            if _is_along_rows(node) and not group.row:
                # A sum for each result needs a new loop. One that goes back along its own row,
                # as in a softmax, runs over the last loop.
                is_new = position.loops == set(group.loops)
                group.row = group.new_loop(summed_terms(node)) if is_new else group.loops[-1]
        for place, element in enumerate(group.add(node, position)):
            self._want(group, element, max(reading, _reading_of_operand(node, place)))

    def _start_groups(self, node: Node) -> list[Group]:
        if node.op == ASSEMBLE and not self._pads_in_one_pass(node):
            return [self._start_part(node, part) for part in parts_of(node)]
        if node.op in _UPDATES:
            self.stored.setdefault(node.operands[0], Reason.UPDATED)
            return [self._start_part(node, Part(node.operands[-1], ()))]
        group, shape = Group(node), node.type.shape
        if node.op == "cumsum":
            axis = node.attributes["axis"]
            at = group.loop_over(shape[:axis] + shape[axis + 1 :])
            at.insert(axis, group.reduce_over(shape[axis]))
            group.destination = flattened(at, shape)
            group.source = node.operands[0], group.destination
            self._want(group, group.source, Reading.ONCE)
        else:
            group.destination = flattened(group.loop_over(shape), shape)
            group.source = node.result, group.destination
            self._join(group, node, group.destination, Reading.ONCE)
        return [group]

    def _start_part(self, node: Node, part: Part) -> Group:
        """The kernel that writes one operand into its part of the result."""
        group, shape = Group(node), part.tensor.type.shape
        at = group.loop_over(shape)
        group.source = part.tensor, flattened(at, shape)
        self._want(group, group.source, Reading.ONCE)
        if node.op == "embed":
            at = in_window(node, at)
        elif node.op == ASSEMBLE:
            at = list(map(Index.shifted, at, part.corner, strict=True))
        else:
            self._want(group, (node.operands[1], at[0]), Reading.ONCE)
            at.insert(node.attributes.get("axis", 0), group.row_given_by(node, at.pop(0)))
        group.destination = flattened(at, node.type.shape)
        return group


def _reading_of_operand(node: Node, place: int) -> Reading:
    if node.op in PRODUCTS:
        terms = node.type.size * summed_terms(node)
        return Reading.OFTEN if terms > node.operands[place].type.size else Reading.ONCE
    if node.op == "gather" and place == 0:
        return Reading.OFTEN
    if node.op == ASSEMBLE:
        return Reading.PICKED
    is_spread = node.op in VIEWS and node.type.size > node.operands[0].type.size
    return Reading.BROADCAST if is_spread else Reading.ONCE


def _can_reduce_in(group: Group, node: Node, position: Index) -> bool:
    """A kernel holds one reduction of any kind, or several along the same rows."""
    loops = set(group.loops)
    if group.node.op == "scatter" or unflattened(position, node.type.shape) is None:
        return False
    # Each step of the loops must want an element of its own, and in the order of memory.
    steps = [position.step(loop) for loop in group.loops if loop in position.loops]
    if position.offset or steps != strides(tuple(loop.length for loop, _ in position.steps)):
        return False
    if not group.reduced and position.loops == loops:
        return True
    if not _is_along_rows(node) or (group.reduced and not group.row):
        return False
    row = group.row or group.loops[-1]
    return row.length == summed_terms(node) and position.loops == loops - {row}


def fuse(nodes: Sequence[Node], results: Sequence[Value], most_inputs: int) -> list[Item]:
    """What is stored, in order."""
    fuser = _Fuser(nodes, results, most_inputs)
    stored = [node for node in reversed(nodes) if fuser.visit(node)]
    items = []
    for node in reversed(stored):
        writers = map(FormulaWriter, fuser.groups.get(node, ()))
        items.append(Item(node, tuple(x.write(fuser.stored[node.result]) for x in writers)))
    return items
