"""Shares a kernel's workgroups among threads. Native code: see `language.py`.

Each thread gets a run of workgroups, the same at each call so that its data stays in its cache.
Once through them, it takes from the far end of the others' runs. So the caller never waits for a
thread that has not begun.
"""

from typing import Any

from knok_lab.runtime.native.language import (
    CFunction,
    Words,
    call_at,
    compare_and_swap,
    on_stack,
    pause,
)
from knok_lab.runtime.native.records import Call, Dispatch, Pool, Seat, Step
from knok_lab.runtime.native.signals import now, should_stop

_LOW_HALF = 0xFFFFFFFF
_WORKGROUP_STATE_BYTES = 32
_SPINS_BETWEEN_CLOCKS = 64

# In nanoseconds.
_LONGEST_SPIN = 300_000
_LONGEST_SELFISH_SPIN = 20_000  # after this, a spinning thread offers its core to others
_SHORTEST_CALL_THAT_WAKES = 60_000
_SHORTEST_STALL = 500_000
_LONGEST_ALONE = 500_000_000
_ALONE_FOR_EACH_STALLED = 10

_start_thread = CFunction("PyThread_start_new_thread")
_new_lock = CFunction("PyThread_allocate_lock")
_acquire = CFunction("PyThread_acquire_lock")
_release = CFunction("PyThread_release_lock")
_yield_core = CFunction("sched_yield")


def run_workgroup(kernel: int, dispatch: Dispatch, number: int, thread: int) -> None:
    state = Words(on_stack(_WORKGROUP_STATE_BYTES))
    state[0] = number
    state[1] = thread  # where IREE has the id along z, which no kernel reads
    call_at(kernel, 0, dispatch, state)


def _has_work(share: int) -> int:
    return share >> 32 < share & _LOW_HALF


def _claim(seat: Seat, is_own: int) -> int:
    """The number of a workgroup that no other thread will run, or -1."""
    while _has_work(share := seat.share):
        if is_own and compare_and_swap(seat.share, share, share + (1 << 32)):
            return share >> 32
        if not is_own and compare_and_swap(seat.share, share, share - 1):
            return (share & _LOW_HALF) - 1
    return -1


def _wake(pool: Pool, number: int) -> None:
    if number < pool.seated:
        seat = pool.seats[number]
        if seat.is_asleep and compare_and_swap(seat.is_asleep, 1, 0):
            _release(seat.alarm)


def _take_part(seat: Seat, call: Call, nanoseconds: int) -> int:
    """Run workgroups until none is left, and say how many. Only the caller has a `call`."""
    pool = seat.pool
    # Each thread wakes two more, so 64 are up after six rounds.
    _wake(pool, 2 * seat.number + 1)
    _wake(pool, 2 * seat.number + 2)
    finished = 0
    seated = pool.seated
    for distance in range(seated):
        other = pool.seats[(seat.number + distance) % seated]
        # A kernel cannot end while a workgroup is claimed, so only then is `pool.kernel` its own.
        while (workgroup := _claim(other, other == seat)) >= 0:
            finished += 1
            if not pool.is_cancelled:
                run_workgroup(pool.kernel, pool.dispatch, workgroup, seat.number)
            if call and should_stop(call, nanoseconds):
                pool.is_cancelled = 1
    if finished:
        pool.unfinished -= finished
    return finished


def _spin(spins: int, since: int) -> int:
    """One turn of a wait. Now and then it gives how long that has lasted, and otherwise 0."""
    pause()
    if spins % _SPINS_BETWEEN_CLOCKS:
        return 0
    waited = now() - since
    if waited > _LONGEST_SELFISH_SPIN:
        _yield_core()
    return waited


def _wait_for_work(seat: Seat) -> None:
    since = now()
    spins = 0
    while not _has_work(seat.share):
        spins += 1
        if _spin(spins, since) > _LONGEST_SPIN:
            seat.is_asleep = 1
            # Work that came just now may have found this thread awake.
            if not (_has_work(seat.share) and compare_and_swap(seat.is_asleep, 1, 0)):
                _acquire(seat.alarm, 1)
            since = now()


def _work(seat: Seat) -> None:
    while True:
        _wait_for_work(seat)
        _take_part(seat, Call(0), 0)


def _start(pool: Pool) -> None:
    """If a thread cannot be started, the others do its share."""
    pool.is_started = 1
    for number in range(pool.size):
        seat = pool.seats[number]
        seat.number = number
        seat.pool = pool
        if number and (alarm := _new_lock()):
            seat.alarm = alarm
            _acquire(alarm, 1)
            _start_thread(_work, seat)


def is_worth_using(pool: Pool, nanoseconds: int) -> int:
    """For a call with this much work. A short one wakes nobody, unless calls keep coming."""
    if pool.size == 1:
        return 0
    return nanoseconds > _SHORTEST_CALL_THAT_WAKES or now() - pool.last_call < _LONGEST_SPIN


def _run_on_threads(call: Call, kernel: int, step: Step, start: int) -> None:
    pool = call.program.process.pool
    if not pool.is_started:
        _start(pool)
    seated = min(pool.size, step.threads)
    pool.kernel = kernel
    pool.dispatch = call.dispatch
    if pool.seated != seated:
        pool.seated = seated
    pool.unfinished = step.workgroups
    for number in range(seated):
        first = step.workgroups * number // seated
        pool.seats[number].share = first << 32 | step.workgroups * (number + 1) // seated
    finished = _take_part(pool.seats, call, step.nanoseconds)

    done = now()
    waited = spins = 0
    while pool.unfinished:
        spins += 1
        waited = max(waited, _spin(spins, done))
    if call.is_interrupted:
        pool.is_cancelled = 0
    # A wait of several workgroups means that another process has taken a thread's core.
    if waited > _SHORTEST_STALL and waited * finished > 4 * (done - start):
        pool.alone_until = now() + min(_ALONE_FOR_EACH_STALLED * waited, _LONGEST_ALONE)


def run_kernel(call: Call, kernel: Any, step: Step) -> None:
    """While another call has the pool, this one runs on its own thread."""
    pool = call.program.process.pool
    if step.threads > 1 and call.may_use_threads:
        start = now()
        if start > pool.alone_until and compare_and_swap(pool.is_taken, 0, 1):
            _run_on_threads(call, kernel, step, start)
            pool.is_taken = 0
            return
    for workgroup in range(step.workgroups):
        run_workgroup(kernel, call.dispatch, workgroup, 0)
        if should_stop(call, step.nanoseconds):
            return
