"""The worker processes. Kept apart so that they can be started before anything else is imported."""

from knok_lab.locks import new_lock
from knok_lab.process import Worker

_COMPILER = "knok_lab.compiler.service"
_MOST_FLAGGED_WORKERS = 2
_MOST_HELPERS = 3  # each takes some 200 MiB

compiler_worker = Worker(_COMPILER)
_helpers = [Worker(_COMPILER) for _ in range(_MOST_HELPERS)]
layout_worker = Worker("knok_lab.views.layout_service")

_flagged: dict[tuple[str, ...], Worker] = {}
_lock = new_lock()


def start_workers() -> None:
    layout_worker.start()
    compiler_worker.start()


def helping_compilers(cores: int) -> list[Worker]:
    """More compilers, for a graph with several new kernels. Each starts when first asked."""
    return _helpers[: cores - 1]


def compiler_with(flags: tuple[str, ...]) -> Worker:
    """A compiler that was started with these flags. Only the most recent few are kept."""
    with _lock:
        worker = _flagged.pop(flags, None) or Worker(_COMPILER, *flags)
        _flagged[flags] = worker
        if len(_flagged) > _MOST_FLAGGED_WORKERS:
            _flagged.pop(next(iter(_flagged))).retire()
        return worker
