"""Refuses work that cannot fit in memory, before anything is allocated."""

from collections.abc import Callable
from pathlib import Path

from knok_lab.ir.errors import LimitError
from knok_lab.ir.nodes import Node

ALWAYS_FITS = 64 * 2**20

spare_memory: list[Callable[[], None]] = []  # each frees what is kept only for speed


def available_bytes() -> int:
    import psutil  # slow to import

    available: int = psutil.virtual_memory().available
    group = Path("/sys/fs/cgroup")  # a container's limit, which psutil does not see
    try:
        limit = int((group / "memory.max").read_text())
        counters = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
        return min(available, limit - int(counters["anon"]))
    except OSError, ValueError:  # no such file, or the limit is "max"
        return available


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.3g} PiB"


def require_memory(needed: int, task: str, culprit: Node | None) -> None:
    if needed <= ALWAYS_FITS or needed <= available_bytes():
        return
    for free in spare_memory:
        free()
    if needed > (available := available_bytes()):
        raise LimitError(
            f"{task} needs {format_bytes(needed)} of memory, but {format_bytes(available)} is free",
            "Use smaller sizes. With --no-run a cell is only drawn and compiled.",
            culprit.origin.path if culprit else (),
        )
