"""Describes a plan's kernels and buffers, as `worker/inspect/` describes IREE's."""

import math

from knok_lab.ir.locations import Location
from knok_lab.schedule.formulas import Formula
from knok_lab.schedule.indices import Loop
from knok_lab.schedule.plan import Branch, Kernel, Launch, Plan, Tiles, symbol_of, walk
from knok_lab.schedule.report import Dispatch, Loops, Report, StoredTensor
from knok_lab.schedule.threads import GpuTiling
from knok_lab.schedule.tiles import Tiling

_STRATEGIES = {
    "elements": "vectors of elements",
    "transposed": "squares, turned in registers",
    "blocks": "register blocks",
    "rows": "passes over each row",
    "threads": "a thread for each result",
    "product": "register blocks, from strips in shared memory",
    "scatter": "each thread updates its own rows",
}


def _moved_bytes(kernel: Kernel) -> int:
    """What it loads and stores, counting each tensor once."""
    formula, touched = kernel.formula, [0] * len(kernel.buffers)
    for access in (*formula.stores, *formula.loads.values()):
        loops = access.position.loops | (
            set() if access.row is None else formula.dependence[access.row]
        )
        touched[access.buffer] += math.prod(loop.length for loop in loops)
    return sum(
        min(n, t.size) * t.dtype.itemsize for n, t in zip(touched, kernel.buffers, strict=True)
    )


Sizes = dict[Loop, int]


def _cpu_tiles(tiling: Tiling) -> dict[str, Sizes]:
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
    return {"workgroup": shares, "vector": vectors}


def _gpu_tiles(tiling: GpuTiling) -> dict[str, Sizes]:
    """Steps that count through several loops fill the inner ones first."""
    tiles: dict[str, Sizes] = {"workgroup": {}, "thread": {}}
    for share in (share for share in tiling.shares if not share.is_team):
        for level, steps in (("workgroup", share.threads * share.each), ("thread", share.each)):
            for loop in reversed(share.loops):
                tiles[level][loop] = min(steps, loop.length)
                steps = -(-steps // loop.length)
    return tiles


def _loops(formula: Formula, tiling: Tiling | GpuTiling) -> Loops:
    loops = list(dict.fromkeys(formula.loops + formula.reduced))
    strategy, threads = _STRATEGIES[tiling.strategy], []
    if isinstance(tiling, GpuTiling):
        tiles, threads = _gpu_tiles(tiling), [x.threads for x in tiling.shares if x.threads > 1]
        if tiling.team and tiling.team.threads > 1:
            strategy = f"a team of {tiling.team.threads} threads for each reduction"
    else:
        tiles = _cpu_tiles(tiling)
    return Loops(
        strategy,
        threads,
        lengths=[loop.length for loop in loops],
        summed=[place for place, loop in enumerate(loops) if loop in formula.reduced],
        tiles={level: [sizes.get(loop, 0) for loop in loops] for level, sizes in tiles.items()},
        shape=[loop.length for loop in formula.loops],
        tile=[tiles["workgroup"].get(loop, loop.length) for loop in formula.loops],
    )


def _tensors(plan: Plan) -> list[StoredTensor]:
    buffers = plan.schedule.buffers
    # The last launch that writes each buffer, by its number.
    launches = enumerate(plan.launches, 1)
    writers = {buffer: n for n, (launch, _) in launches for buffer in plan.targets(launch)}
    arguments = [n for n, b in enumerate(buffers) if b.role == "argument" and b.type.size]
    return [
        StoredTensor(
            "x".join([*map(str, buffer.type.shape), buffer.type.dtype.name]),
            buffer.type.nbytes,
            "temporary" if buffer.role == "scratch" else buffer.role,
            arguments.index(number) if buffer.role == "argument" else 0,
            Location(kernels=(writers[number],) if number in writers else ()),
            *plan.lifetimes.get(number, (0, 0)),
        )
        for number, buffer in enumerate(buffers)
        if buffer.role not in ("row", "packed") and buffer.type.size
    ]


def _dispatches(plan: Plan) -> list[Dispatch]:
    steps = [step for step, _ in walk(plan.schedule.steps)]
    branches = (step for step in steps if isinstance(step, Branch))
    uncertain = {id(step) for b in branches for step, _ in walk([b]) if isinstance(step, Launch)}
    chains = (step for step in steps if isinstance(step, Tiles))
    tiles = {id(launch): step.grid.tiles for step in chains for launch in step.launches}
    moved = list(map(_moved_bytes, plan.kernels))
    return [
        Dispatch(
            work=tuple((chain,) if chain else () for chain in origins.terms + origins.nodes),
            computes=not origins.only_copies,
            bytes=moved[launch.kernel] * tiles.get(id(launch), 1),
            repeats=repeats,
            is_certain=id(launch) not in uncertain,
            tiles=tiles.get(id(launch), 0),
        )
        for (launch, repeats), origins in zip(plan.launches, plan.origins, strict=True)
    ]


def report_on(plan: Plan) -> Report:
    schedule = plan.schedule
    return Report(
        _dispatches(plan),
        _tensors(plan),
        launches=[(symbol_of(x.kernel), n) for n, (x, _) in enumerate(plan.launches, 1)],
        kernels={
            symbol_of(n): (_loops(x.formula, x.tiling), None) for n, x in enumerate(plan.kernels)
        },
        temporary_bytes=schedule.arena_bytes,
        result_bytes=schedule.reserved_bytes - schedule.arena_bytes,
    )
