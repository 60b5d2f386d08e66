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


def check_signals(call: Call) -> None:
    """If a signal's handler raises, its exception stays set, and the call is interrupted."""
    acquire_gil(call.thread_state)
    call.is_interrupted = _run_signal_handlers() & C_INT
    release_gil()
    call.next_signal_check = now() + _BETWEEN_SIGNAL_CHECKS


def should_stop(call: Call, nanoseconds: int) -> int:
    """Count some work as done, and look for signals when that is due."""
    call.unchecked_nanoseconds += nanoseconds
    if call.unchecked_nanoseconds > _WORK_BETWEEN_CLOCKS:
        call.unchecked_nanoseconds = 0
        if not call.next_signal_check:
            call.next_signal_check = now() + _BETWEEN_SIGNAL_CHECKS
        elif now() > call.next_signal_check and not call.is_committed and not call.is_interrupted:
            check_signals(call)
    return call.is_interrupted
