"""Runs a module in a process of its own. MLIR that a person wrote can crash on any call."""

import signal
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from knok_lab.compiler.binary import IreeBinary
from knok_lab.ir.errors import KnokError, RunError
from knok_lab.ir.types import Array
from knok_lab.locks import new_lock
from knok_lab.process import Worker, WorkerFailure
from knok_lab.runtime.calls import load_module
from knok_lab.runtime.timing import Samples

if TYPE_CHECKING:
    from knok_lab.runtime.executable import Executable

_MOST_PROCESSES = 8

_recent: dict[Worker, None] = {}
_lock = new_lock()
_served: list[Executable] = []  # in the worker


def serve(
    module: tuple[IreeBinary, str] | None, method: str, arrays: list[Array], *rest: Any
) -> Any:
    """What the worker does. It is sent the `module` until one call has succeeded."""
    try:
        if module:
            _served[:] = [load_module(*module)]
            _served[0].require_results([x.copy() for x in arrays])  # it may write to them
        result = getattr(_served[0], method)(arrays, *rest)
        return (list(map(np.array, result)) if method == "__call__" else result), _served[0].entry
    except KnokError as error:
        return error, ""


def _forget(worker: Worker) -> None:
    with _lock:
        _recent.pop(worker, None)
    worker.stop()


class Isolated:
    """Stands in for an Executable. Arguments and results are copied, and timing is done there."""

    def __init__(self, binary: IreeBinary, driver: str) -> None:
        binary.require_hardware(driver)
        self.binary, self.driver, self.entry = binary, driver, ""
        self._worker = Worker(__name__)
        self._loaded_in: int | None = None
        self._lock = new_lock()
        weakref.finalize(self, _forget, self._worker)

    def __call__(self, arguments: Sequence[Any]) -> list[Array]:
        results: list[Array] = self._ask("__call__", arguments)
        return results

    def time(
        self, arguments: Sequence[Any], budget: float, first: float | None = None
    ) -> dict[str, Samples]:
        """`first` is left out, since that call also started the process."""
        timings: dict[str, Samples] = self._ask("time", arguments, budget)
        return timings

    def _ask(self, method: str, arguments: Sequence[Any], *rest: Any) -> Any:
        with _lock:
            _recent[self._worker] = _recent.pop(self._worker, None)
            idle = list(_recent)[:-_MOST_PROCESSES]
        for worker in idle:
            worker.retire()
        with self._lock:
            pid = self._worker.start().pid
            module = None if pid == self._loaded_in else (self.binary, self.driver)
            try:
                arrays = list(map(np.asarray, arguments))
                result, entry = self._worker.call("serve", module, method, arrays, *rest)
            except WorkerFailure as failure:
                raise self._failure(failure) from None
            if isinstance(result, KnokError):
                raise result
            self._loaded_in, self.entry = pid, entry
            return result

    def _failure(self, failure: WorkerFailure) -> RunError:
        if (code := failure.exit_code or 0) < 0:
            hint = "It ran in another process, so nothing is lost. Look for an index out of range."
            return RunError(f"{self.binary.name} crashed ({signal.strsignal(-code)})", hint)
        return RunError(f"{self.binary.name} failed", failure.log.strip().rpartition("\n")[2])
