"""A schedule as JSON. Format 2 fixes these names, and the order of each step's fields."""

from typing import Any

from knok_lab.ir.types import TensorType, as_dtype
from knok_lab.schedule import plan

_STEPS = (
    plan.Launch,
    plan.Setup,
    plan.Tiles,
    plan.Copy,
    plan.Check,
    plan.Branch,
    plan.Repeat,
    plan.Save,
    plan.Commit,
)
_BY_NAME = {kind.__name__.lower(): kind for kind in _STEPS}


def _written(part: Any) -> Any:
    if isinstance(part, _STEPS):
        return {type(part).__name__.lower(): list(map(_written, part))}
    return list(map(_written, part)) if isinstance(part, tuple) else part


def _read(part: Any) -> Any:
    if isinstance(part, dict):
        ((name, fields),) = part.items()
        return _BY_NAME[name](*map(_read, fields))
    return tuple(map(_read, part)) if isinstance(part, list) else part


def schedule_as_json(schedule: plan.Schedule) -> dict[str, Any]:
    return {
        "buffers": [[t.dtype.name, t.shape, role, place] for t, role, place in schedule.buffers],
        "steps": _written(schedule.steps),
        "work": schedule.work,
        "results": schedule.results,
        "writes": schedule.writes,
        "arena_bytes": schedule.arena_bytes,
    }


def schedule_from_json(stored: dict[str, Any]) -> plan.Schedule:
    buffers = (
        plan.Buffer(TensorType(as_dtype(dtype), tuple(shape)), role, place)
        for dtype, shape, role, place in stored["buffers"]
    )
    return plan.Schedule(
        tuple(buffers),
        _read(stored["steps"]),
        tuple(plan.Work(*fields) for fields in stored["work"]),
        tuple(stored["results"]),
        tuple(stored["writes"]),
        stored["arena_bytes"],
    )
