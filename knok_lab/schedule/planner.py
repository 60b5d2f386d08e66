"""Makes the plan for a function: gives each stored tensor a buffer, and lists the steps.

A tensor is updated in place where its buffer is ours to write and nothing reads the old values.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from knok_lab.ir.control import control_of
from knok_lab.ir.locations import Chain
from knok_lab.ir.nodes import Function, Node, Value, scan_parts
from knok_lab.schedule.chains import find_chains, grid_for
from knok_lab.schedule.cores import Core
from knok_lab.schedule.drafts import Draft, DraftLaunch, DraftStep
from knok_lab.schedule.fusion import Item, fuse
from knok_lab.schedule.kernels import KernelMaker, Use, gpu_use
from knok_lab.schedule.memory import whole_lines
from knok_lab.schedule.plan import (
    Branch,
    Buffer,
    Check,
    Commit,
    Copy,
    Grid,
    Origins,
    Plan,
    Repeat,
    Setup,
    Tiles,
)
from knok_lab.schedule.preparing import STOP_IF, prepared
from knok_lab.schedule.siblings import with_siblings_merged
from knok_lab.schedule.undoing import with_saves

_LONGEST_COMMIT = 5e-3  # estimated seconds
_MANY_STEPS = 4
_MOST_INPUTS, _MOST_INPUTS_ON_A_GPU = 20, 15  # IREE's runtime limits a kernel's buffers
_FOREVER = float("inf")
_ONE_TILE = Grid((1,), 1)


@dataclass(frozen=True)
class _Task:
    """A node whose results are stored, with its kernels."""

    node: Node
    uses: tuple[Use, ...]
    reads: tuple[Value, ...]
    results: tuple[Value, ...]
    tiled: tuple[Use, ...] = ()  # if it ends a chain: what runs after `uses`, for each tile
    grid: Grid = _ONE_TILE

    @property
    def seconds(self) -> float:
        once = sum(use.kernel.tiling.seconds for use in self.uses if not use.is_setup)
        return once + self.grid.tiles * sum(use.kernel.tiling.seconds for use in self.tiled)


def _fixed_in_loops(function: Function) -> Iterator[Value]:
    """The parameters of loops' bodies that are the same at each of many steps."""
    for node in function.walk():
        if node.op == "scan" and node.attributes["length"] >= _MANY_STEPS:
            yield from scan_parts(node, node.attributes["body"].parameters)[2]


class _Planner:
    """What all the bodies of one function share. Without a `maker`, the plan is for a GPU."""

    def __init__(self, function: Function, maker: KernelMaker | None, weights: set[Value]) -> None:
        self.maker, self.weights = maker, weights
        self.draft = Draft()
        self.numbers = {node: number for number, node in enumerate(function.walk(), 1)}
        self.check_numbers = itertools.count(1)
        parameters = enumerate(function.parameters)
        self.arguments = [self.draft.new(Buffer(x.type, "argument", n)) for n, x in parameters]
        self._tasks: dict[Function, list[_Task]] = {}

    def tasks(self, function: Function) -> list[_Task]:
        if function not in self._tasks:
            maker, results = self.maker, set(function.results)
            nodes = prepared(function, maker.core.dots if maker else ())
            self.numbers |= {new: self.numbers[old] for new, old in nodes.items()}
            most_inputs = _MOST_INPUTS if maker else _MOST_INPUTS_ON_A_GPU
            items = fuse(list(nodes), function.results, most_inputs)
            chains = find_chains(items, results, maker.core) if maker and maker.chains else []
            by_node = {item.node: chain for chain in chains for item in chain}
            items = with_siblings_merged(items, results, by_node, most_inputs)
            groups = (by_node.get(item.node, [item]) for item in items)
            ends = zip(items, groups, strict=True)
            self._tasks[function] = [self._task(group) for item, group in ends if item is group[-1]]
        return self._tasks[function]

    def _task(self, items: Sequence[Item]) -> _Task:
        """For one stored tensor, or for a chain that ends in one."""
        node, reads = items[-1].node, tuple(value for item in items for value in item.reads)
        kernels = [fused for item in items for fused in item.kernels]
        results = items[-1].results
        if self.maker is None:
            return _Task(node, tuple(map(gpu_use, kernels)), reads, results)
        if len(items) > 1 and (grid := grid_for(kernels, self.maker.core)):
            before, tiled = self.maker.chained(kernels, grid)
            return _Task(node, tuple(before), reads, results, tuple(tiled), grid)
        uses = tuple(use for fused in kernels for use in self.maker.whole(fused))
        return _Task(node, uses, reads, results)

    def seconds_at_risk(self, task: _Task) -> float:
        """How long the task takes, or forever if it may fail."""
        if task.node.op == STOP_IF:
            return _FOREVER
        inner = sum(self.seconds_at_risk(t) for body in task.node.bodies for t in self.tasks(body))
        steps = max(1, control_of(task.node).most_runs)
        return float(steps * inner + task.seconds)


class _Body:
    """Plans one run of a function.

    `writable` are the buffers of arguments that it may overwrite. `wishes` says in which of those
    a result would best be left.
    """

    def __init__(
        self,
        planner: _Planner,
        function: Function,
        arguments: Sequence[int],
        writable: set[int],
        wishes: Mapping[Value, int],
        callers: Chain,
    ) -> None:
        self.planner, self.draft, self.function = planner, planner.draft, function
        self.writable, self.wishes, self.callers = set(writable), dict(wishes), callers
        self.tasks = planner.tasks(function)
        self.steps: list[DraftStep] = []
        self.before_loop: list[DraftStep] = []  # in a loop's body: what need be done only once
        self.first_new_buffer = len(self.draft.buffers)
        self.now = 0
        self.last_read: dict[Value, float] = {
            value: moment for moment, task in enumerate(self.tasks) for value in task.reads
        }
        self.last_read |= dict.fromkeys(function.results, _FOREVER)
        self.buffer_of: dict[Value, int] = {}
        self.needed_until: dict[int, float] = {}
        for parameter, buffer in zip(function.parameters, arguments, strict=True):
            self._hold(parameter, buffer)

    def run(self, commit_at: int | None = None) -> list[int]:
        """Add the steps, and give the buffers of the results."""
        handlers = {"call": self._call, "cond": self._branch, "scan": self._loop}
        for moment, task in enumerate(self.tasks):
            self.now, node = moment, task.node
            if self.now == commit_at:
                self.steps.append(Commit())
            if node.op == STOP_IF:
                number = next(self.planner.check_numbers)
                self.steps.append(Check(self.buffer_of[node.operands[0]], number))
            elif node.op == "reshape":
                self._hold(node.result, self.buffer_of[node.operands[0]])
            elif node.op in handlers:
                buffers = handlers[node.op](node, [self.buffer_of[x] for x in node.operands])
                for value, buffer in zip(node.results, buffers, strict=True):
                    self._hold(value, buffer)
            else:
                self._launch(task)
        return [self.buffer_of[value] for value in self.function.results]

    def deliver(self, buffer: int, destination: int) -> None:
        """Have a result end up in a buffer that the body does not otherwise touch."""
        buffer = self.draft.find(buffer)
        if self._is_new(buffer) and buffer in self.writable and buffer not in self.draft.swapped:
            self.draft.merge(buffer, destination)
            self.writable.discard(destination)
        elif buffer != destination and self.draft.buffers[buffer].type.size:
            self.steps.append(Copy(buffer, destination))

    def as_result(self, buffer: int, place: int) -> int:
        result = self.draft.new(Buffer(self.function.results[place].type, "result", place))
        self.deliver(buffer, result)
        return result

    def _is_new(self, buffer: int) -> bool:
        return buffer >= self.first_new_buffer

    def _hold(self, value: Value, buffer: int) -> None:
        self.buffer_of[value] = buffer
        if self._is_new(buffer):
            self.writable.add(buffer)
        until = self.last_read.get(value, -1)
        self.needed_until[buffer] = max(until, self.needed_until.get(buffer, -1))

    def _is_free(self, buffer: int) -> bool:
        """Whether the current task may overwrite it."""
        return buffer in self.writable and self.needed_until.get(buffer, -1) <= self.now

    def _can_write_over(self, buffer: int, uses: Sequence[Use]) -> bool:
        return self._is_free(buffer) and all(
            use.may_overwrite(place)
            for use in uses
            for place, tensor in enumerate(use.tensors)
            if place >= use.kernel.written and self.buffer_of.get(tensor) == buffer
        )

    def _buffer_for(self, result: Value, task: _Task) -> int:
        node = task.node
        is_update = node.op in ("embed", "scatter")
        target = self.buffer_of[node.operands[0]] if is_update else self.wishes.get(result)
        if target is None or task.tiled or not self._can_write_over(target, task.uses):
            canvas, target = target, self.draft.temporary(result.type)
            if is_update and canvas is not None:
                self.steps.append(Copy(canvas, target))
        return target

    def _launch(self, task: _Task) -> None:
        for result in task.results:
            self._hold(result, self._buffer_for(result, task))
        for use in task.uses:
            if not use.is_setup:
                self.steps.append(self._draft_launch(use, "temporary"))
            elif use.tensors[1] in self.planner.weights:
                packing: DraftStep = self._draft_launch(use, "packed")
                self.steps.append(Setup(packing))
            else:
                self.before_loop.append(self._draft_launch(use, "temporary"))
        if task.tiled:
            self._launch_tiles(task)

    def _launch_tiles(self, task: _Task) -> None:
        offset = 0
        for use in task.tiled[:-1]:
            type = use.tensors[0].type
            self.buffer_of[use.tensors[0]] = self.draft.new(Buffer(type, "scratch", offset))
            offset += whole_lines(type.nbytes)
        launches: Any = tuple(self._draft_launch(use, "scratch") for use in task.tiled)
        self.steps.append(Tiles(*task.grid, launches, tuple(use.strides for use in task.tiled)))

    def _draft_launch(self, use: Use, role: Any) -> DraftLaunch:
        """Its target gets a buffer of this role, unless it has one."""
        if use.tensors[0] not in self.buffer_of:
            self.buffer_of[use.tensors[0]] = self.draft.new(Buffer(use.tensors[0].type, role))
        terms = tuple(self._chain(origin) if origin else () for origin in use.fused.origins)
        origins = Origins(terms, tuple(map(self._chain, use.fused.nodes)), use.fused.reasons)
        return DraftLaunch(use, tuple(self.buffer_of[x] for x in use.tensors), origins)

    def _chain(self, node: Node) -> Chain:
        return self.planner.numbers[node], *self.callers

    def _inner(self, node: Node, body: Function, operands: Sequence[int]) -> _Body:
        """The body of a call or of a branch, which takes over the buffers that are free."""
        pairs = zip(node.results, body.results, strict=True)
        wishes = {inner: self.wishes[outer] for outer, inner in pairs if outer in self.wishes}
        writable = set(filter(self._is_free, [*operands, *wishes.values()]))
        callers = self._chain(node) if node.op == "call" else self.callers
        return _Body(self.planner, body, operands, writable, wishes, callers)

    def _call(self, node: Node, operands: list[int]) -> list[int]:
        body = self._inner(node, node.attributes["body"], operands)
        results = body.run()
        self.steps += body.steps
        return results

    def _branch(self, node: Node, operands: list[int]) -> list[int]:
        sides, given = [], []
        for function in node.bodies:
            sides.append(self._inner(node, function, operands[1:]))
            given.append(sides[-1].run())
        results = []
        for place, (value, *buffers) in enumerate(zip(node.results, *given, strict=True)):
            # An operand that one side updates in place can hold the other side's result too.
            elsewhere = {b for side in given for k, b in enumerate(side) if k != place}
            kept = [b for b in buffers if b < sides[0].first_new_buffer and self._is_free(b)]
            if kept and kept[0] not in elsewhere and not elsewhere & set(buffers):
                results.append(kept[0])
                for side, buffer in zip(sides, buffers, strict=True):
                    if buffer != kept[0]:
                        side.steps.append(Copy(buffer, kept[0]))
            else:
                results.append(self.draft.temporary(value.type))
                for side, buffer in zip(sides, buffers, strict=True):
                    side.deliver(buffer, results[-1])
        self.steps.append(Branch(operands[0], tuple(sides[0].steps), tuple(sides[1].steps)))
        return results

    def _loop(self, node: Node, operands: list[int]) -> list[int]:
        draft, function = self.draft, node.attributes["body"]
        starts, sequences, fixed = scan_parts(node, operands)
        count = len(starts)
        carries = [draft.temporary(value.type) for value in node.results[:count]]
        stacks = [draft.temporary(value.type) for value in node.results[count:]]
        partners = [draft.temporary(value.type) for value in node.results[:count]]
        items = [draft.new(Buffer(x.type, "row")) for x in scan_parts(node, function.parameters)[1]]
        rows = [draft.new(Buffer(value.type, "row")) for value in function.results[count:]]
        wishes = dict(zip(function.results, carries, strict=False))
        arguments = [*carries, *items, *fixed]
        body = _Body(self.planner, function, arguments, set(carries), wishes, self.callers)
        results = body.run()

        # A carry that was not updated in place takes turns with a partner.
        swapped = []
        for carry, partner, result in zip(carries, partners, results, strict=False):
            if result != carry:
                body.deliver(result, partner)
                swapped.append((carry, partner))
                draft.swapped.update((carry, partner))
        for row, result in zip(rows, results[count:], strict=True):
            body.deliver(result, row)
        for place, (start, carry) in enumerate(zip(starts, carries, strict=True)):
            if carry not in draft.swapped and self._is_free(start) and operands.count(start) == 1:
                draft.merge(carry, start)
                carries[place] = start
            else:
                self.steps.append(Copy(start, carry))
        read = tuple(zip(items, sequences, strict=True))
        written = tuple(zip(rows, stacks, strict=True))
        length, is_reversed = node.attributes["length"], node.attributes["reverse"]
        if length:
            steps = tuple(body.steps)
            self.steps += body.before_loop
            self.steps.append(Repeat(length, is_reversed, read, written, tuple(swapped), steps))
        return carries + stacks


def make_plan(
    function: Function,
    core: Core,
    packs: bool | None = None,
    weights: int = 0,
    chains: bool = True,
) -> Plan:
    """The last `weights` parameters never change. `packs` overrules the cost model on packing."""
    frozen = set(function.parameters[len(function.parameters) - weights :])
    maker = KernelMaker(core, packs, chains, frozen | set(_fixed_in_loops(function)))
    planner = _Planner(function, maker, frozen)
    draft, tasks, arguments = planner.draft, planner.tasks(function), planner.arguments

    # An argument is overwritten whole only in the last moments of a call, when nothing can fail.
    commit_at, seconds = len(tasks), 0.0
    while function.writes and commit_at:
        if (seconds := seconds + planner.seconds_at_risk(tasks[commit_at - 1])) > _LONGEST_COMMIT:
            break
        commit_at -= 1
    late = {value for task in tasks[commit_at:] for value in task.results}
    news = zip(function.writes, function.written.values(), strict=True)
    wishes = {new: arguments[place] for place, new in news if new in late}

    writable = {arguments[place] for place in function.writes}
    body = _Body(planner, function, arguments, writable, wishes, ())
    results = body.run(commit_at)
    if function.writes and commit_at == len(tasks):
        body.steps.append(Commit())
    returned = len(results) - len(function.writes)
    for place in range(len(results)):
        if place < returned or results[place] != arguments[function.writes[place - returned]]:
            results[place] = body.as_result(results[place], place)
    return draft.finish(with_saves(draft, body.steps, core), results, function.writes)


def make_gpu_plan(function: Function) -> Plan:
    """It changes no argument. The new value of a written one is a result like any other."""
    planner = _Planner(function, None, set())
    body = _Body(planner, function, planner.arguments, set(), {}, ())
    results = [body.as_result(buffer, place) for place, buffer in enumerate(body.run())]
    return planner.draft.finish(body.steps, results, ())
