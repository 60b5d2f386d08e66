"""Describes a plan's kernels and buffers, as `worker/inspect/` describes IREE's."""

import math
from typing import Any

from knok_lab.schedule.plan import Branch, Chain, Kernel, Launch, Plan, Tiles, symbol_of, walk

_STRATEGIES = {
    "elements": "vectors of elements",
    "transposed": "squares, turned in registers",
    "blocks": "register blocks",
    "rows": "passes over each row",
}


def location_of(chain: Chain) -> str:
    return " at ".join(f'"node":{number}:0' for number in chain)


def _moved_bytes(kernel: Kernel) -> int:
    """What it loads and stores, counting each tensor once."""
    formula, touched = kernel.formula, [0] * len(kernel.buffers)
    for access in (formula.store, *formula.loads.values()):
        loops = access.position.loops | (
            set() if access.row is None else formula.dependence[access.row]
        )
        touched[access.buffer] += math.prod(loop.length for loop in loops)
    return sum(
        min(n, t.size) * t.dtype.itemsize for n, t in zip(touched, kernel.buffers, strict=True)
    )


def _code(kernel: Kernel) -> dict[str, Any]:
    formula, tiling = kernel.formula, kernel.tiling
    loops = list(dict.fromkeys(formula.loops + formula.reduced))
    # A tile whose rows count through several loops is shown along the last of them.
    axes = [
        axis._replace(loop=tiling.row_parts[-1])
        if tiling.row_parts and axis.loop == tiling.row
        else axis
        for axis in tiling.axes
    ]
    shares = {axis.loop: min(axis.loop.length, axis.share * axis.tile) for axis in axes}
    vectors = {tiling.lane: min(tiling.lanes, tiling.lane.length)} if tiling.lane else {}
    vectors |= {axis.loop: min(axis.tile, axis.loop.length) for axis in axes if axis.tile > 1}
    return {
        "strategy": _STRATEGIES[tiling.strategy],
        "threads": [],
        "loops": [loop.length for loop in loops],
        "summed": [place for place, loop in enumerate(loops) if loop in formula.reduced],
        "tiles": {
            "workgroup": [shares.get(loop, 0) for loop in loops],
            "vector": [vectors.get(loop, 0) for loop in loops],
        },
        "shape": [loop.length for loop in formula.loops],
        "tile": [shares.get(loop, loop.length) for loop in formula.loops],
    }


def _buffers(plan: Plan) -> list[dict[str, Any]]:
    buffers = plan.schedule.buffers
    # The last launch that writes each buffer, by its number.
    writers = {launch.buffers[0]: n for n, (launch, _) in enumerate(plan.launches, 1)}
    arguments = [n for n, b in enumerate(buffers) if b.role == "argument" and b.type.size]
    return [
        {
            "type": "x".join([*map(str, buffer.type.shape), buffer.type.dtype.name]),
            "bytes": buffer.type.nbytes,
            "role": buffer.role.replace("scratch", "temporary"),
            "argument": arguments.index(number) if buffer.role == "argument" else 0,
            "location": f'"node":0:{writers[number]}' if number in writers else "",
            "first": plan.lifetimes.get(number, (0, 0))[0],
            "last": plan.lifetimes.get(number, (0, 0))[1],
        }
        for number, buffer in enumerate(buffers)
        if buffer.role not in ("row", "packed") and buffer.type.size
    ]


def report_on(plan: Plan) -> dict[str, Any]:
    schedule = plan.schedule
    branches = (step for step, _ in walk(schedule.steps) if isinstance(step, Branch))
    uncertain = {id(step) for b in branches for step, _ in walk([b]) if isinstance(step, Launch)}
    chains = (step for step, _ in walk(schedule.steps) if isinstance(step, Tiles))
    tiles = {id(launch): step.grid.tiles for step in chains for launch in step.launches}
    moved = list(map(_moved_bytes, plan.kernels))
    dispatches = [
        {
            "work": list(map(location_of, origins.terms + origins.nodes)),
            "computes": not origins.reason.only_copies,
            "repeats": repeats,
            "certain": id(launch) not in uncertain,
            "bytes": moved[launch.kernel] * tiles.get(id(launch), 1),
            "tiles": tiles.get(id(launch), 0),
        }
        for (launch, repeats), origins in zip(plan.launches, plan.origins, strict=True)
    ]
    return {
        "dispatches": dispatches,
        "launches": [(symbol_of(x.kernel), n) for n, (x, _) in enumerate(plan.launches, 1)],
        "codes": {symbol_of(number): _code(kernel) for number, kernel in enumerate(plan.kernels)},
        "buffers": _buffers(plan),
        "reserved": {
            "transient": schedule.arena_bytes,
            "external": schedule.reserved_bytes - schedule.arena_bytes,
        },
    }
