"""Lets Ctrl-C stop a call. Native code: see `language.py`."""

from knok_lab.runtime.native.language import C_INT, WORD, CFunction, Words, on_stack
from knok_lab.runtime.native.records import Call

_WORK_BETWEEN_CLOCKS = 50_000  # all times are in nanoseconds
_BETWEEN_SIGNAL_CHECKS = 20_000_000

release_gil = CFunction("PyEval_SaveThread")
acquire_gil = CFunction("PyEval_RestoreThread")
_run_signal_handlers = CFunction("PyErr_CheckSignals")
_read_clock = CFunction("PyTime_MonotonicRaw")


def now() -> int:
    time = Words(on_stack(WORD))
    _read_clock(time)
    return time[0]


def should_stop(call: Call, nanoseconds: int) -> int:
    """Count some work as done. If a signal's handler has raised, its exception is now set."""
    call.unchecked_nanoseconds += nanoseconds
    if call.unchecked_nanoseconds > _WORK_BETWEEN_CLOCKS:
        call.unchecked_nanoseconds = 0
        if not call.next_signal_check:
            call.next_signal_check = now() + _BETWEEN_SIGNAL_CHECKS
        elif now() > call.next_signal_check and not call.is_committed and not call.is_interrupted:
            acquire_gil(call.thread_state)
            call.is_interrupted = _run_signal_handlers() & C_INT
            release_gil()
            call.next_signal_check = now() + _BETWEEN_SIGNAL_CHECKS
    return call.is_interrupted
