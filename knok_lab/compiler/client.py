"""Sends jobs to IREE's compiler in its worker processes, and keeps the answers in the cache."""

import hashlib
import importlib.metadata
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from knok_lab.compiler import cache as disk
from knok_lab.compiler.diagnostics import checked_call
from knok_lab.compiler.sharing import share_out
from knok_lab.hardware import processor
from knok_lab.process import Worker, WorkerFailure
from knok_lab.workers import compiler_with, compiler_worker, helping_compilers

_BACK_END = "schedule/*.py", "worker/**/*.py", "compiler/*.py", "machine_code.py"


@cache
def _sources_digest() -> str:
    package = Path(__file__).parent.parent
    sources = [path for part in _BACK_END for path in sorted(package.glob(part))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


@cache
def _compiler_version() -> str:
    return importlib.metadata.version("iree-base-compiler")


@dataclass(frozen=True)
class Compiler:
    """IREE with these flags. If any are the user's, they get a process of their own."""

    flags: tuple[str, ...]
    has_user_flags: bool = False

    def _workers(self) -> tuple[list[Worker], tuple[str, ...]]:
        """The processes to ask, and the flags to give them with each job."""
        if self.has_user_flags:
            return [compiler_with(self.flags)], ()
        return [compiler_worker, *helping_compilers(processor.cores())], self.flags

    def ask(self, job: str, *source: Any, details: Sequence[Any] = ()) -> Any:
        """`job` names a function of `service.py`, which takes a source, the flags and details."""
        (worker, *_), flags = self._workers()
        return checked_call(worker, job, *source, flags, *details)

    def ask_each(
        self, job: str, sources: Sequence[Any], explain: Callable[[int, WorkerFailure], Exception]
    ) -> list[Any]:
        """On all the processes. `explain` gives the error for the source at some place."""
        workers, flags = self._workers()

        def ask(worker: Worker, place: int) -> Any:
            try:
                return checked_call(worker, job, sources[place], flags)
            except WorkerFailure as failure:
                raise explain(place, failure) from None

        places = range(len(sources))
        return share_out(workers, places, ask, lambda worker: worker.call("warm_up", flags))

    def key(self, *what: object) -> str:
        """It also changes with the flags, IREE's version, our back end's source and the CPU."""
        toolchain = _compiler_version(), _sources_digest()
        return disk.key(what, self.flags, toolchain, processor.description())

    @property
    def uses_cache(self) -> bool:
        """A user's flag may read a file or write one, and a key can know neither."""
        names = (flag.partition("=")[0] for flag in self.flags)
        return not any(re.search(r"dump|print|file|path|library|-from$", name) for name in names)

    def through_cache(self, key: str, make: Callable[[], bytes]) -> tuple[bytes, bool]:
        """The content, and whether it was cached."""
        if self.uses_cache and (content := disk.load(key)) is not None:
            return content, True
        disk.store(key, content := make())
        return content, False
