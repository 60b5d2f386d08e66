"""The worker processes. Kept apart so that they can be started before anything else is imported."""

from knok_lab.locks import new_lock
from knok_lab.process import Worker

_COMPILER = "knok_lab.compiler.service"
_MOST_FLAGGED_WORKERS = 2

compiler_worker = Worker(_COMPILER)
layout_worker = Worker("knok_lab.views.layout_service")

_flagged: dict[tuple[str, ...], Worker] = {}
_lock = new_lock()


def start_workers() -> None:
    layout_worker.start()
    compiler_worker.start()


def compiler_with(flags: tuple[str, ...]) -> Worker:
    """A compiler that was started with these flags. Only the most recent few are kept."""
    with _lock:
        worker = _flagged.pop(flags, None) or Worker(_COMPILER, *flags)
        _flagged[flags] = worker
        if len(_flagged) > _MOST_FLAGGED_WORKERS:
            _flagged.pop(next(iter(_flagged))).retire()
        return worker
