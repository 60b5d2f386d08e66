"""Runs a module once in a process of its own. MLIR that a person edited can crash."""

import signal
from collections.abc import Sequence

from knok_lab.compiler.binary import Binary
from knok_lab.ir.errors import KnokError, RunError
from knok_lab.ir.types import Array, TensorType, i32
from knok_lab.process import Worker, WorkerFailure
from knok_lab.runtime.calls import load


def objection(binary: Binary, driver: str, arguments: Sequence[Array]) -> str:
    """What the worker does. It gives the reason not to use the module, if there is one."""
    from knok_lab.runtime.devices import element_code

    types = [type for type in binary.outputs if type.size]
    types += [TensorType(i32, ())] * bool(binary.checks)
    try:
        given = load(binary, driver).result_types(arguments)
    except KnokError as error:
        return error.hint
    if given != [(type.shape, element_code(type)) for type in types]:
        return f"Its results must stay {', '.join(map(str, types))}."
    return ""


def require_survival(binary: Binary, driver: str, arguments: Sequence[Array]) -> None:
    worker = Worker(__name__)
    try:
        reason = worker.call("objection", binary, driver, arguments)
    except WorkerFailure as failure:
        code = failure.exit_code or 0
        last_line = failure.log.strip().rpartition("\n")[2]
        reason = f"It crashed ({signal.strsignal(-code)})." if code < 0 else last_line
    finally:
        worker.stop()
    if reason:
        raise RunError(f"the edited {binary.name} failed its trial run", reason)
